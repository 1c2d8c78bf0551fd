//! The btls `tcp` and `rxd` on awkward networks, each built from namespaces.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

use crate::support::{Namespace, Outcome, Run, Running, hydra, job, need_program};

pub const BTLS: [&str; 2] = ["tcp", "rxd"];

/// Two hosts with nothing but loopback, until a test lays cables. Their ranks reach the launcher
/// through an inherited socket, so it needs no network to them. No host's name resolves.
struct Pair {
    hosts: [Namespace; 2],
    launcher: PathBuf,
    root: Namespace,
}

impl Pair {
    #[track_caller]
    fn new() -> Option<Self> {
        need_program("nft", "nftables")?;
        let (launcher, root) = (hydra()?, Namespace::new()?);
        let hosts = [root.sibling(), root.sibling()];
        let pair = Self {
            hosts,
            launcher,
            root,
        };
        pair.on_both("hostname node#.invalid");
        Some(pair)
    }

    /// With the cables `link0` (10.80.0.#) and `link1` (10.80.1.#).
    #[track_caller]
    fn with_two_links() -> Option<Self> {
        let pair = Self::new()?;
        pair.cable("link0", "10.80.0.#/24");
        pair.cable("link1", "10.80.1.#/24");
        Some(pair)
    }

    /// Runs a script on each host, with `#` as the host's number: 1 or 2.
    #[track_caller]
    fn on_both(&self, script: &str) {
        for (host, number) in self.hosts.iter().zip(["1", "2"]) {
            host.sh(&script.replace('#', number));
        }
    }

    /// Joins the hosts. `address` is what `ip address add` takes.
    #[track_caller]
    fn cable(&self, name: &str, address: &str) {
        let other = self.hosts[1].pid();
        self.hosts[0].sh(&format!(
            "ip link add {name} type veth peer name {name} netns {other}"
        ));
        self.on_both(&format!(
            "ip address add {address} dev {name}; ip link set {name} up"
        ));
        self.on_both(&await_carrier(name));
    }

    /// Gives each host an interface that leads nowhere.
    #[track_caller]
    fn dead_end(&self, name: &str, address: &str) {
        self.on_both(&format!(
            "ip link add {name} type veth peer name {name}-end; ip address add {address} dev {name}
             ip link set {name} up; ip link set {name}-end up; {}",
            await_carrier(name)
        ));
    }

    /// A job with `each` ranks on each host, to be given a program.
    fn job(&self, btl: &str, each: usize) -> Run {
        let [first, second] = self.hosts.each_ref().map(Namespace::pid);
        let enter = format!(
            "exec nsenter --net --uts --target $((PMI_RANK < {each} ? {first} : {second})) \"$@\""
        );
        Run::new(&self.launcher)
            .args(["-launcher", "fork", "-iface", "lo", "-hosts"])
            .arg(format!("127.0.0.1:{each},127.0.0.2:{each}"))
            .args(["-n", &(2 * each).to_string(), "sh", "-c", &enter, "sh"])
            .env("MICA_MCA_btl", btl)
            .within(&self.root)
    }

    /// The bytes that the first host has sent on an interface.
    fn sent_on(&self, name: &str) -> u64 {
        let json = self.hosts[0].sh(&format!("ip -json -statistics link show {name}"));
        let links: serde_json::Value = serde_json::from_str(&json.stdout).unwrap();
        links[0]["stats64"]["tx"]["bytes"].as_u64().unwrap()
    }
}

/// The kernel marks a link as running up to a second after both its ends are up.
fn await_carrier(name: &str) -> String {
    format!("until ip link show {name} | grep -q 'state UP'; do sleep 0.01; done")
}

/// A script that applies a firewall rule to all that arrives.
pub fn firewall(rule: &str) -> String {
    format!(
        "nft 'add table inet test; add chain inet test in {{ type filter hook input priority 0; }};
         add rule inet test in {rule}'"
    )
}

/// How many packets the rule's `counter` has seen.
fn packets_counted(host: &Namespace) -> u64 {
    let rules = host.sh("nft list ruleset").stdout;
    let count = rules.split("packets ").nth(1).unwrap().split(' ').next();
    count.unwrap().parse().unwrap()
}

#[track_caller]
fn exchanges(job: Run) -> Outcome {
    let run = job
        .c("exchange")
        .args(["--rounds", "4", "--max", "1048576"]);
    let outcome = run.succeeds();
    outcome.prints("exchange ok");
    outcome
}

/// Goes before a program, and sends its errors to the file `errors` in the job's home. When it
/// ends a failed job, the launcher may drop the ranks' last output.
pub const KEEP_ERRORS: [&str; 4] = ["sh", "-c", "exec \"$@\" 2>>\"$HOME/errors\"", "sh"];

#[track_caller]
fn fails_saying(job: Run, texts: &[&str]) {
    let outcome = job.args(KEEP_ERRORS).c("exchange").fails();
    let errors = fs::read_to_string(outcome.path("errors")).unwrap();
    assert!(texts.iter().all(|text| errors.contains(text)), "{errors}");
}

