//! What Mica promises about delivery, memory and idleness. `programs/progress.c` measures it.

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::{Outcome, Run, job};

const BTLS: [&str; 2] = ["sm", "tcp"];

fn measure(ranks: usize, btl: &str, case: &[&str]) -> Run {
    job(ranks).mca("btl", btl).c("progress").args(case)
}

#[track_caller]
fn figure(outcome: &Outcome, name: &str) -> f64 {
    let mut lines = outcome.prints(name).stdout.lines();
    let value = lines.find_map(|line| line.strip_prefix(name));
    value.unwrap().trim().parse().unwrap()
}

/// The margins suit a busy machine; `bench/delivery` holds an idle one to 1 ms.
#[test]
fn a_send_arrives_while_its_sender_computes() {
    for btl in BTLS {
        let bursts = measure(2, btl, &["delivery", "25", "0.03"])
            .alone()
            .succeeds();
        assert!(figure(&bursts, "median_ms") < 10.0, "{bursts}");
        let one = measure(2, btl, &["delivery", "1", "1"]).succeeds();
        assert!(figure(&one, "worst_ms") < 500.0, "{one}");
    }
}

#[test]
fn a_million_sends_to_a_rank_that_is_not_receiving_take_under_64_mib() {
    for btl in BTLS {
        let outcome = measure(2, btl, &["flood"]).limit(300).succeeds();
        assert!(figure(&outcome, "receiver_extra_mib") < 64.0, "{outcome}");
        assert!(figure(&outcome, "sender_extra_mib") < 64.0, "{outcome}");
    }
}

/// Quadratic time would make each of 200,000 messages 100 times as dear as each of 2,000.
#[test]
fn sends_received_last_first_take_linear_time() {
    for btl in BTLS {
        let outcome = measure(2, btl, &["reverse"]).limit(300).succeeds();
        let growth = figure(&outcome, "many_us") / figure(&outcome, "few_us");
        assert!(growth < 15.0, "{outcome}");
    }
}

#[test]
fn a_waiting_rank_uses_under_2_percent_of_a_core() {
    for btl in BTLS {
        let outcome = measure(4, btl, &["idle"]).succeeds();
        assert!(figure(&outcome, "core_percent") < 2.0, "{outcome}");
    }
}

/// A rank that spun away its time slice would spend 3 ms or more on each hop.
#[test]
fn eight_ranks_on_one_core_keep_moving() {
    let allowed = sched_getaffinity(None).unwrap();
    let core = (0..CpuSet::MAX_CPU)
        .find(|&core| allowed.is_set(core))
        .unwrap();
    for btl in BTLS {
        let run = measure(8, btl, &["crowd"]).under(["taskset", "-c", &core.to_string()]);
        let outcome = run.succeeds();
        assert!(figure(&outcome, "hop_cpu_us") < 1000.0, "{outcome}");
    }
}
