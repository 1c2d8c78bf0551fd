//! `btl_base_encrypt` in whole jobs and between endpoints. The layer's own tests damage records, and
//! `plugins/layers.rs` has it over an outside btl.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use mica::window::TypedWindow;
use mica::{Endpoint, Settings};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, RecvFlags, SocketType, eth};

use crate::fabrics::libfabric;
use crate::networks::firewall;
use crate::rust_api::in_world;
use crate::support::{Cluster, Namespace, Run, job, mica, need_program};

const SHORT: [&str; 4] = ["--max", "1200000", "--rounds", "3"];
const MARK: &[u8; 16] = b"attack at dawn. ";
/// In marks: an eager message, one that ends by a zero-copy send, and a rendezvous.
const SIZES: [usize; 3] = [1, 5000, 60_000];

fn encrypted(ranks: usize, btl: &str) -> Run {
    job(ranks).mca("btl", btl).mca("btl_base_encrypt", "on")
}

#[test]
fn every_byte_arrives_over_each_btl_and_through_faults() {
    for btl in ["tcp", "rxd", "pcie"] {
        let run = encrypted(3, btl).mca("layer_base_verbose", "10");
        (run.c("exchange").args(SHORT).succeeds())
            .complains(&format!("layer encrypt: chosen: wraps {btl}"));
        // A list of other layers does not turn it off.
        let run = encrypted(3, btl).mca("layer_base_verbose", "60");
        let run = (run.mca("layer", "faults")).mca("layer_faults_interrupt", "100");
        (run.c("exchange").args(SHORT).succeeds())
            .complains("layer encrypt: chosen")
            .complains("layer faults: interrupted");
    }
}

#[test]
fn connections_that_are_reset_lose_nothing() {
    let Some(network) = need_program("nft", "nftables").and_then(|_| Namespace::new()) else {
        return;
    };
    let rule = "meta length > 2000 numgen inc mod 100 == 99 reject with tcp reset";
    network.sh(&firewall(&format!("meta l4proto tcp {rule}")));
    let run = encrypted(3, "tcp").mca("btl_tcp_links", "2");
    let run = run.mca("mtl_base_verbose", "30").c("exchange").args(SHORT);
    run.within(&network).succeeds().complains("broke");
}

#[test]
fn between_hosts_it_leaves_shared_memory_alone() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let run = (cluster.job(2).env("MICA_MCA_btl_base_encrypt", "on"))
        .env("MICA_MCA_layer_base_verbose", "10");
    let outcome = run.c("exchange").args(SHORT).succeeds();
    let wrapped = outcome
        .stderr
        .lines()
        .find(|it| it.contains("encrypt: chosen"));
    assert!(
        wrapped.is_some_and(|it| it.contains("tcp") && !it.contains("sm")),
        "{outcome}"
    );
}

#[test]
fn a_job_on_one_host_does_not_load_it() {
    for choice in ["auto", "on"] {
        let outcome = job(2)
            .mca("btl_base_encrypt", choice)
            .c("loaded")
            .succeeds();
        assert_eq!(outcome.stdout, "libmca_btl_sm.so\n");
    }
}

#[test]
fn it_keeps_the_rules_of_a_btl() {
    let check = mica().args(["plugin", "check", "layer", "encrypt"]);
    check.mca("btl", "tcp").succeeds().prints("passes");
}

/// Reads every packet of this network namespace during `work`, and prints whether one had the mark.
fn capture(work: impl FnOnce()) {
    let socket = rustix::net::socket(AddressFamily::PACKET, SocketType::RAW, Some(eth::ALL));
    let (socket, is_over) = (socket.unwrap(), AtomicBool::new(false));
    sockopt::set_socket_recv_buffer_size(&socket, 8 << 20).unwrap();
    sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_millis(20))).unwrap();
    let read = || {
        let (mut all, mut packet) = (Vec::new(), vec![0; 1 << 17]);
        loop {
            let is_last = is_over.load(Relaxed);
            match rustix::net::recv(&socket, &mut packet[..], RecvFlags::empty()) {
                Ok((len, _)) => all.extend_from_slice(&packet[..len]),
                Err(_) if is_last => break all,
                Err(_) => {}
            }
        }
    };
    let all = thread::scope(|threads| {
        let reader = threads.spawn(read);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Relaxed);
        outcome.unwrap();
        reader.join().unwrap()
    });
    assert!(all.len() > 50_000, "only {} bytes were captured", all.len());
    match all.windows(MARK.len()).any(|it| it == MARK) {
        true => println!("the capture shows plain text"),
        false => println!("the capture shows nothing"),
    }
}