/// A job that goes on checking its traffic until it is told to finish.
pub struct Traffic {
    pub running: Running,
    folder: TempDir,
}

impl Traffic {
    #[track_caller]
    pub fn start(job: Run) -> Self {
        let folder = TempDir::new().unwrap();
        let mut running = job.c("traffic").arg(folder.path().join("stop")).spawn();
        running.wait_for("flowing");
        Self { running, folder }
    }

    #[track_caller]
    pub fn finish(self) {
        fs::write(self.folder.path().join("stop"), "").unwrap();
        let outcome = self.running.wait();
        assert!(outcome.status.success(), "{outcome}");
        outcome.prints("traffic ok");
    }
}

/// The sockets of a btl that wait for peers, in a namespace that has no others.
fn listeners(host: &Namespace, btl: &str) -> BTreeSet<SocketAddr> {
    let protocol = if btl == "tcp" { "--tcp" } else { "--udp" };
    let sockets = host.sh(&format!("ss --listening --numeric --no-header {protocol}"));
    let local = |line: &str| line.split_whitespace().nth(3).unwrap().parse().unwrap();
    sockets.stdout.lines().map(local).collect()
}

#[test]
fn a_docker_bridge_and_interfaces_that_drop_or_have_no_route_are_no_obstacle() {
    let Some(pair) = Pair::new() else { return };
    pair.dead_end("docker0", "172.17.0.1/16");
    pair.dead_end("unrouted", "192.168.#.1/24");
    pair.cable("dropping", "10.80.0.#/24");
    pair.on_both(&firewall("iifname dropping drop"));
    pair.cable("good", "10.80.1.#/24");
    for btl in BTLS {
        exchanges(pair.job(btl, 2));
    }
}

#[test]
fn hosts_on_different_subnets_follow_the_kernels_routes() {
    let Some(pair) = Pair::new() else { return };
    pair.dead_end("virbr0", "192.168.122.#/24");
    pair.cable("uplink", "10.80.#.1/24");
    pair.on_both("ip route add default dev uplink");
    for btl in BTLS {
        exchanges(pair.job(btl, 1));
    }
}

#[test]
fn ipv6_alone_is_enough() {
    for address in ["fd00::#/64 nodad", "fe80::#/64 nodad"] {
        let Some(pair) = Pair::new() else { return };
        pair.on_both("ip address delete 127.0.0.1/8 dev lo");
        pair.cable("link0", address);
        for btl in BTLS {
            exchanges(pair.job(btl, 1));
        }
    }
}

#[test]
fn ipv6_takes_over_where_ipv4_is_dropped() {
    let Some(pair) = Pair::new() else { return };
    pair.cable("link0", "10.80.0.#/24");
    pair.on_both("ip address add fd00::#/64 dev link0 nodad");
    pair.on_both(&firewall("meta nfproto ipv4 drop"));
    for btl in BTLS {
        exchanges(pair.job(btl, 1));
    }
}

#[test]
fn hosts_with_no_route_between_them_say_what_was_tried() {
    let Some(pair) = Pair::new() else { return };
    pair.dead_end("eth0", "192.168.#.1/24");
    for btl in BTLS {
        fails_saying(
            pair.job(btl, 1),
            &["no route", "192.168.1.1", "192.168.2.1"],
        );
    }
}

#[test]
fn interface_lists_are_obeyed() {
    let Some(pair) = Pair::with_two_links() else {
        return;
    };
    for btl in BTLS {
        for (list, value) in [("if_include", "10.80.1.0/24"), ("if_exclude", "lo,link0")] {
            exchanges(
                pair.job(btl, 1)
                    .env(&format!("MICA_MCA_btl_{btl}_{list}"), value),
            );
        }
    }
    for value in ["\"link0\"", "link0 # slow", "link0*"] {
        let file = format!("pml = ob1\nbtl_tcp_if_exclude = {value}");
        let run = pair.job("tcp", 1).file("job.conf", file);
        exchanges(run.env("MICA_MCA_mca_base_param_files", "job.conf"));
    }
    assert!(pair.sent_on("link0") < 10_000 && pair.sent_on("link1") > 10_000_000);

    let absent = pair
        .job("tcp", 1)
        .env("MICA_MCA_btl_tcp_if_include", "eth7");
    fails_saying(absent, &["btl_tcp_if_include", "link0 10.80.0."]);
}

#[test]
fn tcp_stripes_over_two_interfaces() {
    let Some(pair) = Pair::with_two_links() else {
        return;
    };
    exchanges(pair.job("tcp", 1));
    assert!(pair.sent_on("link0") > 1_000_000 && pair.sent_on("link1") > 1_000_000);
}

