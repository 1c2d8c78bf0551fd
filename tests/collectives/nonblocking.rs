//! Collectives that are started now and end later.

use std::time::Duration;

use mica::collective::AllReduce;
use mica::raw::Buffer;
use mica::{Equivalence, Op};

use super::common::{from_the_start, in_world, value, values};
use crate::support::{Run, c_source, job};

#[test]
fn no_rank_leaves_a_barrier_before_the_last_has_come() {
    let check = || {
        in_world(|world| {
            for late in 0..world.size() {
                mica::scope(|scope| {
                    if world.rank() != late {
                        let barrier = world.immediate_barrier(scope)?;
                        world
                            .engine()
                            .wait_at_most(Duration::from_millis(20), || false);
                        assert!(barrier.test().is_err(), "rank {late} has not come");
                        return world.process_at_rank(late).send(&0u8);
                    }
                    for _ in 1..world.size() {
                        world.any_process().receive_into(&mut 0u8)?;
                    }
                    world.immediate_barrier(scope).map(drop)
                })?;
            }
            Ok(())
        })
    };
    for (oversubscribed, coll) in [("no", "tuned"), ("yes", "tuned"), ("no", "sm")] {
        let run = from_the_start(job(5).mca("mpi_oversubscribed", oversubscribed));
        run.mca("coll", coll).rust(check).succeeds();
    }
}

#[test]
fn nonblocking_collectives_overlap_and_plans_start_in_any_order() {
    let check = || {
        in_world(|world| {
            let (rank, size) = (world.rank(), world.size());
            let (long, mut sums) = (values(rank, 40_000), vec![0u64; 40_000]);
            let (mut ranks, mut word) = (vec![0; size as usize], rank);
            mica::scope(|scope| {
                world.immediate_all_reduce_into(scope, &long, &mut sums, &Op::SUM)?;
                world.immediate_all_gather_into(scope, &rank, &mut ranks)?;
                let last = world
                    .process_at_rank(2)
                    .immediate_broadcast_into(scope, &mut word)?;
                last.wait().and(world.barrier())
            })?;
            assert_eq!(
                sums[39_999],
                (0..size).map(|rank| value(rank, 39_999)).sum::<u64>()
            );
            assert_eq!((ranks, word), (vec![0, 1, 2], 2));

            let cells = [rank, rank].map(std::sync::atomic::AtomicI32::new);
            let plans = [(0, Op::SUM), (1, Op::MAX)].map(|(cell, op)| {
                let receive = Buffer::new(cells[cell].as_ptr(), 1, i32::datatype()).into();
                world
                    .prepare(AllReduce {
                        send: None,
                        receive,
                        op,
                    })
                    .unwrap()
            });
            for round in 0..2 {
                let first = (rank as usize + round) % 2;
                mica::scope(|scope| {
                    for plan in [&plans[first], &plans[1 - first]] {
                        // SAFETY: the cells outlive the scope.
                        scope.spawn(world, unsafe { plan.start() })?;
                    }
                    Ok(())
                })?;
            }
            assert_eq!(cells.map(|cell| cell.into_inner()), [9, 2]);
            Ok(())
        })
    };
    under_each_component(3, |run| run.rust(check));
}

fn under_each_component(ranks: usize, program: impl Fn(Run) -> Run) {
    for coll in ["tuned", "sm"] {
        program(from_the_start(job(ranks).mca("coll", coll))).succeeds();
    }
}

/// Rank 0 watches its buffer and makes no call, so only the service thread can finish the sum.
#[test]
fn predefined_operations_go_on_while_the_program_computes() {
    let source = r#"#include "check.h"
        #include <pthread.h>
        #include <unistd.h>
        enum { COUNT = 300000 };
        static double own[COUNT], sums[COUNT];
        static pthread_t program;
        static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
            EXPECT(pthread_equal(pthread_self(), program));
            for (int index = 0; index < *count; index++) ((double *)inout)[index] += ((double *)in)[index];
        }
        static void compute_until_done(MPI_Request *request) {
            while (rank == 0 && ((volatile double *)sums)[COUNT - 1] != 6) usleep(1000);
            MPI_Wait(request, MPI_STATUS_IGNORE);
            EXPECT(sums[0] == 6 && sums[COUNT - 1] == 6);
            memset(sums, 0, sizeof sums);
        }
        int main(int argc, char **argv) {
            MPI_Request request, users;
            MPI_Op op;
            double one = 1, four;
            start(&argc, &argv);
            program = pthread_self();
            for (int index = 0; index < COUNT; index++) own[index] = rank;
            MPI_Op_create(add, 1, &op);
            MPI_Iallreduce(&one, &four, 1, MPI_DOUBLE, op, MPI_COMM_WORLD, &users);
            if (rank) usleep(50000);
            MPI_Iallreduce(own, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
            compute_until_done(&request);
            MPI_Wait(&users, MPI_STATUS_IGNORE);
            EXPECT(four == 4);
            MPI_Allreduce_init(own, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
            for (int round = 0; round < 2; round++) MPI_Start(&request), compute_until_done(&request);
            MPI_Request_free(&request);
            return MPI_Finalize();
        }"#;
    under_each_component(4, |run| run.arg(c_source(source)));
}

/// A message that woke the pending calls would run their tasks, each of which counts as a change.
#[test]
fn thousands_may_be_pending_and_an_unrelated_message_wakes_none() {
    let check = || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let mut sums = Vec::from_iter(0..2000);
            let changes_in_an_exchange = || {
                let before = world.engine().changes();
                (0..10).try_for_each(|_| other.send_receive_replace(&mut 0, other).map(drop))?;
                mica::Result::<_>::Ok(world.engine().changes() - before)
            };
            mica::scope(|scope| world.immediate_barrier(scope).map(drop))?;
            mica::scope(|scope| {
                if world.rank() == 1 {
                    changes_in_an_exchange()?;
                    changes_in_an_exchange()?;
                }
                for (index, sum) in sums.iter_mut().enumerate() {
                    // The user's operation takes another way, so calls also end out of turn.
                    let op = if index % 7 == 0 {
                        Op::new(true, |a: i32, b| a + b)
                    } else {
                        Op::SUM
                    };
                    world.immediate_all_reduce_in_place(scope, sum, &op)?;
                }
                if world.rank() == 0 {
                    changes_in_an_exchange()?;
                    assert!(changes_in_an_exchange()? < 1000);
                }
                Ok(())
            })?;
            assert!(sums.into_iter().eq((0..2000).map(|it| 2 * it)));
            Ok(())
        })
    };
    under_each_component(2, |run| run.rust(check));
}
