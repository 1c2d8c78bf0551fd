//! Which modules carry a job's messages, as their counters tell.

use std::collections::BTreeMap;

use mica::{Communicator, Counter, Settings};
use mica_framework::PeerId;

use crate::support::{Cluster, job};

const LARGE: usize = 16 << 20;

fn in_a_job(body: impl FnOnce(&Communicator) -> mica::Result<()>) {
    mica::run(&Settings::default(), body).unwrap();
}

/// Sends `bytes` to the rank `distance` ahead, and checks those from the rank as far behind.
fn shift(world: &Communicator, distance: i32, bytes: usize) -> mica::Result<()> {
    let at = |offset: i32| world.process_at_rank((world.rank() + offset).rem_euclid(world.size()));
    let contents = |rank: i32| {
        let period: Vec<_> = (0..251).map(|index| (index + rank) as u8).collect();
        period.repeat(bytes.div_ceil(251))[..bytes].to_vec()
    };
    let mut incoming = vec![0; bytes];
    at(distance).send_receive_into(&contents(world.rank()), at(-distance), &mut incoming)?;
    assert!(incoming == contents(at(-distance).rank()), "wrong bytes");
    Ok(())
}

/// Messages and bytes sent to peers, added up by `key`.
fn totals<K: Ord>(world: &Communicator, key: impl Fn(&Counter) -> K) -> BTreeMap<K, (u64, u64)> {
    let mut totals = BTreeMap::<K, (u64, u64)>::new();
    for counter in world.counters() {
        if counter.peer != PeerId::ANY && counter.bytes > 0 {
            let total = totals.entry(key(&counter)).or_default();
            *total = (total.0 + counter.messages, total.1 + counter.bytes);
        }
    }
    totals
}

#[test]
fn modules_count_messages_and_bytes_by_protocol() {
    for btl in ["sm", "tcp"] {
        let run = job(2).mca("btl", btl).env("BTL", btl).rust(|| {
            in_a_job(|world| {
                (0..10).try_for_each(|_| shift(world, 1, 100))?;
                shift(world, 1, LARGE)?;
                shift(world, 0, 7)?;
                let by_protocol = totals(world, |c| {
                    (c.component().to_owned(), c.protocol().to_owned())
                });
                let of = |component: &str| {
                    let counts = by_protocol
                        .iter()
                        .filter(|((name, _), _)| name == component);
                    counts.map(|(_, count)| *count).collect::<Vec<_>>()
                };
                assert_eq!(of("self"), [(1, 7)], "{by_protocol:?}");
                let counts = of(&std::env::var("BTL").unwrap());
                assert!(counts.contains(&(10, 1000)), "{by_protocol:?}");
                let sum = counts
                    .iter()
                    .fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
                assert_eq!(sum, (11, 1000 + LARGE as u64), "{by_protocol:?}");
                Ok(())
            })
        });
        run.succeeds();
    }
}

fn two_modules_share_large_messages() {
    in_a_job(|world| {
        // A module takes its share once its connection is up.
        (0..4).try_for_each(|_| shift(world, 1, LARGE))?;
        let by_module = totals(world, |counter| counter.module);
        let fair = by_module
            .values()
            .filter(|(_, bytes)| *bytes > LARGE as u64 / 2);
        assert_eq!(fair.count(), 2, "{by_module:?}");
        Ok(())
    });
}

#[test]
fn large_messages_are_striped_over_links() {
    let run = || job(2).mca("btl", "tcp").mca("btl_tcp_links", "2");
    run().rust(two_modules_share_large_messages).succeeds();
    run().c("exchange").succeeds().prints("exchange ok");
}

#[test]
fn tcps_default_eager_limit_leaves_room_for_striping() {
    let rank = || {
        in_a_job(|world| {
            (0..4).try_for_each(|_| shift(world, 1, 512 << 10))?;
            let by_protocol = totals(world, |counter| counter.protocol().to_owned());
            println!("{:?}", by_protocol.keys());
            Ok(())
        })
    };
    let run = |links| job(2).mca("btl", "tcp").mca("btl_tcp_links", links);
    for (run, protocol) in [
        (run("1"), "eager"),
        (run("2"), "rendezvous"),
        (run("2").mca("btl_tcp_eager_limit", "1MiB"), "eager"),
    ] {
        run.rust(rank).succeeds().prints(&format!("[{protocol:?}]"));
    }
}

#[test]
fn tcp_carries_everything_when_the_kernel_takes_the_pages() {
    let run = job(2).mca("btl", "tcp").mca("btl_tcp_zero_copy", "true");
    run.c("exchange").succeeds().prints("exchange ok");
}

#[test]
fn large_messages_are_striped_over_interfaces() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let (first, second) = (&cluster.hosts[0], &cluster.hosts[1]);
    first.sh(&format!(
        "ip link add lab1 type veth peer name lab1 netns {}",
        second.pid()
    ));
    second.sh("ip link set lab1 up");
    first.bring_up("lab1", "10.78.0.1/24");
    second.bring_up("lab1", "10.78.0.2/24");
    let run = || cluster.job(1).env("MICA_MCA_btl", "tcp");
    run().rust(two_modules_share_large_messages).succeeds();
    run().c("exchange").succeeds().prints("exchange ok");
}

#[test]
fn one_job_uses_sm_within_hosts_and_tcp_between_them() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let run = || cluster.job(2).env("MICA_MCA_btl", "sm,tcp");
    let check_routes = || {
        in_a_job(|world| {
            (1..4).try_for_each(|distance| shift(world, distance, 100))?;
            let routes = totals(world, |counter| {
                (counter.peer.0, counter.component().to_owned())
            });
            assert_eq!(routes.len(), 3, "{routes:?}");
            for (peer, component) in routes.keys() {
                let is_local = peer / 2 == world.rank() as u32 / 2;
                assert_eq!(component, if is_local { "sm" } else { "tcp" });
            }
            Ok(())
        })
    };
    run().rust(check_routes).succeeds();
    run()
        .c("exchange")
        .args(["--seed", "4"])
        .succeeds()
        .prints("exchange ok: 4 ranks on Mica");
}

/// `verbs` is left out, as it needs a device.
#[test]
fn every_av_carries_the_addresses_of_every_btl() {
    for av in ["table", "map", "shared"] {
        for btl in ["sm", "tcp", "pcie", "rxd"] {
            let run = job(3)
                .mca("btl", btl)
                .mca("av", av)
                .mca("av_base_verbose", "10")
                .mca("mtl_base_verbose", "60");
            let outcome = run
                .c("exchange")
                .args(["--max", "20000", "--rounds", "3"])
                .succeeds();
            outcome
                .prints("exchange ok")
                .complains(&format!("av {av}: chosen"));
            for (rank, peer) in [(0, 1), (1, 2), (2, 1)] {
                outcome.complains(&format!(
                    "[{rank}]: mtl reading a modex record from the av peer={peer}"
                ));
            }
        }
    }
}

#[test]
fn the_log_tells_each_connection_route_and_protocol() {
    let run = job(2).mca("btl", "sm").mca("btl_base_verbose", "100");
    let run = run.mca("mtl_base_verbose", "100");
    let outcome = run
        .rust(|| in_a_job(|world| shift(world, 1, 1 << 20)))
        .succeeds();
    for event in [
        "passed a fifo to peer 1",
        "accepted a fifo from peer 0",
        "is reached by sm",
        "protocols for rank 1",
        "rendezvous of 1048576 bytes from peer 0",
    ] {
        assert!(
            outcome.stderr.contains(event),
            "{event}: {}",
            outcome.stderr
        );
    }
}
