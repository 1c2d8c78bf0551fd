//! Checks the description against a compiler, against the peers' headers and against the docs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use mica_c_description::{
    Abi, Constant, callbacks, constants, constants_and_extensions, coverage_page, functions, header,
};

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

/// The folder of a peer's headers, where the yardstick's peers are installed.
fn headers_of(peer: &str) -> Option<PathBuf> {
    let default = || {
        env::home_dir()
            .unwrap_or_default()
            .join(".cache/mica-peers")
    };
    let folder = env::var_os("PEERS")
        .map_or_else(default, PathBuf::from)
        .join(peer)
        .join("include");
    if folder.join("mpi.h").exists() {
        return Some(folder);
    }
    let reason = format!("the peer's headers are not in {}", folder.display());
    // No Debian package has them; `.ci/full` installs them and sets the variable.
    assert!(env::var_os("PEERS").is_none(), "{reason}");
    eprintln!("skipped: {reason}");
    None
}

/// Asserts each value and declares each function again, which C allows only for the same type.
fn probe(
    header: &str,
    value: fn(&Constant) -> Option<i64>,
    lacks: impl Fn(&str) -> bool,
) -> String {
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
    let Some(include) = headers_of("mpich") else {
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
    let Some(include) = headers_of("mpich") else {
        return;
    };
    let mut source = probe("mpi.h", |constant| constant.mpich, |_| false);
    for Constant { name, mpich, .. } in &constants_and_extensions()[constants().len()..] {
        if let Some(value) = mpich {
            source += &format!("_Static_assert({name} == {value}, \"\");\n");
        }
    }
    check("cc", &["-w"], &include, &(source + &layout(4, 20, 8)));
}

/// The values of Open MPI's ABI that are numbers in C.
fn open_mpi_number(constant: &Constant) -> Option<i64> {
    let is_number = constant.object.is_none() && !constant.open_mpi_lacks;
    constant.open_mpi.filter(|_| is_number)
}

#[test]
fn open_mpis_abi_matches_its_headers() {
    let Some(include) = headers_of("ompi") else {
        return;
    };
    let read = |name| fs::read_to_string(include.join(name)).unwrap_or_default();
    let text = read("mpi.h");
    let words: Vec<_> = text
        .split(|c: char| c != '_' && !c.is_alphanumeric())
        .collect();
    // Two are macros there, and one lacks a `const`.
    let differs = ["MPI_Aint_add", "MPI_Aint_diff", "MPI_Pready_list"];
    let lacks = |name: &str| !words.contains(&name) || differs.contains(&name);
    let mut source = probe("mpi.h", open_mpi_number, lacks) + &layout(8, 24, 0);
    source += "#include <mpi-ext.h>\n\
               _Static_assert(offsetof(MPI_Status, _cancelled) == 12, \"\");\n\
               _Static_assert(offsetof(MPI_Status, _ucount) == 16, \"\");\n";
    let fortran = [
        "mpif-handles.h",
        "mpif-io-handles.h",
        "openmpi/mpiext/mpiext_shortfloat_mpifh.h",
    ];
    let fortran = fortran.map(read).concat();
    for constant in constants_and_extensions() {
        let (name, value) = (&constant.name, constant.open_mpi.unwrap_or_default());
        match constant.object {
            _ if constant.open_mpi_lacks => assert!(lacks(name), "Open MPI has {name}"),
            Some(object) => {
                // It defines an optional Fortran type only if its compiler has that.
                let same = format!("_Static_assert((void *){name} == &{object}, \"\");");
                source += &format!("#ifdef {name}\n{same}\n#endif\n");
                assert!(
                    fortran.contains(&format!("({name}={value})")),
                    "{name} in Fortran"
                );
            }
            None if name.starts_with("MPIX_") => {
                source += &format!("_Static_assert({name} == {value}, \"\");\n");
            }
            None => {}
        }
    }
    check(
        "cc",
        &["-w", "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0"],
        &include,
        &source,
    );
}

#[test]
fn each_header_has_its_values_and_is_clean_in_old_c_and_in_cxx() {
    for abi in Abi::ALL {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("mpi.h"), header(abi)).unwrap();
        let source = "#include <mpi.h>\n#include <mpi.h>\n#if MPI_VERSION < 3\n#error\n#endif\n";
        for language in [
            ["-xc", "-std=c89"],
            ["-xc", "-std=c17"],
            ["-xc++", "-std=c++98"],
        ] {
            let flags = [&language[..], &["-Wall", "-Wextra", "-pedantic", "-Werror"]].concat();
            check("cc", &flags, folder.path(), source);
        }
        let mut source = match abi {
            Abi::Standard => probe("mpi.h", |it| Some(it.standard), |_| false) + &layout(8, 32, 0),
            Abi::Mpich => probe("mpi.h", |it| it.mpich, |_| false) + &layout(4, 20, 8),
            Abi::OpenMpi => probe("mpi.h", open_mpi_number, |_| false) + &layout(8, 24, 0),
        };
        // Only the standard ABI has a version of its own.
        for Constant { name, .. } in constants().iter().filter(|it| !it.name.contains("_ABI_")) {
            source += &format!("#ifndef {name}\nchar has_{name}[sizeof {name}];\n#endif\n");
        }
        check("cc", &["-w"], folder.path(), &source);
    }
}

#[test]
fn the_coverage_page_is_current() {
    let page = include_str!("../../../../docs/mpi-coverage.md");
    assert!(
        page == coverage_page(),
        "regenerate docs/mpi-coverage.md as its head says"
    );
}
