//! Compiles the audit module.
//!
//! It has no standard library and so cannot unwind, which Cargo can only set for a whole build.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

fn main() {
    // The module must not need a symbol that only the C library has.
    compile("audit", &["--cfg=module", "-Clink-arg=-nostdlib"]);
    println!("cargo::rustc-check-cfg=cfg(module)");
}

fn variable(name: &str) -> OsString {
    env::var_os(name).expect("Cargo sets this variable")
}

/// Makes `OUT_DIR/NAME.so` of `src/NAME.rs`.
fn compile(name: &str, flags: &[&str]) {
    let source = format!("src/{name}.rs");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args([&source, "--edition=2024", "--crate-type=cdylib"])
        .args(["-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols"])
        .args(flags)
        .args(["-Clink-arg=-Wl,-z,defs", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join(format!("{name}.so")));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc starts");
    assert!(status.success(), "{source} does not build");
    println!("cargo::rerun-if-changed={source}");
}
