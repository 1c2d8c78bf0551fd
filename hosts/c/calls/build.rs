//! Generates the constants and the entry points from the description.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    fs::write(
        out.join("constants.rs"),
        mica_c_description::rust_constants(),
    )?;
    fs::write(
        out.join("entry_points.rs"),
        mica_c_description::rust_entry_points(),
    )
}
