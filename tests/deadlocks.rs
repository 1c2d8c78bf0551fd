//! Programs that must end with the right answer under default settings.

use crate::support::{Run, job};

#[track_caller]
fn over_sm_and_tcp(ranks: usize, program: impl Fn(Run) -> Run) {
    for btl in ["sm", "tcp"] {
        program(job(ranks).mca("btl", btl)).succeeds().prints("ok");
    }
}

#[test]
fn readers_get_past_the_writers_that_wait_for_them() {
    for all in ["0", "1"] {
        over_sm_and_tcp(3, |job| job.c("deadlocks").args(["readers_meet", all]));
        over_sm_and_tcp(4, |job| {
            job.c("deadlocks").args(["readers_and_writers", all])
        });
    }
}

#[test]
fn every_kind_of_epoch_ends_with_the_eager_budget_used_up() {
    for seed in ["1", "2", "3"] {
        over_sm_and_tcp(8, |job| {
            job.mca("mtl_soft_unexpected_budget", "64KiB")
                .c("deadlocks")
                .args(["epochs", seed])
        });
    }
}

#[test]
fn one_sender_may_use_the_budget_that_the_others_leave() {
    for ranks in [2, 32] {
        over_sm_and_tcp(ranks, |job| {
            job.c("deadlocks").args(["send_first", "28000"])
        });
    }
}

#[test]
fn a_job_that_the_budget_stops_says_so() {
    let run = job(2).c("deadlocks").args(["send_first", "40000"]).spawn();
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(100);
    while !run.stderr().contains("mtl_soft_unexpected_budget") {
        assert!(std::time::Instant::now() < deadline, "{}", run.stderr());
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

#[test]
fn a_rank_that_makes_no_call_still_lets_sends_be_cancelled_and_buffered() {
    over_sm_and_tcp(2, |job| job.c("deadlocks").arg("receiver_away"));
}

#[test]
fn a_failed_request_ends_the_wait_for_all() {
    over_sm_and_tcp(2, |job| job.c("deadlocks").args(["wait_all", "1"]));
    job(2)
        .c("deadlocks")
        .args(["wait_all", "0"])
        .fails()
        .complains("MPI_ERR_TRUNCATE");
}

#[test]
fn a_target_rebuilds_a_type_that_is_nested_deeply() {
    over_sm_and_tcp(2, |job| job.c("deadlocks").args(["deep_put", "30000"]));
}

#[test]
fn a_context_is_not_used_again_while_a_receive_is_pending_in_it() {
    job(1)
        .c("deadlocks")
        .arg("freed_receive")
        .succeeds()
        .prints("ok");
}

#[test]
fn one_buffer_passed_twice_acts_as_in_place() {
    over_sm_and_tcp(3, |job| job.c("aliases"));
    job(9).c("aliases").succeeds().prints("ok");
}

#[test]
fn a_query_returns_only_the_hints_in_force() {
    over_sm_and_tcp(2, |job| job.c("hints"));
}
