//! coll `sm`: collectives through the memory that the ranks of one host share.

use std::time::Duration;

use mica::collective::AllReduce;
use mica::raw::Buffer;
use mica::{Communicator, Equivalence, ErrorClass, Op, Result};

use super::check_all;
use super::common::{from_the_start, in_world, messages_sent, on_one_host, value};
use crate::support::{c_source, job};

/// Whether this rank gets through `calls` without sending a message.
fn is_silent(comm: &Communicator, calls: impl FnOnce() -> Result<()>) -> Result<bool> {
    let before = messages_sent(comm);
    calls().map(|()| messages_sent(comm) == before)
}

/// The counts fill a header, a slot, a buffer, and several buffers in turn.
#[test]
fn every_collective_at_every_length() {
    for (ranks, oversubscribed) in [(2, "no"), (3, "no"), (6, "yes")] {
        from_the_start(on_one_host(
            ranks,
            oversubscribed,
            "0 1 2 62 63 511 513 3000 1",
        ))
        .mca("coll_sm_buffer_size", "8k")
        .mca("coll_sm_piece_size", "4k")
        .mca(
            "coll_sm_allreduce_direct_limit",
            if ranks == 6 { "32k" } else { "4k" },
        )
        .mca("coll_sm_reduce_direct_limit", "4k")
        .rust(check_all)
        .succeeds();
    }
}

#[test]
fn long_data_in_buffers_of_the_default_size() {
    from_the_start(on_one_host(2, "no", "4097 66000 132000"))
        .rust(check_all)
        .succeeds();
    from_the_start(on_one_host(3, "yes", "21000 44000"))
        .rust(check_all)
        .succeeds();
}

#[test]
fn a_seeded_series_of_calls_with_ranks_that_fall_behind() {
    for (ranks, oversubscribed) in [(2, "no"), (3, "no"), (5, "yes")] {
        job(ranks)
            .mca("mpi_oversubscribed", oversubscribed)
            .mca("coll_sm_buffer_size", "16k")
            .mca("coll_sm_piece_size", "4k")
            .mca("coll_sm_allreduce_direct_limit", "8k")
            .mca("coll_sm_reduce_direct_limit", "8k")
            .c("mixed_collectives")
            .args([&ranks.to_string(), "1000"])
            .succeeds();
    }
}

#[test]
fn many_ranks_go_through_the_first() {
    from_the_start(on_one_host(7, "no", "1 100 200"))
        .mca("coll_sm_direct_ranks", "4")
        .rust(check_all)
        .succeeds();
}

#[test]
fn each_form_does_without_messages_once_it_is_set_up() {
    let check = || {
        in_world(|world| {
            let (mut word, mut words) = (world.rank(), [0; 3]);
            let blocking = || {
                world.barrier()?;
                world.process_at_rank(1).broadcast_into(&mut 0)?;
                world.process_at_rank(1).reduce_in_place(&mut 0, &Op::SUM)?;
                world.all_reduce_in_place(&mut vec![0; 100_000], &Op::SUM)?;
                world.all_gather_into(&0, &mut [0; 3])?;
                world.all_to_all_in_place(&mut [0; 3])?;
                world.reduce_scatter_block_into(&[0; 3], &mut 0, &Op::SUM)?;
                world.scan_into(&0, &mut 0, &Op::SUM)?;
                world.duplicate().map(drop)
            };
            let mut nonblocking = || {
                mica::scope(|scope| {
                    world
                        .immediate_all_gather_into(scope, &word, &mut words)?
                        .wait()
                })
                .map(drop)
            };
            (0..20).try_for_each(|_| blocking().and(nonblocking()))?;
            assert!(is_silent(world, blocking)? && is_silent(world, nonblocking)?);
            assert_eq!(words, [0, 1, 2]);

            let plan = world.prepare(AllReduce {
                send: None,
                receive: Buffer::new(&raw mut word, 1, i32::datatype()).into(),
                op: Op::MAX,
            })?;
            // SAFETY: the word outlives the scope.
            let persistent =
                || mica::scope(|scope| scope.spawn(world, unsafe { plan.start() }).map(drop));
            (0..20).try_for_each(|_| persistent())?;
            assert!(is_silent(world, persistent)?);
            assert_eq!(word, 2);
            Ok(())
        });
    };
    job(3).rust(check).succeeds();
}

