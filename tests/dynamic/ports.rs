//! Jobs that meet through a port, a published name or a socket.

use std::io::Write;
use std::net::TcpStream;
use std::{env, thread};

use mica::Info;
use mica::dynamic::Program;
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use super::part;
use crate::support::{Namespace, Run, job};

#[test]
fn of_ranks_that_publish_one_name_at_once_one_succeeds() {
    let Some(host) = Namespace::new() else { return };
    let folder = TempDir::new().unwrap();
    let run = part(&host, 4, &["rivals"]).env("XDG_STATE_HOME", folder.path());
    run.succeeds();
}

#[test]
fn threads_spawn_at_once_and_a_port_closes_under_an_accept() {
    let Some(host) = Namespace::new() else { return };
    part(&host, 2, &["threads"]).succeeds();
}

#[test]
fn only_jobs_that_have_the_name_connect_to_a_port() {
    let Some(switch) = Namespace::new() else {
        return;
    };
    let (hosts, folder) = (switch.hosts(2), TempDir::new().unwrap());
    let file = folder.path().join("file").display().to_string();
    let on = |host: usize, ranks, words: &[&str]| {
        part(&hosts[host], ranks, words).env("XDG_STATE_HOME", folder.path())
    };
    let mut server = on(0, 2, &["server", &file]).spawn();
    let port = server
        .wait_for("is open")
        .lines()
        .next()
        .unwrap()
        .to_owned();
    let (secret, address) = port.split_once('@').unwrap();

    let guess = format!("mica-port:{}@{address}", "0".repeat(32));
    let refused = on(1, 1, &["client", &file, &guess]).fails();
    assert!(
        !refused
            .complains("its name is wrong")
            .stderr
            .contains(secret)
    );
    let silent = || {
        let dial = |_| TcpStream::connect(env::var("ADDRESS").unwrap()).unwrap();
        let mut callers = Vec::from_iter((0..100).map(dial));
        callers[99].write_all(b"half a hello").unwrap();
        println!("has called");
        thread::park();
    };
    let silent = Run::new("env").env("ADDRESS", address).rust(silent);
    let mut silent = silent.within(&hosts[1]).spawn();
    silent.wait_for("has called");

    let far = on(1, 3, &["client", &file, &format!("{port}\r\n")]).succeeds();
    far.prints("the client is among 3");
    let near = on(0, 0, &["client", &file]).succeeds();
    near.prints("the client is among 3");
    let server = server.wait();
    assert!(server.status.success(), "{server}");
}

#[test]
fn the_name_of_a_server_that_was_killed_is_gone() {
    let Some(host) = Namespace::new() else { return };
    let folder = TempDir::new().unwrap();
    let run = |name| part(&host, 0, &[name, "file"]).env("XDG_STATE_HOME", folder.path());
    let mut server = run("server").spawn();
    server.wait_for("is open");
    kill_process(server.pid(), Signal::KILL).unwrap();
    server.wait();
    (run("client").fails()).complains("no running process has published \"service\"");
}

#[test]
fn two_jobs_join_over_a_socket() {
    let Some(host) = Namespace::new() else { return };
    let folder = TempDir::new().unwrap();
    let run = |side| part(&host, 0, &["join", side]).arg(folder.path().join("file"));
    let mut server = run("server").spawn();
    server.wait_for("listening");
    run("client").succeeds();
    let server = server.wait();
    assert!(server.status.success(), "{server}");
}

#[test]
fn rust_spawns_publishes_and_connects() {
    let rank = || {
        let universe = mica::initialize().unwrap();
        let (world, hints) = (universe.world(), Info::new());
        let (family, met) = if let Some(parent) = universe.take_parent() {
            parent.barrier().unwrap();
            let port = universe.lookup_name("parents").unwrap();
            (parent, world.connect(0, &port, &hints).unwrap())
        } else {
            let own = Program::new(env::current_exe().unwrap(), 2).args(env::args().skip(1));
            let (children, port) = (
                world.spawn(0, &[own]).unwrap(),
                universe.open_port().unwrap(),
            );
            universe
                .publish_name("parents", &port.name(), &hints)
                .unwrap();
            children.barrier().unwrap();
            (children, world.accept(0, Some(&port)).unwrap())
        };
        assert_eq!(family.compare(&met), mica::group::Relation::Congruent);
        println!("\n{} have met {}", met.size(), met.peer_count());
        met.disconnect().unwrap();
        universe.finalize().unwrap();
    };
    let Some(host) = Namespace::new() else { return };
    let outcome = job(1).rust(rank).within(&host).succeeds();
    outcome.prints("1 have met 2").prints("2 have met 1");

    // With no launcher above it and no install around it, a program has only the PATH.
    let alone = Run::new("/usr/bin/env")
        .arg("PATH=/usr/bin:/bin")
        .rust(rank);
    (alone.within(&host).fails())
        .complains("start the job with `mica run`, or put `mica` on the PATH");
}
