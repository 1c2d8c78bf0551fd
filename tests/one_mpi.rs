//! A process has one MPI, which is Mica; or else the user is told.

use tempfile::TempDir;

use crate::c_interface::{ABIS, built_for, built_for_mpich};
use crate::support::{Cluster, MICA, Namespace, Run, hydra, job, mica, need_program};

const LIBRARY: &str = "#include <mpi.h>\n\
    int size(void) { int n = -1; MPI_Comm_size(MPI_COMM_WORLD, &n); return n; }";
const LINKER: &str = "#include <mpi.h>\n#include <stdio.h>\nint size(void);\n\
    int main(void) { MPI_Init(0, 0); printf(\"%d ranks\\n\", size()); return MPI_Finalize(); }";
/// Opens the library as Python opens an extension.
const OPENER: &str = "#include <dlfcn.h>\n#include <mpi.h>\n#include <stdio.h>\n\
    int main(void) { MPI_Init(0, 0); int (*size)(void) = dlsym(dlopen(\"./libpart.so\", RTLD_NOW | RTLD_DEEPBIND), \"size\");\n\
    printf(\"%d ranks\\n\", size()); return MPI_Finalize(); }";
const WARNING: &str = "and not on Mica";

/// Builds the library and the program with these commands, and runs them on two ranks.
fn mixed(library_cc: &str, program_cc: &str, program: &str) -> Run {
    let link = if program == LINKER {
        "./libpart.so"
    } else {
        ""
    };
    let script = format!(
        "{library_cc} -shared -fPIC part.c -o libpart.so && {program_cc} main.c {link} && \
         exec \"$0\" run -n 2 ./a.out"
    );
    let run = Run::new("sh")
        .file("part.c", LIBRARY)
        .file("main.c", program);
    run.args(["-c", &script, MICA])
}

#[test]
fn code_from_mica_cc_works_with_a_library_built_for_mpich() {
    if need_program("mpicc.mpich", "libmpich-dev").is_none() {
        return;
    }
    for program in [LINKER, OPENER] {
        for (library_cc, program_cc) in [("mpicc.mpich", "\"$0\" cc"), ("\"$0\" cc", "mpicc.mpich")]
        {
            let outcome = mixed(library_cc, program_cc, program).succeeds();
            assert_eq!(outcome.prints("2 ranks").stderr, "");
        }
    }
}

#[test]
fn two_abis_in_one_process_are_named_with_the_cure() {
    for (library, program, names) in [
        (
            "mpich",
            "standard",
            ["libmpi.so.12 (MPICH's ABI)", "libmpi_abi.so.1"],
        ),
        (
            "openmpi",
            "mpich",
            ["libmpi.so.40 (Open MPI's ABI)", "libmpi.so.12"],
        ),
    ] {
        for source in [LINKER, OPENER] {
            let cc = |abi| format!("\"$0\" cc --mpi-abi={abi}");
            let outcome = mixed(&cc(library), &cc(program), source).fails();
            outcome
                .complains(names[0])
                .complains(names[1])
                .complains("mica cc --mpi-abi=");
        }
    }
}

#[test]
fn a_bare_library_name_gets_the_abi_that_the_process_or_its_folder_has() {
    let source = "#include <dlfcn.h>\n#include <stdio.h>\n\
        int main(int count, char **names) { void *library = 0; char text[8192]; int length;\n\
        for (int i = 1; i < count; i++) library = dlopen(names[i], RTLD_NOW);\n\
        ((int (*)(char *, int *))dlsym(library, \"MPI_Get_library_version\"))(text, &length); puts(text); }";
    let built = Run::new("cc")
        .file("a.c", source)
        .file("conda/libmpi.so.40", "");
    let built = built.arg("a.c").succeeds();
    let opening = || mica().arg("exec").arg(built.path("a.out"));
    opening().arg("libmpi.so").succeeds().prints("MPICH's");
    opening()
        .arg(built.path("libmpi.so"))
        .succeeds()
        .prints("MPICH's");
    opening()
        .arg(built.path("conda/libmpi.so"))
        .succeeds()
        .prints("Open MPI's");
    let outcome = opening().args(["libmpi.so.40", "libmpi.so"]).succeeds();
    assert_eq!(outcome.prints("Open MPI's").stderr, "");
}

#[test]
fn a_job_that_ends_up_on_mpich_is_told() {
    let (Some(program), Some(network)) = (built_for_mpich("cluster"), Namespace::new()) else {
        return;
    };
    let wrapped = |ranks| job(ranks).within(&network).args(["env", "-u", "LD_AUDIT"]);
    for ranks in [1, 2] {
        let outcome = wrapped(ranks).arg(&program).run();
        outcome.complains("libmpich.so").complains("mica exec");
        assert_eq!(outcome.stderr.matches(WARNING).count(), 1, "{outcome}");
    }
    let cured = wrapped(2).args([MICA, "exec"]).arg(&program).succeeds();
    assert_eq!(cured.prints("Mica rank 1 of 2").stderr, "");
}

#[test]
fn a_library_that_never_calls_the_launcher_is_noticed_too() {
    // As Open MPI's does, this one leaves each rank a job of its own.
    let source = "#include <unistd.h>\nint main(void) { pause(); }";
    let build = "cc -shared -fPIC -Wl,-soname,libmpi.so.40 -xc /dev/null -o libmpi.so.40 && \
                 cc a.c -Wl,--no-as-needed ./libmpi.so.40 -Wl,-rpath,\"$PWD\"";
    let built = Run::new("sh")
        .file("a.c", source)
        .args(["-c", build])
        .succeeds();
    let wrapper = ["sh", "-c", "env -u LD_AUDIT \"$0\"; exit"];
    let cluster = Cluster::new(2);
    let across_hosts = cluster.as_ref().map(|cluster| cluster.mica_run(1));
    for run in [job(2)].into_iter().chain(across_hosts) {
        let mut running = run.args(wrapper).arg(built.path("a.out")).spawn();
        while !running.stderr().contains(WARNING) {
            running.wait_for(""); // keeps the time limit
        }
        assert!(running.stderr().contains("/libmpi.so.40, and not"));
    }
}

#[test]
fn a_prefix_on_the_library_path_is_enough() {
    let (Some(hydra), Some(network)) = (hydra(), Namespace::new()) else {
        return;
    };
    let site = TempDir::new().unwrap();
    mica()
        .args(["install", "--prefix"])
        .arg(site.path())
        .succeeds();
    let programs = ABIS.map(|abi| built_for(abi, "c_tour.c", &[]));
    let build = Run::new("mpicc.mpich").args(["-w", "-pthread"]);
    let prebuilt = build
        .arg(crate::support::repository().join("tests/programs/c_tour.c"))
        .succeeds();
    for program in programs.into_iter().chain([prebuilt.path("a.out")]) {
        let run = Run::new(&hydra)
            .args(["-n", "2"])
            .arg(program)
            .within(&network);
        let run = run
            .env("LD_LIBRARY_PATH", site.path().join("lib"))
            .env("LD_DEBUG", "libs");
        let plugin = format!("calling init: {}/lib/mica/", site.path().display());
        run.succeeds().prints("ok on Mica").complains(&plugin);
    }
}