#[test]
fn sums_have_the_same_bits_before_and_after_the_set_up() {
    let check = || {
        in_world(|world| {
            let terms = Vec::from_iter((0..40).map(|it| (value(world.rank(), it) as f64).sin()));
            let results = || {
                let mut sums = [(); 3].map(|()| vec![0.0; terms.len()]);
                world.all_reduce_into(&terms, &mut sums[0], &Op::SUM)?;
                world.scan_into(&terms, &mut sums[1], &Op::SUM)?;
                world.exclusive_scan_into(&terms, &mut sums[2], &Op::SUM)?;
                Result::<_>::Ok(sums)
            };
            let by_messages = results()?;
            (0..20).try_for_each(|_| world.barrier())?;
            assert!(is_silent(world, || results().map(|it| assert_eq!(it, by_messages)))?);
            Ok(())
        });
    };
    job(13).rust(check).succeeds();
}

/// MPI forbids it, but other libraries allow it, and so do the algorithms that use messages.
#[test]
fn ranks_whose_items_differ_fall_back_on_messages() {
    let source = r#"#include "check.h"
        enum { COUNT = 15009 };
        static double data[COUNT];
        static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
            for (int index = 0; index < *count * (rank ? 3 : 1); index++)
                ((double *)inout)[index] += ((double *)in)[index];
        }
        int main(int argc, char **argv) {
            MPI_Datatype type;
            MPI_Op op;
            start(&argc, &argv);
            MPI_Op_create(add, 1, &op);
            MPI_Type_contiguous(rank ? 3 : 1, MPI_DOUBLE, &type);
            MPI_Type_commit(&type);
            for (int call = 0; call < 5; call++) {
                for (int index = 0; index < COUNT; index++) data[index] = index + rank;
                MPI_Allreduce(MPI_IN_PLACE, data, COUNT / (rank ? 3 : 1), type, op, MPI_COMM_WORLD);
                for (int index = 0; index < COUNT; index++) EXPECT(data[index] == 2 * index + 1);
            }
            return MPI_Finalize();
        }"#;
    from_the_start(job(2)).arg(c_source(source)).succeeds();
}

#[test]
fn short_data_may_have_any_layout() {
    let source = r#"#include "check.h"
        int main(int argc, char **argv) {
            MPI_Datatype spread;
            start(&argc, &argv);
            MPI_Type_vector(2, 1, 2, MPI_INT, &spread);
            MPI_Type_commit(&spread);
            for (int call = 0; call < 200; call++) {
                int data[3] = {call, rank ? 1 : -7, 1};
                MPI_Allreduce(MPI_IN_PLACE, data, rank ? 2 : 1, rank ? MPI_INT : spread, MPI_SUM, MPI_COMM_WORLD);
                EXPECT(data[0] == 3 * call && data[1] == (rank ? 3 : -7) && data[2] == (rank ? 1 : 3));
            }
            return MPI_Finalize();
        }"#;
    job(3)
        .mca("mpi_oversubscribed", "yes")
        .arg(c_source(source))
        .succeeds();
}

