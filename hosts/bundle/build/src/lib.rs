//! Builds the shared libraries that a program carries inside it.
//!
//! Cargo has no stable way for one crate to depend on another's `cdylib`, and `cargo install`
//! copies only programs. So a build script runs cargo again ([`Workspace`]), arranges the results
//! as a prefix in its `OUT_DIR` ([`Stage`]), and writes the Rust source that embeds them.

mod stage;
mod workspace;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use stage::Stage;
pub use workspace::{Library, Package, Workspace};

/// A variable that cargo sets for every build script.
fn cargo_variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("reading cargo's variable {name}"))
}

/// The outer build's folder for its profile, such as `target/release`.
fn profile_folder() -> Result<PathBuf> {
    let out = PathBuf::from(cargo_variable("OUT_DIR")?);
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    Ok(build.and_then(Path::parent).unwrap_or(&out).to_owned())
}

/// Has cargo run the build script again when `path` changes.
pub fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
