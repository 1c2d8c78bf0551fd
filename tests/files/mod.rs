//! MPI-IO. `model` checks seeded accesses from Rust; the rest runs parts of `programs/files.c`,
//! as `c_interface` does with its representations and mistakes.

mod model;

use std::fs;

use rustix::process::{Signal, kill_process_group};

use crate::support::{Cluster, Namespace, Run, c_program, job, need_program};

fn part(run: Run, name: &str) -> Run {
    run.c("files").arg(name)
}

#[test]
fn every_form_of_access_from_c() {
    for (ranks, btl) in [(1, "sm"), (3, "sm"), (2, "tcp")] {
        part(job(ranks).mca("btl", btl), "forms").succeeds();
    }
}

#[test]
fn offsets_past_4_gib_and_deep_datatypes() {
    part(job(2), "extremes").succeeds();
}

#[test]
fn a_fatal_error_names_the_file() {
    let outcome = part(job(2), "fatal").fails();
    outcome.complains("MPI_File_open: cannot open absent/data");
}

#[test]
fn hints_and_parameters_decide_who_writes_how_much() {
    for btl in ["sm", "tcp"] {
        let run = job(3).mca("btl", btl).mca("mpi_file_buffer_size", "64k");
        let run = run.mca("mpi_file_aggregators_per_host", "2");
        part(run, "hints").arg(btl).succeeds();
    }
}

#[test]
fn parameters_bound_sieving_packing_and_aggregation() {
    let run = |distance| {
        let run = job(2).mca("mpi_file_buffer_size", "64k");
        let run = run
            .mca("mpi_file_sieve_size", "8k")
            .mca("mpi_file_pack_size", "1000");
        part(run.mca("mpi_file_piece_distance", distance), "tuning").succeeds()
    };
    run("1k").prints("aggregated 65536, sieved 8160, packed 1000");
    run("16").prints("aggregated 32, sieved 32, packed 1000");
    let refused = part(job(2).mca("mpi_file_pack_size", "0"), "tuning").fails();
    refused.complains("bad value \"0\" for mpi_file_pack_size");
}

#[test]
fn a_later_collective_write_replaces_an_earlier_one() {
    part(job(4), "order").succeeds();
}

#[test]
fn short_writes_are_continued_and_failures_reach_the_ranks_concerned() {
    part(job(3), "faults").succeeds();
}

#[test]
fn accesses_go_on_while_ranks_compute() {
    for btl in ["sm", "tcp"] {
        part(job(2).mca("btl", btl), "background").succeeds();
    }
}

#[test]
fn atomic_accesses_do_not_mix() {
    part(job(3), "atomic").succeeds();
}

#[test]
fn pointers_and_locks_work_across_hosts() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    for name in ["forms", "atomic", "background"] {
        part(cluster.job(2), name).succeeds();
    }
}

#[test]
fn a_full_disk_is_an_error() {
    if Namespace::new()
        .and(need_program("mount", "mount"))
        .is_none()
    {
        return;
    }
    let script = r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up
        mkdir small; mount -t tmpfs -o size=256k none small; cd small; exec "$@""#;
    let wrapper = ["unshare", "-rmn", "sh", "-ec", script, "-"];
    part(job(3), "full").under(wrapper).succeeds();
}

#[test]
fn a_killed_job_leaves_only_its_file() {
    let run = job(2).arg(c_program("files")).arg("hang");
    let home = run.home();
    let mut running = run.spawn();
    running.wait_for("ready");
    kill_process_group(running.pid(), Signal::KILL).unwrap();
    let _outcome = running.wait();
    let names = fs::read_dir(home.join("output")).unwrap();
    let names = Vec::from_iter(names.map(|entry| entry.unwrap().file_name()));
    assert_eq!(names, ["data"]);
}
