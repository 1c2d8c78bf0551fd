//! The rule for tests that need more than Rust and a C compiler: they say that they were skipped
//! and why, and with `CI` set they fail, unless no package provides the need.

use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, thread};

/// Skips for want of something that `.ci/run` installs. The caller then returns.
#[track_caller]
pub fn skip(why: &str) {
    assert!(
        env::var_os("CI").is_none(),
        "CI may not skip this test: {why}"
    );
    skip_unpackaged(why);
}

/// Skips for want of something that no package provides, such as hardware or being root.
pub fn skip_unpackaged(why: &str) {
    let thread = thread::current();
    let line = format!("skipped {}: {why}\n", thread.name().unwrap_or("a test"));
    // `eprintln!` would be captured, and never shown for a test that passes.
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Finds a program, or skips the test and names the Debian package that has it.
#[track_caller]
pub fn need_program(name: &str, package: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    let found = folders
        .map(|folder| folder.join(name))
        .find(|file| file.is_file());
    if found.is_none() {
        skip(&format!("`{name}` is missing; Debian has it in {package}"));
    }
    found
}

/// MPICH's launcher: that of the yardstick's peers, or else the system's.
#[track_caller]
pub fn hydra() -> Option<PathBuf> {
    let peers = env::var_os("PEERS").map(PathBuf::from);
    let peers = peers.or_else(|| Some(env::home_dir()?.join(".cache/mica-peers")));
    match peers.map(|peers| peers.join("mpich/bin/mpiexec.hydra")) {
        Some(launcher) if launcher.is_file() => Some(launcher),
        _ => need_program("mpiexec.hydra", "mpich"),
    }
}
