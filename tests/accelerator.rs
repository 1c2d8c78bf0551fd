//! Device memory, on a mock accelerator whose memory faults when the host touches it. `gpu/run` runs
//! the same program on a real GPU.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::support::{Cluster, MICA, Namespace, Run, c_source, job, mica};

/// The mock, an example of `mica-accelerator` that `cargo test --workspace` builds, alone in a folder.
pub fn mock() -> &'static Path {
    static COPY: OnceLock<PathBuf> = OnceLock::new();
    COPY.get_or_init(|| {
        let name = "libmca_accelerator_mock.so";
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .unwrap()
            .keep();
        let built = Path::new(MICA).with_file_name("examples").join(name);
        std::fs::copy(built, folder.join(name))
            .expect("run `cargo build --workspace --examples` first");
        folder.join(name)
    })
}

/// Appends the program, with its cases between spaces.
pub fn on_device(job: Run, cases: &str) -> Run {
    (job.env("MICA_MCA_mca_base_component_path", mock().parent().unwrap())
        .limit(240))
    .c("device")
    .arg(mock())
    .args(cases.split(' '))
}

#[track_caller]
fn passes(job: Run, cases: &str) {
    on_device(job, cases).succeeds().prints("ok");
}

#[test]
fn messages_of_every_mode_and_layout_match_those_in_host_memory() {
    passes(job(2), "messages:60 edges reuse:8");
    passes(
        job(3).mca("accelerator_mock_apart", "1"),
        "messages:30:2 edges reuse:8",
    );
    passes(job(2).mca("btl", "tcp"), "messages:30:3 edges reuse:4");
    passes(job(1), "messages:20:4 edges");
}

#[test]
fn messages_arrive_whatever_the_limits_and_faults() {
    for options in [
        "--mca accelerator_mock_imports 0",
        "--mca accelerator_base_scratch_size 0 --mca accelerator_base_ipc_cache_size 0",
        "--mca accelerator_base_ipc 0 --mca accelerator_base_staging_size 5000",
        "--mca accelerator_base_ipc 0 --mca accelerator_base_staging_buffers 1",
        "--mca layer faults --mca layer_faults_interrupt 200",
    ] {
        passes(
            job(2).args(options.split(' ')),
            "messages:15:5 collectives:17",
        );
    }
}

#[test]
fn collectives_match_those_in_host_memory() {
    passes(job(2), "collectives:68");
    passes(job(3), "collectives:68:2");
    passes(job(4).mca("btl", "tcp"), "collectives:34:3");
    passes(job(1), "collectives:17:4");
}

#[test]
fn device_memory_crosses_hosts_and_datagrams() {
    let (Some(cluster), Some(network)) = (Cluster::new(2), Namespace::new()) else {
        return;
    };
    passes(cluster.job(2), "messages:15 collectives:34");
    let by_datagrams = on_device(job(2).mca("btl", "rxd"), "messages:15 edges");
    by_datagrams.within(&network).succeeds().prints("ok");
}

#[test]
fn operations_give_the_hosts_bits_and_other_calls_stage_or_refuse() {
    passes(job(1), "operations");
    passes(job(3), "others");
    passes(job(2).mca("btl", "tcp"), "others");
}

#[test]
fn within_a_host_nothing_is_staged_and_on_one_gpu_one_process_copies() {
    let costs = |job: Run| {
        let output = on_device(job, "costs").succeeds().stdout;
        let mut lines = Vec::from_iter(output.lines().filter(|&it| it != "ok").map(str::to_owned));
        lines.sort();
        lines
    };
    let direct = |maps| format!("maps {maps}, staged 0 MiB, reduced there");
    assert_eq!(costs(job(2)), [direct(0), direct(1)]);
    assert_eq!(
        costs(job(2).mca("accelerator_mock_apart", "1")),
        [direct(1), direct(1)]
    );
    // A selection binds all traffic.
    let staged = "maps 0, staged 32 MiB, reduced there";
    assert_eq!(costs(job(2).mca("btl", "tcp")), [staged; 2]);
}

#[test]
fn a_device_that_fails_fails_its_calls_and_no_others() {
    passes(job(2), "broken");
    passes(job(2).mca("btl", "tcp"), "broken");
}

/// Loads Python extensions and another library, and counts what its sends ask the dynamic linker.
/// One extension's constructor waits for a thread that sends.
const LOADS_LIBRARIES: &str = r#"
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
static _Atomic int questions;
int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    static typeof(dl_iterate_phdr) *next;
    if (!next) next = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    return questions++, next(visit, data);
}
static int questions_of_sends(void *buffer) {
    int before = questions;
    for (int i = 0; i < 100; i++) MPI_Sendrecv_replace(buffer, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return questions - before;
}
static void *send_some(void *unused) { return questions_of_sends(&size), unused; }
void while_loading(void) {
    pthread_t thread;
    EXPECT(!pthread_create(&thread, NULL, send_some, NULL) && !pthread_join(thread, NULL));
}
int main(int argc, char **argv) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &size);
    void *plain = dlopen("./plain.so", RTLD_NOW);
    EXPECT(plain && questions_of_sends(&size) >= 100);
    EXPECT(!dlclose(plain) && !dlopen("./plain.so", RTLD_NOW | RTLD_NOLOAD));
    EXPECT(dlopen("./module.cpython-311.so", RTLD_NOW) && questions_of_sends(&size) < 20);

    char address[32];
    sprintf(address, "%p", while_loading);
    EXPECT(!setenv("WHILE_LOADING", address, 1) && dlopen("./waits.cpython-311.so", RTLD_NOW));

    void *driver = dlopen(argv[1], RTLD_NOW);
    EXPECT(driver && dlopen("./later.cpython-311.so", RTLD_NOW));
    questions_of_sends(((void *(*)(size_t, void *, int))dlsym(driver, "mock_allocate"))(4, NULL, 1));
    puts("ok");
    return MPI_Finalize();
}"#;

#[test]
fn a_python_extension_costs_buffers_nothing_and_hides_no_driver() {
    let script = "for name in plain {module,later}.cpython-311; do cc -shared -xc /dev/null -o $name.so; done
                  cc -shared -fPIC waits.c -o waits.cpython-311.so";
    let waits = r#"#include <stdlib.h>
        __attribute__((constructor)) void load(void) { ((void (*)(void))strtoul(getenv("WHILE_LOADING"), 0, 16))(); }"#;
    let build = Run::new("bash").file("waits.c", waits);
    let built = build.args(["-ec", script]).succeeds();
    let run = job(1).arg("--wdir").arg(built.path("."));
    (run.env("MICA_MCA_mca_base_component_path", mock().parent().unwrap()))
        .arg(c_source(LOADS_LIBRARIES))
        .arg(mock())
        .succeeds()
        .prints("ok");
}

#[test]
fn info_says_why_cuda_is_not_loaded() {
    let info = mica().arg("info").succeeds();
    info.prints("not needed until the program loads libcuda.so.1");
    let off = mica()
        .args(["info", "--mca", "accelerator", "null"])
        .succeeds();
    off.prints("ruled out by accelerator = null");
}
