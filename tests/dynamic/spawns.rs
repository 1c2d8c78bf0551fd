//! Spawned jobs: their arguments, places and reports.

use std::thread;
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use super::{part, with_mica_on_path};
use crate::c_interface::{ABIS, built_for};
use crate::support::{
    Cluster, MICA, Namespace, Run, c_program, hydra, job, need_program, repository,
};

#[test]
fn a_communicator_with_a_spawned_job_works_in_everything() {
    let Some(host) = Namespace::new() else { return };
    for (abi, btl) in ABIS.into_iter().zip(["sm", "tcp", "sm,tcp"]) {
        let run = job(2).mca("btl", btl).arg(built_for(abi, "dynamic.c", &[]));
        let outcome = run.arg("tour").within(&host).succeeds();
        (outcome.prints("parent 1 of 2 is among 5")).prints("child 2 of 3 is among 5");
    }
}

#[test]
fn a_process_spawns_without_a_launcher_or_under_another() {
    let Some(host) = Namespace::new() else { return };
    let alone = part(&host, 0, &["tour"]).succeeds();
    alone.prints("child 2 of 3 is among 4");
    let Some(hydra) = hydra() else { return };
    let run = Run::new(hydra).args(["-n", "2"]).arg(c_program("dynamic"));
    let outcome = with_mica_on_path(run).arg("tour").within(&host).succeeds();
    outcome.prints("child 2 of 3 is among 5");
}

#[test]
fn jobs_that_have_never_met_are_introduced_by_their_parents() {
    let Some(host) = Namespace::new() else { return };
    part(&host, 2, &["cousins"]).succeeds();
}

#[test]
fn each_program_gets_its_own_arguments_and_hints() {
    let Some(host) = Namespace::new() else { return };
    (part(&host, 1, &["programs"]).succeeds())
        .prints("0 of 3 runs 0 in /home with a=b: [:] [] [-n] [a b;$c]\n")
        .prints("2 of 3 runs 1 in /usr with nothing:\n");
}

#[test]
fn mistakes_fail_at_every_rank_with_their_cause() {
    let Some(host) = Namespace::new() else { return };
    part(&host, 2, &["mistakes"]).succeeds();
}

#[test]
fn the_hang_report_has_the_jobs_that_were_spawned() {
    let Some(host) = Namespace::new() else { return };
    let run = job(2).c("dynamic").args(["stuck", "twice"]);
    let run = run.under(["sh", "-c", r#"exec "$@" 2>&1"#, "-"]);
    let mut running = run.within(&host).spawn();
    running.wait_for("all are stuck");
    thread::sleep(Duration::from_secs(2));
    kill_process(running.pid(), Signal::USR1).unwrap();
    running.wait_for("with tag 12");
    kill_process(running.pid(), Signal::TERM).unwrap();
    let outcome = running.wait();
    (outcome.prints("is receiving from rank 0 of another job with tag 10"))
        .prints("\n  a job that rank 0 has spawned:\n")
        .prints("with tag 11")
        .prints("\n    a job that rank 1 has spawned:\n");
    assert_eq!(outcome.stdout.matches("what each rank").count(), 1);
}

#[test]
fn each_job_has_its_table_of_traffic() {
    let Some(host) = Namespace::new() else { return };
    let run = job(2).arg("--report").c("dynamic").arg("parting");
    (run.within(&host).succeeds())
        .complains("mica: messages sent")
        .complains("mica: in a spawned job, messages sent")
        .complains("     0  other  sm");
}

#[test]
fn children_take_free_slots_or_the_hosts_that_they_are_given() {
    let Some(cluster) = Cluster::new(3) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let run = |words: &[&str]| {
        let run = cluster
            .mica_run(2)
            .args(["-n", "3", "--wdir"])
            .arg(folder.path());
        run.c("dynamic").args(words).succeeds()
    };
    (run(&["hosts", "3"]).prints("child 0 runs on node1")).prints("child 2 runs on node2");
    run(&["hosts", "2", "10.77.0.3"]).prints("child 1 runs on node2");
}

#[test]
fn only_the_host_of_mica_run_has_to_log_in() {
    let Some(switch) = Namespace::new() else {
        return;
    };
    let (hosts, folder) = (switch.hosts(3), TempDir::new().unwrap());
    let ssh = folder.path().join("ssh");
    let script = r#"#!/bin/sh
        while [ "${1#-}" != "$1" ]; do shift; done
        [ /proc/self/ns/net -ef /proc/$SWITCH/ns/net ] || { echo permission denied >&2; exit 255; }
        pid=$(printenv "PID_OF_$1") || { echo no such host >&2; exit 255; }
        shift; exec nsenter --target $pid --net --uts sh -c "$*""#;
    // Written by a child: a file that this process has open may be "busy" when it is to run.
    (Run::new("install")
        .arg("/dev/stdin")
        .arg(&ssh)
        .stdin(script))
    .succeeds();
    let run = |generations: &[&str]| {
        let mut run = job(1)
            .args(["--host", "far0", "--mca", "plm_rsh_agent"])
            .arg(&ssh);
        for (index, host) in hosts.iter().enumerate() {
            run = run.env(&format!("PID_OF_far{index}"), host.pid().to_string());
        }
        let run = run.env("SWITCH", switch.pid().to_string()).within(&switch);
        run.c("dynamic").arg("lineage").args(generations)
    };
    // The third job has only its parent's host, and so no remote shell of its own.
    let outcome = run(&["far1", "localhost", "far2"]).succeeds();
    outcome.prints("node1 has a child").prints("node2 has none");
    (run(&["unknown"]).fails())
        .complains("cannot start the agent on unknown from the host of `mica run`")
        .complains("no such host");
}

#[test]
fn many_spawns_leave_memory_and_descriptors_flat() {
    let Some(host) = Namespace::new() else { return };
    part(&host, 2, &["many", "100"]).limit(600).succeeds();
}

#[test]
fn children_are_not_pinned_with_their_parent() {
    let Some(host) = Namespace::new() else { return };
    let all = rustix::thread::sched_getaffinity(None).unwrap().count();
    let run = job(1).args(["--bind-to", "hwthread"]).c("dynamic");
    let outcome = run.arg("processors").within(&host).succeeds();
    outcome.prints(&format!("the child has {all} processors"));
}

#[test]
fn fortran_passes_lists_of_strings() {
    let Some((host, _)) = Namespace::new().zip(need_program("gfortran", "gfortran")) else {
        return;
    };
    let script = r#""$0" fort "$1"/{check,spawn}.f90 -o program; "$0" run -n 2 ./program"#;
    for abi in ["mpich", "openmpi"] {
        let run = Run::new("bash").args(["-ec", script, MICA]).limit(300);
        let run = run.arg(repository().join("tests/programs/fortran"));
        let outcome = run.env("MICA_MPI_ABI", abi).within(&host).succeeds();
        outcome.prints("right");
    }
}
