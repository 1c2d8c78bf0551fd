//! `mica run` with a job for other hosts, which it delegates to the launcher that is there.

use rustix::process::{Pid, Signal, kill_process};

use crate::launchers::exchange;
use crate::one_host::{assert_all_end_within, assert_hang_report_shows};
use crate::support::{Cluster, Namespace, Run, c_source, job, mica, need_program};

#[test]
fn a_job_for_other_hosts_is_delegated_with_its_settings() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let report = r#"echo "$OMPI_COMM_WORLD_RANK is $OMPI_COMM_WORLD_LOCAL_RANK of \
$OMPI_COMM_WORLD_LOCAL_SIZE with $A in $PWD"; exec "$@""#;
    let run = cluster.mica_run(2).args(["-x", "A=it's $A", "-n", "1"]);
    let run = run.rust(exchange).args([":", "-n", "2", "--wdir", "/usr"]);
    let run = run.args(["sh", "-c", report, "sh"]).rust(exchange);
    let outcome = run.succeeds();
    outcome.prints("1 is 1 of 2 with it's $A in /usr");
    outcome.prints("2 is 0 of 1 with it's $A in /usr");
    outcome.prints("pmi1: rank 2 of 3, program 1, node 1 of 2");
}

#[test]
fn with_no_launcher_for_other_hosts_nothing_runs() {
    let Some(echo) = need_program("echo", "coreutils") else {
        return;
    };
    let cases = [
        (mica().args(["run", "-H", "localhost,b"]), "mpiexec.hydra"),
        (job(2).env("SLURM_JOB_ID", "1"), "`srun` is not on the PATH"),
        (
            job(2).env("PBS_NODEFILE", "f").file("f", "a\nb\n"),
            "prterun",
        ),
    ];
    for (run, advice) in cases {
        let outcome = run.env("PATH", "/missing").arg(&echo).fails();
        assert_eq!(outcome.complains(advice).stdout, "");
    }
}

#[test]
fn the_time_limit_ends_the_job_with_a_report() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let run = cluster.mica_run(1).args(["--timeout", "5"]);
    let outcome = run.args(["sh", "-c", "trap '' TERM; sleep 1000"]).run();
    assert_eq!(outcome.status.code(), Some(241), "{outcome}");
    outcome.complains("rank 1 on node1 is not waiting in Mica");
    outcome.complains("time limit of 5 s");
}

#[test]
fn sigusr1_reports_and_other_signals_end_the_job() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let facts = [
        "rank 0 on node0 waits in MPI_Recv\n      is receiving from rank 1 with tag 7",
        "rank 2 on node0 is not waiting in Mica",
        "rank 3 on node1 waits in MPI_Barrier\n",
        "mica: rank 5 on node1 waits in MPI_Finalize\n",
    ];
    for signal in [Signal::TERM, Signal::KILL] {
        let (running, ranks) = assert_hang_report_shows(cluster.mica_run(3), &facts);
        kill_process(running.pid(), signal).unwrap();
        assert_all_end_within(20, &ranks);
    }
}

#[test]
fn a_failure_is_named_and_ends_the_job() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let aborted = cluster.mica_run(1).c("cluster").arg("abort").fails();
    aborted
        .complains("code 5")
        .complains("rank 1 on node1 ends job");
    // Hydra itself lets the other rank run on.
    let script = "[ $PMI_RANK = 0 ] && exec sleep 1000; kill -SEGV $$";
    let crashed = cluster.mica_run(1).args(["sh", "-c", script]).fails();
    crashed.complains("rank 1 (sh) was killed by signal 11");
}

#[test]
fn a_rank_that_fails_in_any_way_leaves_none_waiting() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let early_exit = c_source("#include <mpi.h>\nint main() { return MPI_Init(0, 0); }");
    let cases = [
        (
            "MICA_MCA_btl=nonesuch exec \"$0\" 2>/dev/null".into(),
            "nonesuch",
        ),
        ("exit 0".into(), "without calling MPI_Init"),
        ("kill -TERM 0; sleep 1000".into(), "was killed by signal 15"),
        (
            format!("exec {}", early_exit.display()),
            "without calling MPI_Finalize",
        ),
    ];
    for (script, cause) in cases {
        let script = format!("[ $PMI_RANK = 0 ] && exec \"$0\"; {script}");
        let run = cluster.mica_run(1).args(["sh", "-c", &script]).c("cluster");
        run.fails()
            .complains(cause)
            .complains("rank 1 on node1 ends job");
    }
    let half_there = cluster.mica_run(1).args(["-n", "1"]).c("cluster");
    let outcome = half_there.args([":", "-n", "1", "./absent"]).fails();
    outcome.complains("absent");
    let first_absent = cluster
        .mica_run(1)
        .args(["-n", "1", "true", ":", "-n", "1"]);
    let outcome = first_absent.c("cluster").fails();
    outcome.complains("rank 0 exited without calling MPI_Init");
}

#[test]
fn what_a_rank_leaves_behind_ends_with_it() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let script = r#"sleep 1000 >/dev/null 2>&1 & echo $!; exec "$0" >/dev/null"#;
    let run = cluster.mica_run(1).args(["sh", "-c", script]).c("cluster");
    let helpers = run.succeeds().stdout;
    let pids = helpers
        .lines()
        .filter_map(|it| Pid::from_raw(it.parse().ok()?));
    let pids = Vec::from_iter(pids);
    assert_eq!(pids.len(), 2);
    assert_all_end_within(2, &pids);
}

#[test]
fn a_reader_that_never_reads_does_not_defeat_the_time_limit() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let unread = [
        "sh",
        "-c",
        r#"mkfifo unread; exec "$@" 3<>unread 2>unread"#,
        "sh",
    ];
    let run = cluster
        .mica_run(1)
        .args(["--timeout", "1", "sh", "-c", "exec yes >&2"]);
    assert_eq!(run.under(unread).run().status.code(), Some(241));
}

#[test]
fn a_namesake_in_another_domain_is_another_host() {
    let Some(network) = Namespace::new() else {
        return;
    };
    let script = r#"hostname twin; PATH=/missing exec "$0" run --host twin.invalid /bin/true"#;
    let run = Run::new("unshare").args(["--uts", "sh", "-c", script, crate::support::MICA]);
    run.within(&network).fails().complains("needs a launcher");
}

#[test]
fn a_job_that_a_rank_runs_may_fail_alone() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let script = r#""$0" run --host a,b false 2>&1 | grep 'ends job' >&2; sleep 4"#;
    let run = cluster.mica_run(1).args([
        "env",
        "HYDRA_LAUNCHER=fork",
        "sh",
        "-c",
        script,
        crate::support::MICA,
    ]);
    run.succeeds().complains("ends job");
}
