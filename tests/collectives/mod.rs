//! Collectives, at rank counts and sizes that reach every algorithm.

mod moves;
mod reductions;

use std::time::Duration;

use mica::collective::{AllReduce, AllToAll, Blocks};
use mica::raw::Buffer;
use mica::{Communicator, Equivalence, ErrorClass, Op, PROC_NULL, ROOT, Rank, Result, Settings};

use crate::support::{Cluster, Run, job};

/// Runs `check` in a rank of a job.
pub fn in_world(check: impl FnOnce(&Communicator) -> Result<()>) {
    mica::run(&Settings::default(), check).unwrap();
}

/// What `rank` contributes at `index`: different everywhere, and cheap to compute again.
fn value(rank: Rank, index: usize) -> u64 {
    (rank as u64 + 1) * 1_000_003 + index as u64 * (2 * rank as u64 + 7)
}

fn values(rank: Rank, count: usize) -> Vec<u64> {
    (0..count).map(|index| value(rank, index)).collect()
}

/// The first, a middle and the last rank.
fn roots(comm: &Communicator) -> Vec<Rank> {
    let mut roots = vec![0, comm.size() / 2, comm.size() - 1];
    roots.dedup();
    roots
}

/// Checks everything with each of the counts in `COUNTS`.
fn check_all() {
    in_world(|world| {
        let counts = std::env::var("COUNTS").unwrap();
        for count in counts.split(' ').map(|count| count.parse().unwrap()) {
            world.barrier()?;
            moves::check(world, count)?;
            reductions::check(world, count)?;
        }
        Ok(())
    });
}

fn on_one_host(ranks: usize, crowded: &str, counts: &str) -> Run {
    job(ranks).mca("mpi_crowded", crowded).env("COUNTS", counts)
}

#[test]
fn one_and_two_ranks() {
    for ranks in [1, 2] {
        on_one_host(ranks, "no", "0 1 33 1500 66000")
            .rust(check_all)
            .succeeds();
    }
}

#[test]
fn a_few_ranks_with_cores_of_their_own() {
    on_one_host(3, "no", "1 1500 20000")
        .rust(check_all)
        .succeeds();
    on_one_host(6, "no", "0 2 700 9000")
        .rust(check_all)
        .succeeds();
}

#[test]
fn a_few_crowded_ranks_over_tcp() {
    on_one_host(5, "yes", "0 3 2000 21000")
        .mca("btl", "tcp")
        .rust(check_all)
        .succeeds();
}

#[test]
fn many_ranks() {
    on_one_host(19, "no", "2 1100").rust(check_all).succeeds();
    on_one_host(34, "yes", "1").rust(check_all).succeeds();
}

#[test]
fn ranks_on_several_hosts() {
    let check = || {
        in_world(|world| {
            let (mut word, mut words) = (0, [0; 6]);
            world.barrier()?;
            world.process_at_rank(0).broadcast_into(&mut word)?;
            world.all_reduce_in_place(&mut word, &Op::SUM)?;
            world.all_gather_into(&word, &mut words)?;
            let counters = world.engine().counters();
            let uses_network = counters
                .iter()
                .any(|sent| sent.component() == "tcp" && sent.messages > 0);
            assert_eq!(
                uses_network,
                world.rank() % 2 == 0,
                "only leaders leave their host"
            );

            // Host by host; dealt out in turn and without one; and one on each host.
            let rank = world.rank();
            let dealt = world.split((rank != 2).then_some(0), rank % 2)?;
            for comm in [Some(world.clone()), dealt, world.split(Some(rank % 2), 0)?]
                .iter()
                .flatten()
            {
                for count in [1, 9000] {
                    moves::check(comm, count)?;
                    reductions::check(comm, count)?;
                }
            }
            reductions::check_reduce(world, 66_000)?;
            let refusal = mica::Window::allocate_shared(world, 8, 1).unwrap_err();
            assert_eq!(refusal.class(), ErrorClass::RmaShared);
            Ok(())
        })
    };
    if let Some(cluster) = Cluster::new(3) {
        cluster.job(2).rust(check).succeeds();
    }
}

#[test]
fn long_broadcasts_are_relayed_between_different_datatypes() {
    let check = || {
        in_world(|world| {
            [70_000, 140_000]
                .into_iter()
                .try_for_each(|count| moves::broadcast(world, count))
        })
    };
    job(4).mca("mpi_crowded", "no").rust(check).succeeds();
}

#[test]
fn a_sum_has_the_same_bits_whichever_algorithm_runs() {
    let print_sum = || in_world(reductions::print_inexact_sum);
    for ranks in [7, 18] {
        let [spread, crowded] = ["no", "yes"].map(|crowded| {
            let outcome = job(ranks)
                .mca("mpi_crowded", crowded)
                .rust(print_sum)
                .succeeds();
            let sums = outcome
                .stdout
                .lines()
                .filter_map(|line| Some(line.split_once("sums: ")?.1.to_owned()));
            sums.collect::<Vec<_>>()
        });
        assert_eq!(spread, vec![crowded[0].clone(); ranks]);
        assert_eq!(spread, crowded);
    }
}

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