#[test]
fn a_block_may_be_shorter_than_its_room_but_not_longer() {
    let source = r#"#include "check.h"
        static char own[900000], all[3][1000000];
        int main(int argc, char **argv) {
            start(&argc, &argv);
            MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
            for (int sent = 3; sent < 900000; sent *= 11) {
                memset(own, 1 + rank, sent), memset(all, 0, sizeof all);
                EXPECT(!MPI_Allgather(own, sent, MPI_BYTE, all, 1000000, MPI_BYTE, MPI_COMM_WORLD));
                for (int from = 0; from < 3; from++) EXPECT(all[from][sent - 1] == 1 + from && !all[from][sent]);
                int class, code = MPI_Gather(own, rank ? sent : 2, MPI_BYTE, all, 2, MPI_BYTE, 0, MPI_COMM_WORLD);
                MPI_Error_class(code, &class);
                EXPECT(class == (rank ? MPI_SUCCESS : MPI_ERR_TRUNCATE));
            }
            return MPI_Finalize();
        }"#;
    from_the_start(job(3)).arg(c_source(source)).succeeds();
}

#[test]
fn a_process_has_few_segments_and_uses_them_again() {
    let check = || {
        in_world(|world| {
            for _ in 0..2 {
                let comms = Vec::from_iter((0..300).map(|_| world.duplicate().unwrap()));
                let has_segment = |comm: &&Communicator| {
                    comm.barrier()
                        .and(is_silent(comm, || comm.barrier()))
                        .unwrap()
                };
                // The world has the 32nd.
                assert_eq!(comms.iter().filter(has_segment).count(), 31);
            }
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            assert!(maps.matches("mica-host").count() < 10, "{maps}");
            Ok(())
        });
    };
    from_the_start(job(2)).rust(check).succeeds();
}

#[test]
fn a_rank_that_waits_long_sleeps() {
    let source = r#"#include "check.h"
        #include <unistd.h>
        int main(int argc, char **argv) {
            start(&argc, &argv);
            for (int late = 0; late < 3; late++) {
                MPI_Barrier(MPI_COMM_WORLD);
                clock_t before = clock();
                if (rank == late) usleep(500000);
                MPI_Barrier(MPI_COMM_WORLD);
                EXPECT(clock() - before < CLOCKS_PER_SEC / 10);
            }
            return MPI_Finalize();
        }"#;
    from_the_start(job(3)).arg(c_source(source)).succeeds();
}

#[test]
fn a_rank_that_waits_notices_a_dead_one() {
    let check = || {
        in_world(|world| {
            world.barrier()?;
            if world.rank() == 1 {
                std::thread::sleep(Duration::from_millis(50));
                // The launcher sees its process live on, and so does not end the job.
                let mut sleep = std::process::Command::new("sleep");
                panic!(
                    "{}",
                    std::os::unix::process::CommandExt::exec(sleep.arg("1000"))
                );
            }
            assert_eq!(
                world.barrier().unwrap_err().class(),
                ErrorClass::ProcAborted
            );
            world.abort(7, "noticed");
            std::process::exit(7)
        });
    };
    from_the_start(job(2))
        .rust(check)
        .fails()
        .complains("noticed");
}

#[test]
fn a_hang_report_names_the_awaited_rank() {
    let source = r#"#include "check.h"
        int main(int argc, char **argv) {
            start(&argc, &argv);
            MPI_Barrier(MPI_COMM_WORLD);
            if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
            else MPI_Recv(NULL, 0, MPI_BYTE, 0, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }"#;
    from_the_start(job(2).args(["--timeout", "3"]))
        .arg(c_source(source))
        .fails()
        .complains("waits in MPI_Barrier")
        .complains("awaits a flag from rank 1 in a collective call on MPI_COMM_WORLD");
}

#[test]
fn the_report_counts_the_bytes() {
    let check = || {
        in_world(|world| {
            (0..3).try_for_each(|_| world.process_at_rank(1).broadcast_into(&mut [0u8; 1000]))
        });
    };
    let outcome = from_the_start(job(2).arg("--report"))
        .rust(check)
        .succeeds();
    let mut rows = outcome.stderr.lines().map(str::split_whitespace);
    assert!(
        rows.any(|row| row.eq(["1", "0", "coll", "sm", "3", "3000"])),
        "{outcome}"
    );
}
