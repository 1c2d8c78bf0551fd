//! Checks the description against a compiler, against MPICH's headers and against the docs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use mica_c_description::{Constant, callbacks, constants, coverage_page, functions, header};

/// Compiles `source` as far as its syntax and static assertions.
fn check(compiler: &str, flags: &[&str], include: &Path, source: &str) {
    let folder = tempfile::tempdir().unwrap();
    let probe = folder.path().join("probe.c");
    fs::write(&probe, source).unwrap();
    let mut command = Command::new(compiler);
    command
        .arg("-fsyntax-only")
        .args(flags)
        .arg("-I")
        .arg(include)
        .arg(probe);
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// The folder of MPICH's headers, where the yardstick's peers are installed.
fn mpich_headers() -> Option<PathBuf> {
    let default = || {
        env::home_dir()
            .unwrap_or_default()
            .join(".cache/mica-peers")
    };
    let folder = env::var_os("PEERS")
        .map_or_else(default, PathBuf::from)
        .join("mpich/include");
    if folder.join("mpi_abi.h").exists() {
        return Some(folder);
    }
    let reason = format!("MPICH's headers are not in {}", folder.display());
    // No Debian package has them; `.ci/full` installs them and sets the variable.
    assert!(env::var_os("PEERS").is_none(), "{reason}");
    eprintln!("skipped: {reason}");
    None
}

/// Asserts each value and declares each function again, which C allows only for the same type.
fn probe(header: &str, value: fn(&Constant) -> Option<i64>, lacks: fn(&str) -> bool) -> String {
    let mut source = format!("#include <stddef.h>\n#include <{header}>\n");
    for constant in constants() {
        if let Some(value) = value(&constant) {
            let name = constant.name;
            source += &format!("_Static_assert((int)(long){name} == (int){value}, \"\");\n");
        }
    }
    for callback in callbacks().iter().filter(|callback| !lacks(&callback.name)) {
        source += &format!("typedef {};\n", callback.declare(&callback.name));
    }
    for function in functions().iter().filter(|function| !lacks(&function.name)) {
        source += &format!("{};\n", function.declare(&format!("({})", function.name)));
    }
    source
}

fn layout(handle: usize, status: usize, source: usize) -> String {
    format!(
        "_Static_assert(sizeof(MPI_Comm) == {handle} && sizeof(MPI_Status) == {status}, \"\");\n\
         _Static_assert(offsetof(MPI_Status, MPI_SOURCE) == {source}, \"\");\n\
         _Static_assert(offsetof(MPI_Status, MPI_TAG) == {source} + 4, \"\");\n\
         _Static_assert(offsetof(MPI_Status, MPI_ERROR) == {source} + 8, \"\");\n"
    )
}

#[test]
fn the_standard_abi_matches_mpichs_header_for_it() {
    let Some(include) = mpich_headers() else {
        return;
    };
    let fortran = |name: &str| ["c2f", "f2c", "f08"].iter().any(|part| name.contains(part));
    let source = probe("mpi_abi.h", |constant| Some(constant.standard), fortran);
    check("cc", &["-w"], &include, &(source + &layout(8, 32, 0)));

    let described: Vec<_> = functions()
        .into_iter()
        .map(|function| function.name)
        .collect();
    let text = fs::read_to_string(include.join("mpi_abi.h")).unwrap();
    let declared = text
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("PMPI_"));
    for name in declared
        .filter_map(|word| word.split_once('('))
        .map(|(name, _)| name)
    {
        assert!(
            described.contains(&format!("MPI_{name}")),
            "MPI_{name} is not described"
        );
    }
}

#[test]
fn mpichs_abi_matches_its_header() {
    let Some(include) = mpich_headers() else {
        return;
    };
    let source = probe("mpi.h", |constant| constant.mpich, |_| false);
    check("cc", &["-w"], &include, &(source + &layout(4, 20, 8)));
}

#[test]
fn the_header_is_clean_in_old_c_and_in_cxx() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mpi.h"), header()).unwrap();
    let source = "#include <mpi.h>\n#include <mpi.h>\n#if MPI_VERSION != 5\n#error\n#endif\n";
    for language in [
        ["-xc", "-std=c89"],
        ["-xc", "-std=c17"],
        ["-xc++", "-std=c++98"],
    ] {
        let flags = [&language[..], &["-Wall", "-Wextra", "-pedantic", "-Werror"]].concat();
        check("cc", &flags, folder.path(), source);
    }
    let source = probe("mpi.h", |constant| Some(constant.standard), |_| false);
    check("cc", &["-w"], folder.path(), &(source + &layout(8, 32, 0)));
}

#[test]
fn the_coverage_page_is_current() {
    let page = include_str!("../../../../docs/mpi-coverage.md");
    assert!(
        page == coverage_page(),
        "regenerate docs/mpi-coverage.md as its head says"
    );
}
