//! Collectives that are started now and end later.

use std::time::Duration;

use mica::collective::AllReduce;
use mica::raw::Buffer;
use mica::{Equivalence, Op};

use super::{in_world, value, values};
use crate::support::job;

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
    for crowded in ["no", "yes"] {
        job(5).mca("mpi_crowded", crowded).rust(check).succeeds();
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
    job(3).rust(check).succeeds();
}