#[test]
fn groups_of_an_intercommunicator_get_each_others_data() {
    let check = || {
        in_world(|world| {
            let is_first = world.rank() < 2;
            let half = world.split(Some(is_first.into()), 0)?.unwrap();
            let inter = half.create_inter(0, Some((world, if is_first { 2 } else { 0 })), 0)?;
            let remote: Vec<Rank> = if is_first { vec![2, 3, 4] } else { vec![0, 1] };
            let (me, remote_sum) = (world.rank(), remote.iter().sum::<Rank>());
            inter.barrier()?;

            let mut sum = vec![0; 20_000];
            inter.all_reduce_into(&vec![me; 20_000], &mut sum, &Op::SUM)?;
            assert_eq!(sum, [remote_sum; 20_000]);
            let mut got = vec![0; remote.len()];
            inter.all_gather_into(&me, &mut got)?;
            assert_eq!(got, remote);
            inter.all_to_all_into(
                &Vec::from_iter(remote.iter().map(|to| 10 * me + to)),
                &mut got,
            )?;
            assert_eq!(
                got,
                Vec::from_iter(remote.iter().map(|from| 10 * from + me))
            );
            let mut block = vec![0; 6 / half.size() as usize];
            inter.reduce_scatter_block_into(&[me; 6], &mut block, &Op::SUM)?;
            assert!(block.iter().all(|&sum| sum == remote_sum));

            // World rank 1 is the root.
            let root = inter.process_at_rank([PROC_NULL, ROOT, 1, 1, 1][me as usize]);
            let (mut word, mut own) = (me, -1);
            root.broadcast_into(&mut word)?;
            assert_eq!(word, me.min(1));
            if me == 1 {
                root.gather_into_root(&me, &mut got)?;
                root.reduce_into_root(&me, &mut word, &Op::SUM)?;
                assert_eq!((&got, word), (&remote, remote_sum));
                root.scatter_into_root(&got, &mut own)?;
            } else {
                root.gather_into(&me)?;
                root.reduce_into(&me, &Op::SUM)?;
                root.scatter_into(&mut own)?;
            }
            assert_eq!(own, if is_first { -1 } else { me });
            assert_eq!(
                inter
                    .scan_into(&me, &mut own, &Op::SUM)
                    .unwrap_err()
                    .class(),
                ErrorClass::Comm
            );
            assert_eq!(
                inter
                    .all_reduce_in_place(&mut own, &Op::SUM)
                    .unwrap_err()
                    .class(),
                ErrorClass::Buffer
            );
            Ok(())
        })
    };
    job(5).rust(check).succeeds();
}

#[test]
fn neighbours_on_a_grid_with_rims_and_short_rings() {
    let check = || {
        in_world(|world| {
            // A line of two, a ring of two and a ring of one.
            let grid = world
                .create_cartesian(&[2, 2, 1], &[false, true, true])?
                .unwrap();
            let (me, sources) = (grid.rank(), grid.neighbors()?.sources);
            let from = |side: usize, block: Rank| {
                if sources[side] == PROC_NULL {
                    -1
                } else {
                    10 * sources[side] + block
                }
            };
            let mut got = [-1; 6];
            grid.neighbor_all_gather_into(&(10 * me), &mut got)?;
            assert_eq!(got, std::array::from_fn(|side| from(side, 0)));
            grid.neighbor_all_to_all_into(
                &[0, 1, 2, 3, 4, 5].map(|block| 10 * me + block),
                &mut got,
            )?;
            assert_eq!(
                got,
                std::array::from_fn(|side| from(side, side as Rank ^ 1))
            );
            Ok(())
        })
    };
    job(4).rust(check).succeeds();
}

