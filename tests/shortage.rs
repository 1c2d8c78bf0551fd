//! A program that runs out of descriptors for a moment.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::job;

fn dial_a_rank_that_has_no_descriptors() {
    let universe = mica::initialize().unwrap();
    let world = universe.world();
    let other = world.process_at_rank(1 - world.rank());
    if world.rank() == 1 {
        std::thread::sleep(Duration::from_millis(200));
        return other.send(&7u8).unwrap();
    }
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(128),
            maximum: Some(128),
        },
    )
    .unwrap();
    let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(700) {
        universe.engine().progress();
    }
    drop(hoard);
    assert_eq!(other.receive::<u8>().unwrap().0, 7);
}

#[test]
fn a_peer_that_dials_meanwhile_is_heard_afterwards() {
    for btl in ["sm", "tcp"] {
        job(2)
            .mca("btl", btl)
            .rust(dial_a_rank_that_has_no_descriptors)
            .succeeds();
    }
}
