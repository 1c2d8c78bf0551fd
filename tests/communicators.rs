//! Making communicators and topologies through the Rust API, in real jobs.

use mica::group::Relation;
use mica::topology::{Edge, Neighbors};
use mica::{Attribute, Communicator, ErrorClass, PROC_NULL, Result};

use crate::rust_api::{class_of, in_world, over_each_btl};
use crate::support::job;

/// Has every process tell every peer its world rank, and returns what arrived, by source.
fn world_ranks(comm: &Communicator, world: &Communicator) -> Result<Vec<i32>> {
    let (own, mut found) = (world.rank(), vec![-1; comm.peer_count() as usize]);
    mica::scope(|scope| {
        for rank in 0..comm.peer_count() {
            comm.process_at_rank(rank).immediate_send(scope, &own)?;
        }
        for _ in 0..comm.peer_count() {
            let (theirs, status) = comm.any_process().receive::<i32>()?;
            found[status.source as usize] = theirs;
        }
        Ok(())
    })?;
    Ok(found)
}

/// Leaves each process with a different next context, as uneven use of communicators does.
fn unsettle(world: &Communicator) -> Result<()> {
    let alone = world.split(Some(world.rank()), 0)?.unwrap();
    (0..world.rank()).try_for_each(|_| alone.duplicate().map(drop))
}

#[test]
fn split_and_create_order_their_members_and_keep_messages_apart() {
    over_each_btl(5, || {
        in_world(|world| {
            unsettle(world)?;
            let rank = world.rank();
            let duplicate = world.duplicate()?;
            assert_eq!(duplicate.compare(world), Relation::Congruent);
            world.this_process().send(&77)?;
            assert_eq!(world_ranks(&duplicate, world)?, [0, 1, 2, 3, 4]);
            assert_eq!(world.this_process().receive::<i32>()?.0, 77);

            let halves = world.split((rank != 2).then_some(rank % 2), -rank)?;
            let members = halves.map(|half| world_ranks(&half, world)).transpose()?;
            assert_eq!(
                members,
                [
                    Some(vec![4, 0]),
                    Some(vec![3, 1]),
                    None,
                    Some(vec![3, 1]),
                    Some(vec![4, 0])
                ][rank as usize]
            );

            let group = world.group().include(&[3, 0, 4])?;
            for made in [
                duplicate.create(&group)?,
                duplicate.create_group(&group, 8)?,
            ] {
                assert_eq!(made.is_some(), group.contains(rank as u32));
                if let Some(made) = made {
                    assert_eq!(world_ranks(&made, world)?, [3, 0, 4]);
                }
            }
            assert_eq!(
                world.split_shared(-rank)?.unwrap().compare(world),
                Relation::Similar
            );
            assert_eq!(class_of(world.split(Some(-2), 0)), ErrorClass::Arg);
            Ok(())
        })
    });
}

#[test]
fn intercommunicators_are_made_duplicated_split_and_merged() {
    over_each_btl(5, || {
        in_world(|world| {
            unsettle(world)?;
            let side = world.rank() % 2;
            let half = world.split(Some(side), 0)?.unwrap();
            let inter = half.create_inter(1, Some((world, 3 - side)), 4)?;
            let remote: &[i32] = if side == 0 { &[1, 3] } else { &[0, 2, 4] };
            assert_eq!(world_ranks(&inter, world)?, remote);
            assert_eq!(world_ranks(&inter.duplicate()?, world)?, remote);
            assert_eq!(
                world_ranks(&inter.merge(side == 0)?, world)?,
                [1, 3, 0, 2, 4]
            );

            let pair = inter.split(Some(inter.rank()), 0)?;
            let partner = pair.map(|pair| world_ranks(&pair, world)).transpose()?;
            assert_eq!(partner, (world.rank() < 4).then(|| vec![world.rank() ^ 1]));

            assert_eq!(class_of(half.merge(true)), ErrorClass::Comm);
            assert!(
                half.create_inter(0, Some((world, 9)), 0).is_err(),
                "on every rank, not the leader alone"
            );
            Ok(())
        })
    });
}

#[test]
fn threads_make_communicators_at_the_same_time() {
    over_each_btl(3, || {
        in_world(|world| {
            let parents = (0..4)
                .map(|_| world.duplicate())
                .collect::<Result<Vec<_>>>()?;
            std::thread::scope(|threads| {
                for (parent, tag) in parents.iter().zip(0..) {
                    threads.spawn(move || {
                        for _ in 0..10 {
                            let made = [
                                parent.duplicate().unwrap(),
                                world.create_group(world.group(), tag).unwrap().unwrap(),
                            ];
                            made.iter().for_each(|made| {
                                assert_eq!(world_ranks(made, world).unwrap(), [0, 1, 2])
                            });
                        }
                    });
                }
            });
            Ok(())
        })
    });
}

