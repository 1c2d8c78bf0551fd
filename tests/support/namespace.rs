//! Private networks, made without root. Nothing in them can reach the machine's own interfaces.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::{Outcome, Run, need_program, skip};

/// A network namespace with a host name of its own, in which the test is root and loopback is up.
pub struct Namespace {
    /// Keeps the namespace alive, and ends when its standard input closes.
    holder: Child,
}

impl Namespace {
    /// Makes one, or skips the test.
    #[track_caller]
    pub fn new() -> Option<Self> {
        need_program("ip", "iproute2")?;
        let namespace = Self::hold(Command::new("unshare").arg("--map-root-user"));
        if namespace.is_none() {
            skip("`unshare --map-root-user --net` is not allowed here");
        }
        namespace
    }

    /// Makes `count` hosts on one switch. Host N is `nodeN`, at 10.77.0.(N+1) on `lab0`;
    /// `self` is 10.77.0.254, and its end of the host's cable is the interface `nodeN`.
    pub fn hosts(&self, count: usize) -> Vec<Self> {
        // Without an address of its own, a bridge takes a port's, and changes it when that is cut.
        self.sh("ip link add lab0 address 02:00:00:00:00:fe type bridge; ip address add 10.77.0.254/24 dev lab0; ip link set lab0 up");
        let host = |index| {
            let host = self.sibling();
            let (name, pid) = (format!("node{index}"), host.pid());
            self.sh(&format!(
                "ip link add {name} type veth peer name lab0 netns {pid}; ip link set {name} master lab0 up"
            ));
            host.sh(&format!("hostname {name}"));
            host.bring_up("lab0", &format!("10.77.0.{}/24", index + 1));
            host
        };
        (0..count).map(host).collect()
    }

    /// Gives a device an address, and waits until it shows as running, which can take the kernel a
    /// second. The other end of a veth pair must be up.
    pub fn bring_up(&self, device: &str, address: &str) {
        self.sh(&format!(
            "ip address add {address} dev {device}; ip link set {device} up
             until ip link show {device} | grep -q 'state UP'; do sleep 0.02; done"
        ));
    }

    /// Another namespace with the same root, so that a veth pair can join the two.
    pub fn sibling(&self) -> Self {
        let enter = self.enter();
        Self::hold(Command::new(&enter[0]).args(&enter[1..]).arg("unshare")).unwrap()
    }

    /// Runs a shell script inside, every command of which must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        Run::new("sh")
            .args(["-ec", &script])
            .within(self)
            .succeeds()
    }

    /// The words that run the command after them inside.
    pub fn enter(&self) -> Vec<String> {
        let command = format!(
            "nsenter --target {} --user --net --uts --preserve-credentials",
            self.pid()
        );
        command.split(' ').map(str::to_owned).collect()
    }

    /// A process inside, as `ip link set DEVICE netns PID` wants.
    pub fn pid(&self) -> u32 {
        self.holder.id()
    }

    fn hold(unshare: &mut Command) -> Option<Self> {
        let script = "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && echo ready && exec cat";
        unshare.args(["--net", "--uts", "sh", "-c", script]);
        let holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut namespace = Self {
            holder: holder.ok()?,
        };
        let ready = BufReader::new(namespace.holder.stdout.take()?)
            .lines()
            .next();
        ready.map(|_| namespace)
    }
}

impl Run {
    pub fn within(self, namespace: &Namespace) -> Self {
        self.under(namespace.enter())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.holder.wait().ok(); // closes its standard input first
    }
}

#[test]
fn hosts_have_their_own_names_and_addresses() {
    let Some(switch) = Namespace::new() else {
        return;
    };
    let hosts = switch.hosts(2);
    hosts[1]
        .sh("hostname; ip -brief address")
        .prints("node1")
        .prints("10.77.0.2/24");
    let prints_name = || {
        println!(
            "on {}",
            rustix::system::uname().nodename().to_string_lossy()
        )
    };
    Run::new("env")
        .rust(prints_name)
        .within(&hosts[0])
        .succeeds()
        .prints("on node0");
}
