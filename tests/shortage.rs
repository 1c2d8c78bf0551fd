//! A program that runs out of descriptors for a moment, or may make only short files.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::{c_source, job};

fn dial_a_rank_that_has_no_descriptors() {
    let universe = mica::initialize().unwrap();
    let world = universe.world();
    let other = world.process_at_rank(1 - world.rank());
    if world.rank() == 1 {
        std::thread::sleep(Duration::from_millis(200));
        return other.send(&7u8).unwrap();
    }
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(128),
            maximum: Some(128),
        },
    )
    .unwrap();
    let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(700) {
        universe.engine().progress();
    }
    drop(hoard);
    assert_eq!(other.receive::<u8>().unwrap().0, 7);
}

#[test]
fn a_peer_that_dials_meanwhile_is_heard_afterwards() {
    for btl in ["sm", "tcp"] {
        job(2)
            .mca("btl", btl)
            .rust(dial_a_rank_that_has_no_descriptors)
            .succeeds();
    }
}

#[test]
fn a_limit_on_the_size_of_files_ends_no_collective_or_window() {
    const UNDER_A_LIMIT: &str = r#"
    #include <sys/resource.h>
    #include "check.h"
    int main(int argc, char **argv) {
        int one = 1, sum, *base;
        MPI_Win window;
        CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 << 20, 4 << 20}), "no limit");
        start(&argc, &argv);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        for (int i = 0; i < 40; i++) {
            CHECK(!MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD) && sum == size, "no sum");
        }
        for (int is_shared = 0; is_shared < 2; is_shared++) {
            int failed = is_shared ? MPI_Win_allocate_shared(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window)
                                   : MPI_Win_allocate(20 << 20, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
            CHECK(!failed, "no window");
            MPI_Win_fence(0, window);
            MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
            MPI_Win_fence(0, window);
            CHECK(*base == (rank + size - 1) % size, "no put");
            MPI_Win_free(&window);
        }
        CHECK(MPI_Win_allocate_shared(20 << 20, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window), "no error");
        return MPI_Finalize();
    }"#;
    job(3).arg(c_source(UNDER_A_LIMIT)).succeeds();
}
