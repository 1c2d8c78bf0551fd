//! What a job sees when one that it has met finalizes, fails or is killed.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use super::part;
use crate::support::{Namespace, Run, c_source, job};

#[test]
fn a_child_that_fails_ends_its_parents_with_its_status() {
    let Some(host) = Namespace::new() else { return };
    for (ranks, how, status, cause) in [
        (2, "abort", 42, "MPI_Abort was called with code 42"),
        (2, "kill", 137, "was killed by signal 9"),
        (0, "abort", 42, "MPI_Abort was called with code 42"),
    ] {
        let outcome = part(&host, ranks, &["failure", how]).fails();
        assert_eq!(
            outcome.complains(cause).status.code(),
            Some(status),
            "{outcome}"
        );
    }
}

#[test]
fn children_end_with_their_parents() {
    let Some(host) = Namespace::new() else { return };
    for (ranks, name, signal) in [
        (2, "failure", Signal::TERM),
        (2, "failure", Signal::KILL),
        (0, "failure", Signal::KILL),
        (0, "forked", Signal::KILL),
    ] {
        let mut running = part(&host, ranks, &[name, "none"]).spawn();
        let output = running.wait_for(" waits");
        let child = Path::new("/proc").join(output.split(' ').nth(1).unwrap());
        kill_process(running.pid(), signal).unwrap();
        let started = Instant::now();
        // A zombie has no program.
        while child.join("exe").exists() {
            assert!(started.elapsed() < Duration::from_secs(60), "{signal:?}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn a_child_that_has_disconnected_is_waited_for_and_gives_its_status() {
    let Some(host) = Namespace::new() else { return };
    for (ranks, status) in [(2, 0), (1, 7), (0, 7)] {
        let outcome = part(&host, ranks, &["late", &status.to_string()]).run();
        let outcome = outcome.prints("the child has finished");
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
    }
}

#[test]
fn what_a_job_has_sent_arrives_though_it_leaves_at_once() {
    let Some(host) = Namespace::new() else { return };
    for btl in ["sm", "tcp"] {
        let run = part(&host, 2, &["parting"]).env("MICA_MCA_btl", btl);
        run.succeeds();
    }
}

#[test]
fn waiting_for_any_rank_of_a_job_that_has_ended_fails() {
    let Some(host) = Namespace::new() else { return };
    for btl in ["sm", "tcp"] {
        let run = part(&host, 2, &["deserted"]).env("MICA_MCA_btl", btl);
        run.succeeds();
    }
}

#[test]
fn a_collective_with_a_job_that_has_ended_fails_at_every_rank() {
    let Some(host) = Namespace::new() else { return };
    for btl in ["sm", "tcp"] {
        let run = part(&host, 3, &["bereft"]).env("MICA_MCA_btl", btl);
        run.succeeds();
    }
}

#[test]
fn a_server_gets_errors_for_a_client_that_has_ended_and_no_others() {
    let Some(host) = Namespace::new() else { return };
    for (btl, fate) in [
        ("sm", "killed"),
        ("tcp", "killed"),
        ("sm", "finalized"),
        ("tcp", "finalized"),
    ] {
        let run = |ranks| part(&host, ranks, &["widowed", fate]).env("MICA_MCA_btl", btl);
        let mut server = run(4).limit(120).spawn();
        let output = server.wait_for("is open");
        let client = run(2).arg(output.lines().next().unwrap()).limit(120).run();
        let server = server.wait();
        assert!(server.status.success(), "{btl}, {fate}: {server}{client}");
        assert_eq!(client.status.success(), fate == "finalized", "{client}");
        server.prints("server 3 goes on");
    }
}

/// Runs a server, which must succeed, and a client that gets its port. Says whether that succeeded.
fn serve(run: impl Fn() -> Run) -> bool {
    let mut server = run().spawn();
    let output = server.wait_for("is open");
    let client = run().arg(output.lines().next().unwrap()).run();
    let server = server.wait();
    assert!(server.status.success(), "{server}{client}");
    client.status.success()
}

#[test]
fn a_job_that_dies_while_a_rank_finalizes_has_died() {
    let Some(host) = Namespace::new() else { return };
    for btl in ["sm", "tcp"] {
        assert!(!serve(
            || part(&host, 2, &["halfway", "-"]).env("MICA_MCA_btl", btl)
        ));
    }
}

#[test]
fn a_job_that_has_finalized_has_not_failed() {
    let Some(host) = Namespace::new() else { return };
    for btl in ["sm", "tcp"] {
        for run in [tolerant(&host, &["retired"]), part(&host, 2, &["retired"])] {
            run.env("MICA_MCA_btl", btl).succeeds();
        }
    }
}

#[test]
fn the_time_limit_is_the_only_cause_that_is_given() {
    let Some(host) = Namespace::new() else { return };
    let run = job(1).args(["--timeout", "4"]).c("dynamic").arg("stuck");
    let outcome = run.within(&host).fails();
    outcome.complains("at its time limit");
    assert!(!outcome.stderr.contains("ended by signal"), "{outcome}");
}

#[test]
fn a_job_that_has_used_up_its_credit_can_finalize() {
    let Some(host) = Namespace::new() else { return };
    let run = part(&host, 1, &["flooded"]);
    (run.env("MICA_MCA_mtl_soft_unexpected_budget", "64KiB")).succeeds();
}

/// With one thread, the parent cannot send to itself while it waits.
const LEFT_ALONE: &str = r#"
#include "check.h"
int main(int argc, char **argv) {
    MPI_Comm parent, inter, merged;
    start(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    inter = parent;
    if (parent == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(inter, parent != MPI_COMM_NULL, &merged);
    if (parent != MPI_COMM_NULL) return MPI_Finalize();
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    EXPECT(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE));
    static char sent[1 << 20], received[1 << 20];
    for (int length = 1; length <= 1 << 20; length *= 32) {
        MPI_Request request;
        MPI_Isend(sent, length, MPI_BYTE, 0, 1, merged, &request);
        MPI_Probe(MPI_ANY_SOURCE, 1, merged, MPI_STATUS_IGNORE);
        MPI_Recv(received, length, MPI_BYTE, MPI_ANY_SOURCE, 1, merged, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    puts("its own messages have come");
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, merged, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}"#;

#[test]
fn waiting_for_any_rank_fails_once_all_others_have_finalized() {
    let Some(host) = Namespace::new() else { return };
    let run = job(1).arg(c_source(LEFT_ALONE)).within(&host);
    (run.fails().prints("its own messages have come")).complains("every other rank has ended");
}

/// Like [`part`], on two ranks that tolerate failures.
fn tolerant(host: &Namespace, words: &[&str]) -> Run {
    let run = job(2).args(["--with-ft", "ulfm"]).c("dynamic");
    run.args(words).within(host)
}

#[test]
fn a_death_or_a_revocation_ends_the_wait_for_another_job() {
    let Some(host) = Namespace::new() else { return };
    for call in ["accept", "connect", "spawn"] {
        let death = tolerant(&host, &["interrupted", call, "death"]);
        death.succeeds().prints("rank 0 has returned");
        let revocation = part(&host, 2, &["interrupted", call, "revocation"]);
        revocation.succeeds().prints("rank 0 has returned");
    }
}

#[test]
fn only_the_death_of_a_child_is_tolerated() {
    let Some(host) = Namespace::new() else { return };
    (tolerant(&host, &["fate", "death"]).succeeds()).prints("parent 0 goes on");
    for (run, status) in [
        (tolerant(&host, &["fate", "7"]), 7),
        (tolerant(&host, &["fate", "0"]), 0),
        (part(&host, 2, &["fate", "0"]), 0),
        (tolerant(&host, &["late", "3"]), 3),
    ] {
        let outcome = run.run();
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        assert!(!outcome.stdout.contains("goes on"), "{outcome}");
    }
}
