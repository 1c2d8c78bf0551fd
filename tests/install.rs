//! A `mica` that came alone, and `mica install`.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::{MICA, Run, mica, need_program, repository};

/// Compiles and runs the exchange with the commands `$cc` and `$run`.
const EXCHANGE: &str =
    r#"$cc "$programs/exchange.c" -o exchange && $run -n 2 ./exchange --max 999"#;

fn shell(script: &str, bin: &Path) -> Run {
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let shell = Run::new("bash").args(["-ec", script]).env("PATH", path);
    shell.env("programs", repository().join("tests/programs"))
}

/// A folder that holds only `mica`, as after `cargo install`.
fn alone() -> TempDir {
    let folder = TempDir::new().unwrap();
    // Copying in this process would lend the open file to other tests' children: "text file busy".
    Run::new("cp").arg(MICA).arg(folder.path()).succeeds();
    folder
}

fn install(prefix: &Path) -> Run {
    mica().args(["install", "--prefix"]).arg(prefix)
}

#[test]
fn a_lone_program_lays_out_one_prefix_in_the_data_folder() {
    let bin = alone();
    let script = format!("for i in 1 2 3; do mica cc --showme & done; wait; {EXCHANGE}");
    let run = shell(&script, bin.path())
        .env("cc", "mica cc")
        .env("run", "mica run");
    let outcome = run.succeeds();
    outcome.prints("exchange ok: 2 ranks on Mica");
    let installs = fs::read_dir(outcome.path(".local/share/mica/installs")).unwrap();
    let installs: Vec<PathBuf> = installs.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(installs.len(), 1, "{installs:?}");
    assert!(installs[0].join("lib/mica/libmca_btl_sm.so").is_file());
}

#[test]
fn a_lone_program_with_nowhere_to_write_says_what_to_set() {
    let bin = alone();
    let run = shell("mica cc --showme", bin.path()).env("XDG_DATA_HOME", "/dev/null/data");
    run.fails()
        .complains("/dev/null/data")
        .complains("XDG_DATA_HOME");
}

#[test]
fn a_site_install_works_after_a_move_and_writes_nowhere() {
    let site = TempDir::new().unwrap();
    let (first, moved) = (
        site.path().join("first"),
        site.path().join("moved, with spaces"),
    );
    install(&first).succeeds();
    fs::rename(first, &moved).unwrap();
    for file in [
        "bin/mpicxx",
        "bin/mpiexec",
        "etc/mca-params.toml",
        "lib/libmpi.so.12",
        "share/man/man1/mpirun.1",
        "share/bash-completion/completions/mica",
    ] {
        assert!(moved.join(file).is_file(), "{file} is missing");
    }
    let run = shell(EXCHANGE, &moved.join("bin"))
        .env("cc", "mpicc")
        .env("run", "mpirun");
    let outcome = run.env("XDG_DATA_HOME", "/dev/null/data").succeeds();
    outcome.prints("exchange ok: 2 ranks on Mica");
}

#[test]
fn cmake_and_pkg_config_find_a_site_install() {
    let (Some(_), Some(_)) = (
        need_program("cmake", "cmake"),
        need_program("pkg-config", "pkgconf"),
    ) else {
        return;
    };
    let site = TempDir::new().unwrap();
    install(site.path()).succeeds();
    let project = "cmake_minimum_required(VERSION 3.10)
        project(solver C CXX)
        find_package(MPI REQUIRED)
        add_executable(exchange $ENV{programs}/exchange.c)
        target_link_libraries(exchange MPI::MPI_C)";
    let script =
        "cmake -S . -B build && cmake --build build && mpiexec -n 2 build/exchange --max 9";
    let cmake = shell(script, &site.path().join("bin")).file("CMakeLists.txt", project);
    cmake.succeeds().prints("2 ranks on Mica");

    let script =
        r#"cc "$programs/exchange.c" $(pkg-config --cflags --libs mica) && ./a.out --max 9"#;
    let pkg_config = shell(script, &site.path().join("bin"));
    let pkg_config = pkg_config.env("PKG_CONFIG_PATH", site.path().join("lib/pkgconfig"));
    pkg_config.succeeds().prints("1 ranks on Mica");
}

#[test]
fn installing_spares_another_mpi_and_the_sites_settings() {
    let site = TempDir::new().unwrap();
    let (mpicc, settings) = (
        site.path().join("bin/mpicc"),
        site.path().join("etc/mca-params.toml"),
    );
    fs::create_dir(site.path().join("bin")).unwrap();
    fs::write(&mpicc, "another MPI").unwrap();
    install(site.path())
        .fails()
        .complains("bin/mpicc")
        .complains("--force");
    assert_eq!(
        fs::read_dir(&site).unwrap().count(),
        1,
        "a refusal leaves nothing"
    );

    install(site.path()).arg("--force").succeeds();
    assert_eq!(fs::read_link(mpicc).unwrap(), Path::new("mica"));
    fs::write(&settings, "btl = 'tcp'").unwrap();
    install(site.path()).succeeds();
    assert_eq!(fs::read_to_string(settings).unwrap(), "btl = 'tcp'");
}