#[test]
fn a_job_on_one_host_listens_on_loopback_within_its_port_range() {
    let Some(pair) = Pair::with_two_links() else {
        return;
    };
    for btl in BTLS {
        let with_ports = |count: &str| {
            job(3)
                .mca("btl", btl)
                .mca(&format!("btl_{btl}_port_min_v4"), "20000")
                .mca(&format!("btl_{btl}_port_range_v4"), count)
                .within(&pair.hosts[0])
        };
        let traffic = Traffic::start(with_ports("3"));
        let expected = (20000..20003).map(|port| ([127, 0, 0, 1], port).into());
        assert_eq!(listeners(&pair.hosts[0], btl), expected.collect());
        traffic.finish();
        let outcome = with_ports("2").c("exchange").fails();
        outcome
            .complains("20000 to 20001")
            .complains("port_range_v4");
    }
}

#[test]
fn traffic_carries_on_when_either_of_two_links_is_cut() {
    for (btl, timeout) in [("tcp", "9"), ("rxd", "60")] {
        for cut in [
            "ip link set link0 down".to_owned(),
            firewall("iifname link1 drop"),
        ] {
            let Some(pair) = Pair::with_two_links() else {
                return;
            };
            let timeout_name = format!("MICA_MCA_btl_{btl}_timeout");
            let traffic = Traffic::start(pair.job(btl, 1).env(&timeout_name, timeout));
            pair.hosts[1].sh(&cut);
            traffic.finish();
        }
    }
}

/// Takes `link0` down for longer than the timeout, and `link1` for good once it is back.
fn outlasts_an_outage_of_each_link(btl: &str, waits_for_use: bool) {
    let Some(pair) = Pair::with_two_links() else {
        return;
    };
    let timeout_name = format!("MICA_MCA_btl_{btl}_timeout");
    let traffic = Traffic::start(pair.job(btl, 1).env(&timeout_name, "12"));
    pair.hosts[1].sh("ip link set link0 down");
    thread::sleep(Duration::from_secs(14));
    pair.hosts[1].sh("ip link set link0 up");
    let (before, returned) = (pair.sent_on("link0"), Instant::now());
    while waits_for_use && pair.sent_on("link0") < before + 1_000_000 {
        assert!(returned.elapsed() < Duration::from_secs(60), "it lies idle");
        thread::sleep(Duration::from_millis(200));
    }
    pair.hosts[1].sh("ip link set link1 down");
    traffic.finish();
}

#[test]
fn a_link_that_returns_is_used_again() {
    thread::scope(|scope| {
        for (btl, waits_for_use) in [("tcp", true), ("tcp", false), ("rxd", false)] {
            scope.spawn(move || outlasts_an_outage_of_each_link(btl, waits_for_use));
        }
    });
}

#[test]
fn tcp_names_a_link_that_drops_only_large_packets() {
    let Some(pair) = Pair::new() else { return };
    pair.cable("link0", "10.80.0.#/24");
    pair.on_both(&firewall("iifname link0 meta length > 1000 drop"));
    let run = pair.job("tcp", 1).env("MICA_MCA_btl_tcp_timeout", "9");
    fails_saying(run, &["carry no data", "MTU"]);
}

#[test]
fn a_reset_in_mid_message_loses_nothing() {
    let Some(pair) = Pair::new() else { return };
    pair.cable("link0", "10.80.0.#/24");
    let rule = "meta length > 2000 numgen inc mod 100 == 99 counter reject with tcp reset";
    pair.on_both(&firewall(&format!("meta l4proto tcp {rule}")));
    exchanges(pair.job("tcp", 1));
    let resets = packets_counted(&pair.hosts[0]);
    exchanges(
        job(3)
            .mca("btl", "tcp")
            .mca("btl_tcp_links", "2")
            .within(&pair.hosts[0]),
    );
    assert!(resets > 0 && packets_counted(&pair.hosts[0]) > resets);
}

#[test]
fn rxd_delivers_everything_with_a_tenth_of_the_packets_dropped() {
    let Some(pair) = Pair::new() else { return };
    pair.cable("link0", "10.80.0.#/24");
    // Offloaded runs are then cut up before the rule sees them.
    pair.on_both("ip link set link0 gso_max_segs 1");
    pair.on_both(&firewall(
        "meta l4proto udp numgen random mod 10 == 0 counter drop",
    ));
    for offload in ["true", "false"] {
        exchanges(pair.job("rxd", 2).env("MICA_MCA_btl_rxd_offload", offload));
    }
    assert!(packets_counted(&pair.hosts[0]) > 1000);
}

#[test]
fn tcp_raises_a_low_soft_limit_and_says_what_a_hard_one_must_be() {
    let limited = |limit: &str| {
        let script = format!("ulimit {limit} && exec \"$@\"");
        let run = job(16).mca("btl", "tcp").args(["sh", "-c", &script, "sh"]);
        run.c("exchange").args(["--rounds", "1", "--max", "64"])
    };
    limited("-Sn 16").succeeds();
    let outcome = limited("-n 16").fails();
    outcome.complains("16 open files");
    let (_, advice) = outcome.stderr.split_once("needs ").unwrap();
    limited(&format!("-n {}", advice.split(' ').next().unwrap())).succeeds();
}
