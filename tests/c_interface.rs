//! The C libraries, with every ABI, and programs that were built for another MPI.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{MICA, Namespace, Run, hydra, job, mica, need_program, repository};

const ON_MPICHS_ABI: &str = "(MPICH's ABI)";

/// `tests/programs/NAME.c` built by MPICH's own compiler wrapper, with an RPATH to MPICH.
pub fn built_for_mpich(name: &str) -> Option<PathBuf> {
    let compiler = need_program("mpicc.mpich", "libmpich-dev")?;
    let library = Command::new(&compiler)
        .arg("-print-file-name=libmpich.so")
        .output()
        .unwrap();
    let library = PathBuf::from(String::from_utf8(library.stdout).unwrap().trim());
    let test = std::thread::current().name().unwrap().replace(':', "-");
    let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{name}"));
    Run::new(compiler)
        .arg(repository().join(format!("tests/programs/{name}.c")))
        .args(["-w", "-pthread", "-Wl,--disable-new-dtags,-rpath"])
        .arg(library.parent().unwrap())
        .arg("-o")
        .arg(&program)
        .succeeds();
    Some(program)
}

pub const ABIS: [&str; 3] = ["mpich", "openmpi", "standard"];

/// `tests/programs/FILE` built by Mica's wrapper for `abi`.
pub fn built_for(abi: &str, file: &str, flags: &[&str]) -> PathBuf {
    let test = std::thread::current().name().unwrap().replace(':', "-");
    let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{abi}-{file}"));
    mica()
        .arg(if file.ends_with(".c") { "cc" } else { "c++" })
        .arg(format!("--mpi-abi={abi}"))
        .arg(repository().join("tests/programs").join(file))
        .args(flags)
        .args(["-O1", "-Wall", "-Werror", "-pthread", "-o"])
        .arg(&program)
        .succeeds();
    program
}

fn in_every_abi(name: &str) -> impl Iterator<Item = PathBuf> {
    let own = ABIS.map(|abi| built_for(abi, &format!("{name}.c"), &[]));
    own.into_iter().chain(built_for_mpich(name))
}

#[test]
fn files_work_in_every_abi() {
    for program in in_every_abi("files") {
        for part in ["forms", "representations", "mistakes"] {
            job(2).arg(&program).arg(part).succeeds();
        }
    }
}

#[test]
fn every_abi_translates_every_kind_of_argument() {
    for program in in_every_abi("c_tour") {
        for btl in ["sm", "tcp"] {
            job(3)
                .mca("btl", btl)
                .arg(&program)
                .succeeds()
                .prints("ok on Mica");
        }
    }
}

#[test]
fn a_bad_argument_is_named_and_has_its_class() {
    for program in in_every_abi("c_errors") {
        job(2).arg(program).succeeds().prints("ok");
    }
}

#[test]
fn operations_outlive_the_objects_that_are_freed_under_them() {
    for program in in_every_abi("c_lifetimes") {
        job(2).arg(program).succeeds().prints("ok");
    }
}

#[test]
fn malloc_keeps_more_only_where_pages_fault_in_and_are_given_back() {
    for (run, buffers, source) in [
        (job(1), "discarded", "the heap"),
        (job(1), "unmapped", "the heap"),
        (job(1), "one", "a mapping"),
        (job(1), "kept", "a mapping"),
        (job(1).mca("mpi_malloc_keep", "0"), "unmapped", "a mapping"),
        (
            job(1).env("MALLOC_TRIM_THRESHOLD_", "200000"),
            "unmapped",
            "a mapping",
        ),
    ] {
        run.c("heap").arg(buffers).succeeds().prints(source);
    }
}

#[test]
fn a_c_program_may_link_and_call_the_fortran_library() {
    let source = "#include <mpi.h>\n#include <stdio.h>\n\
                  void mpi_finalize_(int *);\n\
                  int main(int error) { MPI_Init(0, 0); printf(\"GPU: %d\\n\", MPIX_Query_cuda_support());\n\
                  mpi_finalize_(&error); }";
    let Some(compiler) = need_program("mpicc.mpich", "libmpich-dev") else {
        return;
    };
    let build = Run::new(compiler).file("a.c", source);
    let built = build
        .args(["-w", "a.c", "-lmpichfort", "-Wl,-z,now"])
        .succeeds();
    let outcome = job(1).arg(built.path("a.out")).succeeds();
    outcome.prints("GPU: 0");
}

#[test]
fn an_error_ends_the_job_by_default() {
    for (mistake, message) in [
        (
            "rank",
            "MPI_Send: dest is 7, but the ranks go from 0 to 1 (MPI_ERR_RANK on rank 1)",
        ),
        ("early", "MPI_Comm_rank: MPI_Init has not been called yet"),
        ("late", "MPI_Barrier: MPI_Finalize has already been called"),
    ] {
        let outcome = job(2).c("c_errors").arg(mistake).fails();
        assert!(!outcome.complains(message).stdout.contains("ok"));
    }
}

