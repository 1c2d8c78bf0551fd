//! Collectives, at rank counts and sizes that reach every algorithm.

mod common;
mod mistakes;
mod moves;
mod nonblocking;
mod partners;
mod reductions;
mod selection;
mod sm;

use mica::{ErrorClass, Op};

pub use self::common::in_world;
use self::common::{by_messages, from_the_start, on_one_host};
use crate::support::{Cluster, job};

/// Checks everything with each of the counts in `COUNTS`.
pub fn check_all() {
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

#[test]
fn one_and_two_ranks() {
    for ranks in [1, 2] {
        by_messages(ranks, "no", "0 1 33 1500 66000")
            .rust(check_all)
            .succeeds();
    }
}

#[test]
fn a_few_ranks_with_cores_of_their_own() {
    by_messages(3, "no", "1 1500 20000")
        .rust(check_all)
        .succeeds();
    by_messages(6, "no", "0 2 700 9000")
        .rust(check_all)
        .succeeds();
}

#[test]
fn a_few_oversubscribed_ranks_over_tcp() {
    on_one_host(5, "yes", "0 3 2000 21000")
        .mca("btl", "tcp")
        .rust(check_all)
        .succeeds();
}

#[test]
fn many_ranks() {
    by_messages(19, "no", "2 1100").rust(check_all).succeeds();
    by_messages(34, "yes", "1").rust(check_all).succeeds();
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
        let mut without_sm = cluster.job(2).env("MICA_MCA_coll", "han");
        for collective in ["reduce", "allreduce"] {
            without_sm =
                without_sm.env(&format!("MICA_MCA_coll_han_{collective}_piece_size"), "16k");
        }
        without_sm.rust(check).succeeds();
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
    for coll in ["tuned", "sm"] {
        let run = job(4).mca("mpi_oversubscribed", "no").mca("coll", coll);
        run.rust(check).succeeds();
    }
}

#[test]
fn a_sum_has_the_same_bits_whichever_algorithm_runs() {
    let print_sum = || in_world(reductions::print_inexact_sum);
    for ranks in [7, 18] {
        let ways = [
            ("no", "tuned"),
            ("yes", "tuned"),
            ("no", "sm"),
            ("yes", "sm"),
        ];
        let sums = ways.map(|(oversubscribed, coll)| {
            let run = from_the_start(job(ranks).mca("mpi_oversubscribed", oversubscribed));
            let outcome = run.mca("coll", coll).rust(print_sum).succeeds();
            let lines = outcome.stdout.lines();
            Vec::from_iter(lines.filter_map(|line| Some(line.split_once("sums: ")?.1.to_owned())))
        });
        assert_eq!(sums.concat(), vec![sums[0][0].clone(); ranks * ways.len()]);
    }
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