#[test]
fn mistakes_are_named_and_leave_the_communicator_usable() {
    let check = || {
        in_world(|world| {
            let refused = |result: Result<()>, class, words: &str| {
                let error = result.unwrap_err();
                assert!(
                    error.class() == class && error.to_string().contains(words),
                    "{error:?}"
                );
            };
            refused(
                world.process_at_rank(2).broadcast_into(&mut 0),
                ErrorClass::Root,
                "root is 2",
            );
            refused(
                world.this_process().gather_into(&0),
                ErrorClass::Root,
                "`_root`",
            );
            refused(
                world.all_reduce_in_place(&mut 0.5, &Op::BXOR),
                ErrorClass::Op,
                "MPI_BXOR",
            );
            refused(
                world.all_reduce_into(&[0; 2], &mut 0, &Op::SUM),
                ErrorClass::Count,
                "2 items",
            );
            refused(
                world.all_reduce_into(&0u8, &mut 0i8, &Op::SUM),
                ErrorClass::Type,
                "MPI_INT8_T",
            );
            refused(
                world.all_to_all_in_place(&mut [0; 3]),
                ErrorClass::Count,
                "2 equal blocks",
            );
            refused(
                world.all_gather_varcount_into(&0, &mut [0; 2], &[1, 2]),
                ErrorClass::Count,
                "add up to 3",
            );
            refused(
                world.all_gather_varcount_into(&0, &mut [0; 2], &[1]),
                ErrorClass::Count,
                "1 blocks",
            );
            refused(
                world.neighbor_all_gather_into(&0, &mut 0),
                ErrorClass::Topology,
                "no topology",
            );
            let mut twice = [0; 2];
            let blocks = Blocks::even(Buffer::new(twice.as_mut_ptr(), 1, i32::datatype()).into());
            let aliased = AllToAll {
                send: Some(blocks.clone()),
                receive: blocks,
            };
            // SAFETY: the array has both blocks.
            refused(
                unsafe { world.run(&aliased) },
                ErrorClass::Buffer,
                "MPI_IN_PLACE",
            );
            let differing =
                world.all_reduce_in_place(&mut vec![0; 1 + world.rank() as usize], &Op::SUM);
            match world.rank() {
                0 => refused(differing, ErrorClass::Truncate, "8 bytes"),
                _ => refused(differing, ErrorClass::Other, "disagree"),
            }
            reductions::check(world, 1)
        })
    };
    job(2).rust(check).succeeds();
}

/// Lengths around a piece and a share follow each other, so one call's end meets the next one's start.
/// The longest goes right round the stage.
#[test]
fn long_allreduces_use_the_stage_only_with_sm() {
    let check = || {
        in_world(|world| {
            for count in [4096, 4097, 5000, 70_001, 4099, 16_384, 300_000, 49_152] {
                reductions::check_all_reduce(world, count)?;
            }
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            println!("staged: {}", maps.contains("mica-stage"));
            Ok(())
        });
    };
    for (ranks, btl) in [(2, "sm"), (3, "sm"), (7, "sm"), (2, "tcp")] {
        let expected = format!("staged: {}", btl == "sm");
        job(ranks)
            .mca("btl", btl)
            .rust(check)
            .succeeds()
            .prints(&expected);
    }
}

/// MPI forbids it, but other libraries allow it, and so do the algorithms that use messages.
#[test]
fn ranks_whose_items_differ_do_without_the_stage() {
    let source = r#"#include "check.h"
        enum { COUNT = 15003 };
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
    job(2).arg(crate::support::c_source(source)).succeeds();
}

#[test]
fn short_data_on_the_stage_may_have_any_layout() {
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
        .mca("mpi_crowded", "yes")
        .arg(crate::support::c_source(source))
        .succeeds();
}

#[test]
fn a_process_has_few_stages() {
    let check = || {
        in_world(|world| {
            let comms = Vec::from_iter((0..20).map(|_| world.duplicate().unwrap()));
            for comm in &comms {
                for _ in 0..3 {
                    comm.all_reduce_in_place(&mut vec![0u64; 4096][..], &mica::Op::SUM)?;
                }
            }
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            assert_eq!(maps.matches("mica-stage").count(), 16);
            Ok(())
        });
    };
    job(2).rust(check).succeeds();
}

#[test]
fn long_blocks_are_swapped_in_place() {
    let source = r#"#include "check.h"
        enum { BYTES = 1300001 };
        static unsigned char data[3][BYTES];
        int main(int argc, char **argv) {
            start(&argc, &argv);
            for (int to = 0; to < 3; to++) fill(data[to], BYTES, 3 * rank + to);
            MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, data, BYTES, MPI_BYTE, MPI_COMM_WORLD);
            for (int from = 0; from < 3; from++) verify(data[from], BYTES, 3 * from + rank);
            return MPI_Finalize();
        }"#;
    job(3).arg(crate::support::c_source(source)).succeeds();
}

/// Long calls come between the short ones, as both use the same places on the stage.
#[test]
fn crowded_ranks_reduce_short_data_on_the_stage() {
    let check = || {
        in_world(|world| {
            for round in 0..60 {
                for count in [1, 7, 128] {
                    let mut sums = vec![round + world.rank() as usize; count];
                    world.all_reduce_in_place(&mut sums, &mica::Op::SUM)?;
                    assert_eq!(sums, vec![5 * round + 10; count]);
                }
                if round >= 50 {
                    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
                    assert!(maps.contains("mica-stage"));
                    reductions::check_all_reduce(world, 4096 + round)?;
                }
            }
            Ok(())
        });
    };
    job(5).mca("mpi_crowded", "yes").rust(check).succeeds();
}
