//! Allreduce through the stage, the memory that the ranks of one host share for it.

use super::{in_world, reductions};
use crate::support::job;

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
            println!("staged: {}", maps.contains("mica-host"));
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
            assert_eq!(maps.matches("mica-host").count(), 2);
            Ok(())
        });
    };
    job(2).rust(check).succeeds();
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
                    assert!(maps.contains("mica-host"));
                    reductions::check_all_reduce(world, 4096 + round)?;
                }
            }
            Ok(())
        });
    };
    job(5).mca("mpi_crowded", "yes").rust(check).succeeds();
}