fn captured_ranks() {
    in_world(|world| {
        let (other, longest) = (1 - world.rank(), MARK.repeat(SIZES[2]));
        let talk = || -> mica::Result<()> {
            world.barrier()?;
            let (mut window, peer) = (
                TypedWindow::<u8>::allocate(world, longest.len())?,
                world.process_at_rank(other),
            );
            for size in SIZES {
                let data = MARK.repeat(size);
                let [mut answer, mut got] = [(); 2].map(|()| vec![0; data.len()]);
                peer.send_receive_into(&data, peer, &mut answer)?;
                window.fence(|epoch| epoch.put(&data, other, 0))?;
                window.fence(|epoch| epoch.get(&mut got, other, 0))?;
                assert!(answer == data && got == data);
            }
            window.free()
        };
        match world.rank() {
            0 => capture(|| talk().unwrap()),
            _ => talk()?,
        }
        Ok(())
    })
}

fn endpoint(settings: Settings) -> mica::Result<Endpoint> {
    let settings = (settings.set("btl_tcp_if_include", "lo")).set("btl_rxd_if_include", "lo");
    Endpoint::open(&settings, None, b"sixteen bytes, and more")
}

fn captured_endpoints() {
    capture(|| {
        let [client, server] = [(); 2].map(|()| endpoint(Settings::default()).unwrap());
        let peer = client.add_peer(server.address()).unwrap();
        for data in SIZES.map(|size| MARK.repeat(size)) {
            thread::scope(|threads| {
                threads.spawn(|| client.peer(peer).send(&data).unwrap());
                assert!(server.any_peer().receive_vec::<u8>().unwrap().0 == data);
            });
        }
    })
}

#[test]
fn a_capture_shows_plain_text_only_where_the_setting_allows_it() {
    let Some(network) = Namespace::new() else {
        return;
    };
    for btl in ["tcp", "rxd"] {
        for (run, choice, shows) in [
            (job(2).rust(captured_ranks), "auto", "plain text"),
            (job(2).rust(captured_ranks), "on", "nothing"),
            (Run::new("env").rust(captured_endpoints), "auto", "nothing"),
            (
                Run::new("env").rust(captured_endpoints),
                "off",
                "plain text",
            ),
        ] {
            let run = (run.env("MICA_MCA_btl", btl)).env("MICA_MCA_btl_base_encrypt", choice);
            (run.within(&network).succeeds()).prints(&format!("the capture shows {shows}"));
        }
    }
}

#[test]
fn two_sides_that_disagree_stop() {
    let script = "[ \"$PMI_RANK\" = 1 ] && export MICA_MCA_btl_base_encrypt=on; exec \"$@\"";
    let run = job(2).mca("btl", "tcp").args(["sh", "-c", script, "sh"]);
    (run.c("exchange").fails())
        .complains("selected mtl soft with btl_base_encrypt on")
        .complains("the same settings");

    let Some(network) = Namespace::new() else {
        return;
    };
    let process = || {
        let [on, off] = ["auto", "off"]
            .map(|it| endpoint(Settings::default().set("btl_base_encrypt", it)).unwrap());
        for refusal in [on.add_peer(off.address()), off.add_peer(on.address())] {
            let refusal = refusal.unwrap_err().to_string();
            assert!(refusal.contains("btl_base_encrypt on"), "{refusal}");
        }
    };
    let run = Run::new("env").env("MICA_MCA_btl", "tcp").rust(process);
    run.within(&network).succeeds();
}

#[test]
fn over_ofi_it_is_an_error() {
    let Some(network) = libfabric() else { return };
    if option_env!("MICA_BUNDLE_PLUGINS").is_some_and(|it| !it.contains("ofi")) {
        return crate::support::skip("this build has no ofi");
    }
    let run = (job(2).mca("mtl", "ofi")).mca("mtl_ofi_provider_include", "tcp");
    (run.mca("btl_base_encrypt", "on")
        .c("loaded")
        .within(&network)
        .fails())
    .complains("mtl ofi does not run over btls")
    .complains("btl_base_encrypt = on, from command line");
}
