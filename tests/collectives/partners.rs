//! Collectives whose partners are not the caller's whole group: a remote group, or its neighbours.

use mica::{ErrorClass, Op, PROC_NULL, ROOT, Rank};

use super::in_world;
use crate::support::job;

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
    for run in [
        job(5).mca("coll", "tuned"),
        super::common::from_the_start(job(5)),
    ] {
        run.rust(check).succeeds();
    }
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
    job(4).mca("coll", "tuned").rust(check).succeeds();
    for limit in ["1k", "0"] {
        let run = super::common::from_the_start(job(4).mca("coll_sm_neighbor_limit", limit));
        run.rust(check).succeeds();
    }
}
