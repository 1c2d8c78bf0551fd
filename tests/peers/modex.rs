//! How ranks get each other's addresses.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mica::{Communicator, SendMode};
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::files::{collect, post};
use super::launcher::{Request, meddle};
use crate::support::{Cluster, job};

fn swap(world: &Communicator, peer: i32) {
    let (other, mut rank) = (world.process_at_rank(peer), world.rank());
    other.send_receive_replace(&mut rank, other).unwrap();
    assert_eq!(rank, peer);
}

/// Three ranks. The launcher keeps rank 1 from sending to rank 2, and then rank 2 from answering,
/// each until that rank has talked with rank 0.
pub fn with_a_slow_launcher() {
    const LENGTHS: [usize; 4] = [1, 300_000, 2, 3];
    static HAS_JOINED: AtomicBool = AtomicBool::new(false);
    meddle(|rank, request| {
        if matches!(request, Request::Record(1 | 2)) && rank != 0 && HAS_JOINED.load(Relaxed) {
            collect(&format!("answer {rank}"));
        }
    });
    let universe = mica::initialize().unwrap();
    HAS_JOINED.store(true, Relaxed);
    let world = universe.world();
    let messages = LENGTHS.map(|length| vec![7u8; length]);
    let talk_then_let_the_launcher_answer = || {
        (0..20).for_each(|_| swap(&world, 0));
        post(&format!("answer {}", world.rank()), "");
    };
    match world.rank() {
        0 => [1, 2]
            .into_iter()
            .flat_map(|peer| [peer; 20])
            .for_each(|peer| swap(&world, peer)),
        1 => {
            let to = world.process_at_rank(2);
            mica::scope(|scope| {
                let first = to
                    .with_mode(SendMode::Synchronous)
                    .immediate_send(scope, &0u8)?;
                let rest = messages.iter().map(|it| to.immediate_send(scope, it));
                let rest = rest.collect::<mica::Result<Vec<_>>>()?;
                talk_then_let_the_launcher_answer();
                // This rank makes no call until all has arrived.
                collect("arrived");
                rest.into_iter()
                    .chain([first])
                    .try_for_each(|it| it.wait().map(drop))
            })
            .unwrap();
        }
        _ => {
            let from = world.process_at_rank(1);
            from.receive::<u8>().unwrap();
            talk_then_let_the_launcher_answer();
            for message in messages {
                assert!(from.receive_vec::<u8>().unwrap().0 == message);
            }
            post("arrived", "");
        }
    }
    universe.finalize().unwrap();
}

#[test]
fn sends_are_parked_in_order_and_other_traffic_goes_on_while_the_launcher_is_slow() {
    for btl in ["sm", "tcp"] {
        job(3).mca("btl", btl).rust(with_a_slow_launcher).succeeds();
    }
}

#[test]
fn a_first_send_that_has_returned_arrives_with_no_further_call() {
    let rank = || {
        meddle(|_, _| std::thread::sleep(std::time::Duration::from_millis(100)));
        let universe = mica::initialize().unwrap();
        let world = universe.world();
        if world.rank() == 1 {
            world.process_at_rank(2).send(&5u8).unwrap();
            collect("arrived");
        } else if world.rank() == 2 {
            assert_eq!(world.any_process().receive::<u8>().unwrap().0, 5);
            post("arrived", "");
        }
    };
    job(3).rust(rank).succeeds();
}

#[test]
fn with_av_shared_a_host_holds_one_copy_and_fetches_each_record_once() {
    let rank = || {
        meddle(|rank, request| println!("\n{} asks for {request:?}", rank / 64));
        let universe = mica::initialize().unwrap();
        let world = universe.world();
        let peers = if world.rank() < 64 { 64..66 } else { 0..64 };
        peers.for_each(|peer| swap(&world, peer));
        // The records are where a rank can only read, unless it is its host's first.
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let read_only = |line: &&str| line.contains("memfd:mica-av-") && line.contains("r--s");
        if let Some(line) = maps.lines().find(read_only).filter(|_| world.rank() < 64) {
            println!("\nreads inode {}", line.split_whitespace().nth(4).unwrap());
        }
    };
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let run = cluster.uneven_job(&[64, 2]).env("MICA_MCA_av", "shared");
    let run = run.env("MICA_MCA_mpi_modex_share_timeout", "100");
    let stdout = run.rust(rank).succeeds().stdout;
    let lines = |start| Vec::from_iter(stdout.lines().filter(|line| line.starts_with(start)));
    let mut requests = lines("0 asks for Record");
    requests.sort();
    assert_eq!(requests, ["0 asks for Record(64)", "0 asks for Record(65)"]);
    assert_eq!(lines("1 asks for Record").len(), 64);
    let copies = lines("reads inode");
    assert_eq!((copies.len(), BTreeSet::from_iter(copies).len()), (63, 1));
}

/// Rank 0 gets a signal while it fetches for ranks 1 and 2, which then talk all the same.
fn with_a_fetcher_that<const IS_KILLED: bool>() {
    meddle(|rank, request| {
        if rank == 0 && request == Request::Record(2) {
            post("fetcher", std::process::id().to_le_bytes());
            kill_process(
                getpid(),
                if IS_KILLED {
                    Signal::KILL
                } else {
                    Signal::STOP
                },
            )
            .unwrap();
        }
    });
    let universe = mica::initialize().unwrap();
    let world = universe.world();
    if world.rank() > 0 {
        swap(&world, 3 - world.rank());
    }
    if world.rank() == 1 {
        let fetcher = i32::from_le_bytes(collect("fetcher").try_into().unwrap());
        post("talked", "");
        kill_process(Pid::from_raw(fetcher).unwrap(), Signal::CONT).ok();
    }
}

#[test]
fn a_rank_that_stops_or_dies_while_it_fetches_for_its_host_holds_up_no_other() {
    let shared = || {
        job(3)
            .mca("av", "shared")
            .mca("mpi_modex_share_timeout", "5")
    };
    shared().rust(with_a_fetcher_that::<false>).succeeds();
    // Its wrapper hides the death from the launcher until the others have talked.
    let wrapper = r#""$@" || { until [ -e talked ]; do sleep 0.1; done; exit 9; }"#;
    let run = shared().args(["sh", "-c", wrapper, "sh"]);
    assert!(
        run.rust(with_a_fetcher_that::<true>)
            .fails()
            .path("talked")
            .exists()
    );
}

#[test]
fn joining_and_connecting_are_traced() {
    for (btl, event) in [
        ("tcp", "connected on lo"),
        ("rxd", "a path leads to"),
        ("pcie", "accepted a fifo"),
    ] {
        let run = job(2).mca("btl", btl).mca("btl_base_verbose", "60");
        let run = run.mca("mtl_base_verbose", "60").c("exchange");
        let outcome = run.args(["--max", "100", "--rounds", "1"]).succeeds();
        outcome.complains(event).complains("joined as rank 1 of 2");
    }
}