#[test]
fn all_members_fail_when_one_has_too_many_communicators() {
    let rank = || {
        in_world(|world| {
            let alone = world.split(Some(world.rank()), 0)?.unwrap();
            let take_one = || (world.rank() == 1).then(|| alone.duplicate().ok())?;
            let mut hoard = Vec::from_iter(std::iter::from_fn(take_one));
            let error = world.duplicate().unwrap_err();
            assert!(
                error.to_string().contains("world rank 1 has as many"),
                "{error}"
            );
            // Rank 0 has room, and would be in another communicator or in none.
            assert!(world.split(Some(world.rank()), 0).is_err());
            assert!(world.create(&world.group().include(&[1])?).is_err());
            assert!(world.split((world.rank() == 0).then_some(0), 0).is_ok());
            hoard.pop();
            assert_eq!(world_ranks(&world.duplicate()?, world)?, [0, 1]);
            Ok(())
        })
    };
    job(2).rust(rank).succeeds();
}

#[test]
fn a_duplicate_inherits_only_the_attributes_that_ask_for_it() {
    struct Shared(u8);
    struct Private;
    impl Attribute for Shared {
        const INHERITED: bool = true;
    }
    impl Attribute for Private {}

    let rank = || {
        in_world(|world| {
            world.set_attribute(Shared(1));
            world.set_attribute(Private);
            let duplicate = world.duplicate()?;
            assert!(duplicate.attribute::<Private>().is_none());
            assert_eq!(duplicate.set_attribute(Shared(2)).unwrap().0, 1);
            assert_eq!(world.remove_attribute::<Shared>().unwrap().0, 1);
            let mut hints = mica::Info::new();
            hints.set("mpi_assert_no_any_tag", "true")?;
            hints.set("colour", "blue")?;
            world.set_info(&hints);
            assert_eq!(world.info().get("mpi_assert_no_any_tag"), Some("true"));
            assert_eq!(world.info().get("colour"), None);
            assert_eq!([world.name(), duplicate.name()], ["MPI_COMM_WORLD", ""]);
            Ok(())
        })
    };
    job(1).rust(rank).succeeds();
}

#[test]
fn topologies_know_their_neighbors() {
    let rank = || {
        in_world(|world| {
            let rank = world.rank();
            let grid = world.create_cartesian(&[2, 2], &[true, false])?;
            assert_eq!(grid.is_some(), rank < 4);
            if let Some(grid) = grid {
                let along_row = if rank % 2 == 0 {
                    [PROC_NULL, rank + 1]
                } else {
                    [rank - 1, PROC_NULL]
                };
                assert_eq!(
                    grid.duplicate()?.neighbors()?.sources,
                    [[rank ^ 2; 2], along_row].concat()
                );
                let column = grid.cartesian_slice(&[true, false])?;
                assert_eq!(world_ranks(&column, world)?, [rank % 2, rank % 2 + 2]);
                assert_eq!(column.cartesian()?.periodic(), [true]);
            }

            let star = world
                .create_graph(&[4, 5, 6, 7, 8], &[1, 2, 3, 4, 0, 0, 0, 0])?
                .unwrap();
            assert_eq!(
                star.neighbors()?.destinations,
                if rank == 0 { vec![1, 2, 3, 4] } else { vec![0] }
            );

            // Each process gives an edge of the ring that does not touch it.
            let edge = Edge {
                source: (rank + 1) % 5,
                destination: (rank + 2) % 5,
                weight: rank,
            };
            let ring = world.create_distributed_graph(&[edge], true)?;
            let expected = Neighbors {
                sources: vec![(rank + 4) % 5],
                destinations: vec![(rank + 1) % 5],
            };
            assert_eq!(ring.neighbors()?, expected);
            assert_eq!(ring.distributed_graph()?.destinations[0].1, (rank + 4) % 5);

            assert_eq!(class_of(world.neighbors()), ErrorClass::Topology);
            assert_eq!(
                class_of(world.create_cartesian(&[3, 2], &[false; 2])),
                ErrorClass::Arg
            );
            Ok(())
        })
    };
    job(5).rust(rank).succeeds();
}
