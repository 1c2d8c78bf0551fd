//! btl pcie. Between hosts a plain file stands in for the window; `.ci/full.d` uses a real one.

use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::rust_api::in_world;
use crate::support::{Cluster, Run, c_source, job, mica};

const SHORT: [&str; 4] = ["--max", "300000", "--rounds", "3"];

/// A window that is full of noise.
fn window(folder: &TempDir, name: &str, size: usize) -> PathBuf {
    let (path, mut noise) = (folder.path().join(name), vec![0; size]);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    fs::write(&path, noise).unwrap();
    path
}

fn through(window: &Path, cluster: &Cluster, ranks_per_host: usize) -> Run {
    let run = cluster.job(ranks_per_host).env("MICA_MCA_btl", "pcie");
    run.env("MICA_MCA_btl_pcie_window", window)
}

/// Each rank talks to all others, and the counters must name `LOCAL` and `REMOTE` as carriers.
fn check_carriers() {
    in_world(|world| {
        for peer in (0..world.size()).filter(|&peer| peer != world.rank()) {
            world.process_at_rank(peer).send(&1u8)?;
        }
        for peer in (0..world.size()).filter(|&peer| peer != world.rank()) {
            world.process_at_rank(peer).receive::<u8>()?;
        }
        for counter in world.counters().iter().filter(|it| it.messages > 0) {
            if counter.peer.0 < world.size() as u32 && counter.peer.0 != world.rank() as u32 {
                let is_local = counter.peer.0 / 2 == world.rank() as u32 / 2;
                let carrier = env::var(if is_local { "LOCAL" } else { "REMOTE" }).unwrap();
                assert_eq!(counter.component(), carrier);
                println!("carried by {carrier}");
            }
        }
        Ok(())
    });
}

#[test]
fn on_one_host_it_wins_over_tcp_and_runs_on_host_memory() {
    let info = mica().arg("info").mca("btl", "tcp,pcie");
    info.succeeds()
        .prints("host memory, as no window is in use");
    for (fifo, av) in [
        ("blocking", "table"),
        ("polled", "map"),
        ("blocking", "shared"),
    ] {
        let run = job(4)
            .mca("btl", "tcp,pcie")
            .mca("fifo", fifo)
            .mca("av", av);
        let outcome = run
            .mca("btl_base_verbose", "30")
            .c("exchange")
            .args(SHORT)
            .succeeds();
        outcome
            .prints("exchange ok")
            .complains("pcie used host_memory");
    }
}

#[test]
fn noise_and_an_earlier_job_in_the_window_deliver_nothing_false() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let window = window(&folder, "window", 1 << 20);
    for (ranks_per_host, fifo) in [(1, "blocking"), (1, "blocking"), (2, "polled")] {
        let run = through(&window, &cluster, ranks_per_host).env("MICA_MCA_fifo", fifo);
        run.c("exchange")
            .args(SHORT)
            .succeeds()
            .prints("exchange ok");
    }
}

#[test]
fn inbound_and_outbound_memory_may_be_separate() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let [first, second] = ["node0", "node1"].map(|name| window(&folder, name, 1 << 20));
    let mirror = r#"[ "$(hostname)" = node0 ] && out=$1 in=$2 || out=$2 in=$1; shift 2
        MICA_MCA_btl_pcie_window=$out MICA_MCA_btl_pcie_inbound=$in exec "$@""#;
    let run = cluster.job(2).env("MICA_MCA_btl", "pcie");
    let run = run.args(["sh", "-c", mirror, "-"]).args([first, second]);
    run.c("exchange")
        .args(SHORT)
        .succeeds()
        .prints("exchange ok");
}

#[test]
fn it_takes_the_peers_that_its_window_reaches_and_leaves_tcp_the_rest() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    for name in ["common", "node0", "node1"] {
        window(&folder, name, 1 << 20);
    }
    // With a file for each host, the windows lead nowhere.
    for (file, remote) in [
        ("$0/common", "pcie"),
        ("$0/$(hostname)", "tcp"),
        ("", "tcp"),
    ] {
        let script = format!(r#"MICA_MCA_btl_pcie_window={file} exec "$@""#);
        let run = cluster
            .job(2)
            .env("MICA_MCA_btl", "tcp,pcie")
            .env("LOCAL", "pcie")
            .env("REMOTE", remote);
        let run = run.args(["sh", "-c", &script]).arg(folder.path());
        run.rust(check_carriers)
            .succeeds()
            .prints(&format!("carried by {remote}"));
    }
}

#[test]
fn a_window_that_is_missing_too_small_or_in_use_stops_the_job() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    // The launcher kills a rank as soon as its socket closes, so a shell holds that open.
    let refused = |window: &Path, ranks, complaint: &str| {
        let run =
            through(window, &cluster, ranks).args(["sh", "-c", r#""$0" 2>>complaints; exit"#]);
        let outcome = run.c("exchange").fails();
        let complaints = fs::read_to_string(outcome.path("complaints")).unwrap();
        assert!(complaints.contains(complaint), "{complaints}{outcome}");
    };
    refused(&folder.path().join("absent"), 1, "absent: No such file");
    refused(
        &window(&folder, "small", 65536),
        2,
        "2 and 2 ranks on its two sides need 135168",
    );

    let window = window(&folder, "window", 1 << 20);
    let holder = c_source(
        r#"#include "check.h"
        int main(int argc, char **argv) {
            start(&argc, &argv);
            MPI_Barrier(MPI_COMM_WORLD);
            puts("holding");
            nap(600);
        }"#,
    );
    let mut first = through(&window, &cluster, 1).arg(holder).spawn();
    first.wait_for("holding");
    refused(&window, 2, "another job on this host is using the window");
}

#[test]
fn a_rank_that_falls_silent_across_the_window_is_lost() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let rank = || {
        in_world(|world| {
            world.barrier()?;
            if world.rank() == 1 {
                rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::STOP,
                )
                .unwrap();
            }
            let error = world.process_at_rank(1).receive::<u8>().unwrap_err();
            println!("{error}");
            Ok(())
        })
    };
    let run = through(&window(&folder, "window", 1 << 20), &cluster, 1);
    let mut running = run
        .env("MICA_MCA_btl_pcie_peer_timeout", "2")
        .rust(rank)
        .spawn();
    running.wait_for("no sign of life through the window for 2 s");
}

#[test]
fn a_stopped_rank_is_waited_for_while_another_of_its_host_lives() {
    const STOPS_RANK_3: &str = r#"
    #include "check.h"
    int main(int argc, char **argv) {
        start(&argc, &argv);
        int in[4], out[4] = {0};
        MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
        if (rank == 3) CHECK(!system("kill -STOP $PPID; sleep 9; kill -CONT $PPID"), "not stopped");
        MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
        return MPI_Finalize();
    }"#;
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let run = through(&window(&folder, "window", 1 << 20), &cluster, 2);
    let run = run.env("MICA_MCA_btl_pcie_peer_timeout", "4");
    run.arg(c_source(STOPS_RANK_3)).succeeds();
}
