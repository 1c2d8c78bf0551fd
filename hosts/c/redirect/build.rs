//! Compiles the audit module.
//!
//! It has no standard library and so cannot unwind, which Cargo can only set for a whole build.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let variable = |name| env::var_os(name).expect("Cargo sets this variable");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args([
            "src/audit.rs",
            "--edition=2024",
            "--crate-type=cdylib",
            "--cfg=module",
        ])
        .args(["-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols"])
        // The module must not need a symbol that only the C library has.
        .args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,defs", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("audit.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(
        rustc.status().expect("rustc starts").success(),
        "the audit module does not build"
    );
    println!("cargo::rustc-check-cfg=cfg(module)");
    println!("cargo::rerun-if-changed=src/audit.rs");
}