#[test]
fn abort_gives_the_job_its_code() {
    let outcome = job(2).c("c_errors").arg("abort").fails();
    outcome.complains("MPI_Abort");
    assert_eq!(outcome.status.code(), Some(42));
}

#[test]
fn a_profiler_sees_only_the_programs_calls() {
    for program in in_every_abi("c_profiler") {
        job(2).arg(program).succeeds().prints("1 send, 1 barrier");
    }
}

#[test]
fn threads_call_at_once() {
    for btl in ["sm", "tcp"] {
        job(2)
            .mca("btl", btl)
            .c("c_threads")
            .succeeds()
            .prints("ok");
    }
}

#[test]
fn each_library_exports_every_described_function() {
    let folder = mica().args(["cc", "--showme:libdirs"]).succeeds();
    let folder = PathBuf::from(folder.stdout.trim().trim_matches('"'));
    for library in [
        "libmpi_abi.so.1",
        "libmpi.so.12",
        "libmpich.so.12",
        "libmpi.so.40",
    ] {
        let list = Run::new("nm")
            .args(["-D", "--defined-only"])
            .arg(folder.join(library));
        let symbols = list.succeeds();
        let page = include_str!("../docs/mpi-coverage.md");
        for name in page
            .lines()
            .filter_map(|row| row.strip_prefix("| `")?.split('`').next())
        {
            let has = |symbol: &str| symbols.stdout.contains(&format!(" {symbol}\n"));
            assert!(has(name), "{name} in {library}");
            let is_profiled = name.starts_with("MPI_") || name.starts_with("MPIX_");
            assert_eq!(
                has(&format!("P{name}")),
                is_profiled,
                "P{name} in {library}"
            );
        }
    }
}

#[test]
fn a_wrapper_script_does_not_hide_the_program() {
    let Some(program) = built_for_mpich("c_tour") else {
        return;
    };
    let run = job(2)
        .args(["sh", "-c", "LD_LIBRARY_PATH=/usr/lib \"$0\"; exit $?"])
        .arg(program);
    run.succeeds().prints(ON_MPICHS_ABI);
}

#[test]
fn exec_serves_another_launcher() {
    let (Some(program), Some(hydra), Some(network)) =
        (built_for_mpich("c_tour"), hydra(), Namespace::new())
    else {
        return;
    };
    let run = Run::new(hydra).args(["-n", "2", MICA, "exec"]).arg(program);
    run.within(&network).succeeds().prints(ON_MPICHS_ABI);
}

#[test]
fn exec_passes_on_arguments_and_the_exit_status() {
    let outcome = mica()
        .args(["exec", "sh", "-c", "echo \"$0\"; exit 3", "--help"])
        .fails();
    assert_eq!(outcome.prints("--help").status.code(), Some(3));
    let outcome = mica().args(["exec", "./absent"]).fails();
    assert_eq!(outcome.complains("absent").status.code(), Some(127));
}

/// Builds a library called `soname` from `source`, and runs a program that needs it.
fn run_with_library(soname: &str, source: &str) -> Run {
    let script = format!(
        "cc -shared -fPIC -Wl,-soname,{soname} -o {soname} library.c && \
         cc main.c ./{soname} -Wl,-rpath,\"$PWD\" && exec \"$0\" run -n 2 ./a.out"
    );
    Run::new("sh")
        .file("library.c", source)
        .file(
            "main.c",
            "int start(void); int main(void) { return start(); }",
        )
        .args(["-c", &script, MICA])
}

#[test]
fn a_program_for_open_mpi_2_is_told_to_rebuild() {
    let outcome = run_with_library("libmpi.so.20", "int start(void) { return 0; }").fails();
    outcome
        .complains("built for Open MPI 2")
        .complains("mica cc");
}

#[test]
fn an_exception_from_a_callback_reaches_the_caller() {
    for abi in ABIS {
        let program = built_for(abi, "exceptions.cpp", &[]);
        for btl in ["sm", "tcp"] {
            job(3).mca("btl", btl).arg(&program).succeeds().prints("ok");
        }
        let outcome = job(1).arg(&program).arg("uncaught").fails();
        outcome.complains("an exception that nothing caught");
    }
}

#[test]
fn the_redirect_leaves_room_for_static_thread_local_storage() {
    let source = "__thread char cache[6000] __attribute__((tls_model(\"initial-exec\")));\n\
                  int start(void) { return cache[0]; }";
    run_with_library("liballocator.so", source).succeeds();
}

