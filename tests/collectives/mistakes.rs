//! Collectives that are called wrongly.

use mica::{ErrorClass, Op, Result};

use super::{in_world, reductions};
use crate::support::job;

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
            let differing =
                world.all_reduce_in_place(&mut vec![0; 1 + world.rank() as usize], &Op::SUM);
            match world.rank() {
                0 => refused(differing, ErrorClass::Truncate, "8 bytes"),
                _ => refused(differing, ErrorClass::Other, "disagree"),
            }
            reductions::check(world, 1)
        })
    };
    for run in [
        job(2).mca("coll", "tuned"),
        super::common::from_the_start(job(2)),
    ] {
        run.rust(check).succeeds();
    }
}
