//! Messages between ranks: every byte, MPI's order, and the rules at the edges.

use std::fs;

use crate::support::{job, skip_unpackaged};

fn exchange(btl: &str, seed: u32) {
    for (ranks, largest) in [(2, "4194304"), (5, "262144")] {
        let run = job(ranks).mca("btl", btl).c("exchange");
        let run = run.args(["--seed", &seed.to_string(), "--max", largest]);
        run.succeeds()
            .prints(&format!("exchange ok: {ranks} ranks on Mica"));
    }
}

#[test]
fn random_traffic_over_sm() {
    exchange("sm", 1);
}

#[test]
fn random_traffic_over_tcp() {
    exchange("tcp", 2);
}

#[test]
fn random_traffic_with_sm_and_tcp_selected() {
    exchange("sm,tcp", 3);
}

#[test]
fn random_traffic_of_a_rank_with_itself() {
    job(1)
        .mca("btl", "self")
        .c("exchange")
        .succeeds()
        .prints("exchange ok");
}

fn over_sm_and_tcp(case: &str) {
    for btl in ["sm", "tcp"] {
        job(2)
            .mca("btl", btl)
            .c("messages")
            .arg(case)
            .succeeds()
            .prints("ok");
    }
}

#[test]
fn a_message_past_4_gib_arrives_whole() {
    let memory = fs::read_to_string("/proc/meminfo").unwrap();
    let mut words = memory
        .split_whitespace()
        .skip_while(|word| *word != "MemAvailable:");
    if words.nth(1).unwrap().parse::<u64>().unwrap() < 10 << 20 {
        return skip_unpackaged("it needs 10 GiB of free memory");
    }
    over_sm_and_tcp("huge");
}

#[test]
fn a_message_longer_than_its_buffer_is_an_error_and_writes_nothing_past_it() {
    over_sm_and_tcp("truncate");
}

#[test]
fn a_cancelled_receive_takes_no_message() {
    over_sm_and_tcp("cancel");
}

#[test]
fn a_probe_describes_a_message_and_leaves_it() {
    over_sm_and_tcp("probe");
}

#[test]
fn a_synchronous_send_waits_for_its_receive() {
    over_sm_and_tcp("synchronous");
}
