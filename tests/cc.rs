//! `mica cc` and `mica c++`.

use std::os::unix::fs::symlink;

use crate::support::{MICA, Run, mica};

#[test]
fn the_library_is_added_only_when_linking() {
    let linking = mica().args(["cc", "--showme", "a.c", "-o", "a"]).succeeds();
    linking.prints("cc a.c -o a -I").prints("-lmpi");
    let compiling = mica().args(["cc", "-show", "-c", "a.c"]).succeeds();
    assert!(!compiling.stdout.contains("-lmpi"), "{compiling}");
}

#[test]
fn questions_go_to_the_compiler() {
    let echo = || mica().env("MICA_CC", "echo compiler").arg("cc");
    for flag in ["--help", "--version", "-v", "-V", "-h"] {
        let outcome = echo().arg(flag).succeeds();
        outcome.prints(&format!("compiler {flag} -I"));
        assert!(!outcome.stdout.contains("-lmpi"), "{outcome}");
    }
}

#[test]
fn a_shown_command_survives_a_shell() {
    let word = r#"-DGREETING="a $HOME `b` \c""#;
    let shown = mica()
        .env("MICA_CC", "printf %s\\n")
        .args(["cc", "--showme", word])
        .succeeds();
    let replayed = Run::new("sh").args(["-c", &shown.stdout]).succeeds();
    assert_eq!(replayed.stdout.lines().next(), Some(word));
}

#[test]
fn a_missing_compiler_is_named() {
    let outcome = mica()
        .env("OMPI_CXX", "no-such-compiler")
        .args(["c++", "a.cc"])
        .fails();
    outcome.complains("no-such-compiler").complains("MICA_CXX");
}

#[test]
fn the_programs_name_picks_the_subcommand() {
    let folder = tempfile::tempdir().unwrap();
    for (name, compiler) in [("mpicc", "cc -I"), ("mpicxx", "c++ -I")] {
        symlink(MICA, folder.path().join(name)).unwrap();
        Run::new(folder.path().join(name))
            .arg("-show")
            .succeeds()
            .prints(compiler);
    }
}

#[test]
fn a_flag_or_a_variable_chooses_the_abi() {
    let library = |run: Run| run.arg("--showme:libs").succeeds().stdout;
    let cc = || mica().arg("cc");
    assert_eq!(library(cc()), "mpi\n");
    assert_eq!(library(cc().arg("-mpi-abi")), "mpi_abi\n");
    assert_eq!(library(cc().env("MICA_MPI_ABI", "OpenMPI")), "openmpi\n");
    let both = cc()
        .env("MICA_MPI_ABI", "openmpi")
        .arg("--mpi-abi=standard");
    assert_eq!(library(both), "mpi_abi\n");
    let outcome = cc().args(["--mpi-abi=lam", "a.c"]).fails();
    outcome
        .complains("`lam`")
        .complains("mpich, openmpi or standard");
}