#[test]
fn a_sanitizer_gets_the_thread_local_storage_that_it_needs() {
    // As large as ThreadSanitizer's, which does not run on every kernel.
    let source = "__thread char state[800000] __attribute__((tls_model(\"initial-exec\")));\n\
                  int start(void) { return state[0]; }";
    for soname in ["libtsan.so.2", "liblsan.so.0"] {
        run_with_library(soname, source).succeeds();
    }
}

#[test]
fn a_running_program_is_not_restarted_for_a_sanitizer() {
    let source = "#include <dlfcn.h>\n#include <unistd.h>\n\
                  int start(void) { write(1, \"up\\n\", 3); return !!dlopen(\"/absent/libtsan.so\", RTLD_NOW); }";
    let outcome = run_with_library("libopener.so", source).succeeds();
    assert_eq!(outcome.stdout, "up\nup\n");
}

#[test]
fn cxx_programs_build_and_run() {
    let source = "#include <iostream>\n#include <mpi.h>\n\
                  int main() { int size; MPI_Init(0, 0); MPI_Comm_size(MPI_COMM_WORLD, &size);\n\
                  std::cout << size << \" ranks\"; return MPI_Finalize(); }";
    let built = mica()
        .file("a.cpp", source)
        .args(["c++", "a.cpp"])
        .succeeds();
    job(2).arg(built.path("a.out")).succeeds().prints("2 ranks");
}

#[test]
fn open_mpis_objects_may_lie_in_the_executable() {
    for flags in [["-fno-pie", "-no-pie"], ["-fPIC", "-pie"]] {
        let program = built_for("openmpi", "c_tour.c", &flags);
        job(3).arg(program).succeeds().prints("(Open MPI's ABI)");
    }
}

#[test]
fn mpichs_own_cxx_bindings_run() {
    let Some(compiler) = need_program("mpicxx.mpich", "libmpich-dev") else {
        return;
    };
    let source = repository().join("tests/programs/bindings.cpp");
    let built = Run::new(compiler).arg(source).succeeds();
    job(2)
        .arg(built.path("a.out"))
        .succeeds()
        .prints("ok on Mica");
}

#[test]
fn extensions_work_and_qmpi_is_refused() {
    for abi in ABIS {
        let program = built_for(abi, "c_extensions.c", &["-Wl,-z,now"]);
        job(3).arg(program).succeeds().prints("ok");
    }
}

#[test]
fn streams_polling_threads_as_ranks_and_notified_access_work() {
    let flags = ["-DDRIVER", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"];
    let built = Run::new("cc").arg(repository().join("tests/programs/streams.c"));
    let built = built.args(flags).succeeds();
    for (abi, btl) in ABIS.into_iter().zip(["sm", "tcp", "sm"]) {
        let run = job(2).mca("btl", btl).arg(built_for(abi, "streams.c", &[]));
        run.arg(built.path("a.out")).succeeds().prints("ok");
    }
}

#[test]
fn valgrind_reports_nothing_of_micas() {
    let Some(valgrind) = need_program("valgrind", "valgrind") else {
        return;
    };
    let checked = |ranks| {
        let run = job(ranks).limit(300).arg(&valgrind);
        run.args(["--leak-check=full", "--error-exitcode=9"])
    };
    checked(1).arg("/bin/true").succeeds();
    checked(2).c("c_memcheck").succeeds().prints("ok");
    // It still reports the program's own faults, and takes the user's own options.
    let leaky = crate::support::c_source(
        "#include <stdlib.h>\nvoid *volatile p;\n\
        int main(void) { for (int i = 0; i < 9; i++) p = malloc(9); }",
    );
    let run = job(1).env("VALGRIND_OPTS", "--leak-check=full");
    run.arg(&valgrind)
        .arg(leaky)
        .succeeds()
        .complains("are definitely lost");
}

#[test]
fn open_mpis_handles_are_never_read_through() {
    let source = "#include <mpi.h>\n#include <assert.h>\n\
        int main(void) { int rank, all[2]; MPI_Datatype garbage = (MPI_Datatype)0x7ff8;\n\
        assert(MPI_Comm_f2c(0) == MPI_COMM_WORLD && MPI_Type_c2f(MPI_INT) == 39);\n\
        MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);\n\
        MPI_Gather(&rank, 1, MPI_INT, all, 1, rank ? garbage : MPI_INT, 0, MPI_COMM_WORLD);\n\
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);\n\
        assert(MPI_Type_size(garbage, &rank) == MPI_ERR_TYPE && MPI_Barrier(0) == MPI_ERR_COMM);\n\
        assert(MPI_Barrier(MPI_Comm_f2c(300)) == MPI_ERR_COMM); return MPI_Finalize(); }";
    let build = mica()
        .file("a.c", source)
        .args(["cc", "--mpi-abi=openmpi", "a.c"]);
    let built = build.succeeds();
    job(2).arg(built.path("a.out")).succeeds();
}
