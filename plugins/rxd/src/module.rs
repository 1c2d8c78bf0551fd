//! The one module, behind the `Btl` trait.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use mica_framework::btl::prelude::*;
use mica_framework::kit::discarding;
use mica_framework::kit::ip::Network;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};

use crate::params::Config;
use crate::socket::{PACKETS, Packets, Socket};
use crate::traffic::Traffic;

/// Turns without traffic after which the module counts as idle, and then the turns between its
/// system calls, so that a spinning rank's other modules are not held up.
const SPIN_TURNS: u32 = 4096;
const IDLE_PERIOD: u32 = 128;
/// How long a closing module goes on repeating what its peers have not acknowledged.
const LINGER: Duration = Duration::from_secs(2);
/// Batches to read before a peer is reported lost: more than the socket's buffer holds.
const DRAIN_LIMIT: usize = 4096;

pub struct Rxd {
    traffic: Traffic,
    packets: Packets,
    network: Network,
    caps: Caps,
    port: u16,
    /// Turns since the last traffic.
    quiet_turns: u32,
    /// The kernel's tick at the last look at the socket, for programs that take turns rarely.
    tick: Timespec,
    /// The last look found packets, so the next may find several.
    is_streaming: bool,
    keep_alive_interval: Duration,
    keep_alive_at: Instant,
}

impl Btl for Rxd {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Vec<Self>> {
        let network = Network::discover("rxd", &config.ip, host.job())?;
        let socket = match bind(&network, config, host.job().local_rank) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Error::invalid(error)),
            outcome => outcome.context("opening the UDP socket"),
        }?;
        let (port, traffic) = (socket.port()?, Traffic::new(host, config, socket)?);
        tracing::debug!(port, "listening");
        let mut keep_alive_interval = traffic.detector.interval();
        if host.job().is_open {
            // No launcher is there to notice that a peer has died.
            keep_alive_interval = keep_alive_interval.min(Duration::from_secs(1));
        }
        let caps = Caps {
            eager_limit: config.eager_limit.0,
            bandwidth: network.interfaces[0].speed.unwrap_or(1000),
            background: true,
            ..Caps::send_up_to(config.max_send_size.0)
        };
        Ok(vec![Self {
            port,
            traffic,
            packets: Packets::new(),
            network,
            caps,
            quiet_turns: SPIN_TURNS,
            tick: Timespec::default(),
            is_streaming: false,
            keep_alive_interval,
            keep_alive_at: Instant::now() + keep_alive_interval,
        }])
    }

    fn caps(&self) -> Caps {
        self.caps
    }

    fn address(&self) -> Vec<u8> {
        mica_framework::kit::ip::wire::publish(
            addresses(&self.network).map(|ip| SocketAddr::new(ip, self.port)),
        )
    }

    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let published =
            mica_framework::kit::ip::wire::parse(addresses.first().copied().unwrap_or_default())?;
        let routes = self.network.routes(&[published])?;
        let targets: Vec<_> = routes.iter().map(|route| route.target).collect();
        self.traffic
            .add_paths((peer.id, peer.name), &targets, peer.is_local)
    }

    #[inline]
    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.quiet_turns = 0;
        match self.traffic.send(to, header, payload) {
            true => Sent::Yes,
            false => Sent::Full,
        }
    }

    #[inline]
    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        if !self.take_turn() {
            return Ok(0);
        }
        let most = if self.is_streaming { PACKETS } else { 1 };
        let mut events = self.traffic.receive(&mut self.packets, most, inbox)?;
        self.is_streaming = events > 0;
        if events > 0 {
            self.quiet_turns = 0;
        }
        // An answer that is waiting in the socket must not be taken for overdue.
        if events < most || most == PACKETS {
            self.keep_time();
        }
        if self.traffic.socket.has_errors {
            self.traffic.receive_refusals(&mut self.packets);
        }
        if !self.traffic.leaving.is_empty() {
            for _ in 0..DRAIN_LIMIT {
                if self.traffic.receive(&mut self.packets, PACKETS, inbox)? == 0 {
                    break;
                }
            }
            events += self.traffic.report_losses(inbox)?;
        }
        Ok(events)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        let now = Instant::now();
        self.traffic.run_timers(now, true);
        wait.readable(&self.traffic.socket);
        if self.traffic.socket.has_errors || !self.traffic.leaving.is_empty() {
            wait.ready();
        }
        let keep_alive = self.traffic.has_peers().then_some(self.keep_alive_at);
        for deadline in [self.traffic.due(), keep_alive].into_iter().flatten() {
            wait.within(deadline.saturating_duration_since(now));
        }
    }

    fn after_sleep(&mut self) {
        self.tick = Timespec::default();
    }

    fn forget(&mut self, peer: PeerId) {
        self.traffic.forget(peer);
    }

    fn describe(&self) -> String {
        let each: Vec<_> = self
            .network
            .interfaces
            .iter()
            .map(ToString::to_string)
            .collect();
        each.join(", ")
    }

    fn counters(&self) -> Vec<Counter> {
        let (segments, bytes) = self.traffic.repeats();
        vec![Counter::new(
            "rxd",
            "retransmitted",
            PeerId::ANY,
            segments,
            bytes,
        )]
    }
}

impl Rxd {
    /// Whether this turn is worth a system call.
    #[inline]
    fn take_turn(&mut self) -> bool {
        self.quiet_turns += 1;
        if self.quiet_turns < SPIN_TURNS {
            return true;
        }
        let tick = clock_gettime(ClockId::MonotonicCoarse);
        if tick == self.tick && self.quiet_turns < SPIN_TURNS + IDLE_PERIOD {
            return false;
        }
        (self.tick, self.quiet_turns) = (tick, SPIN_TURNS);
        true
    }

    #[inline]
    fn keep_time(&mut self) {
        let now = Instant::now();
        if now >= self.keep_alive_at {
            self.keep_alive_at = now + self.keep_alive_interval;
            self.traffic.keep_alive(now, self.keep_alive_interval);
        }
        if self.traffic.due().is_some_and(|due| due <= now) {
            self.traffic.run_timers(now, false);
        }
    }
}

impl Drop for Rxd {
    /// No kernel will repeat the last fragments once the socket is closed.
    fn drop(&mut self) {
        self.traffic.close();
        let deadline = Instant::now() + LINGER;
        while !self.traffic.is_flushed()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let mut wait = WaitSet::default();
            wait.within(left);
            self.before_sleep(&mut wait);
            let timeout = wait.timeout().and_then(|left| left.try_into().ok());
            poll(
                &mut [PollFd::new(&self.traffic.socket, PollFlags::IN)],
                timeout.as_ref(),
            )
            .ok();
            self.after_sleep();
            if discarding(|inbox| self.progress(inbox)).is_err() {
                break;
            }
        }
    }
}

fn addresses(network: &Network) -> impl Iterator<Item = IpAddr> {
    let all = network.interfaces.iter().flat_map(|i| &i.addresses);
    all.map(|address| address.addr())
}

/// One socket serves several addresses only from the wildcard. The ports are those of IPv4 unless
/// there is nothing but IPv6.
fn bind(network: &Network, config: &Config, offset: u32) -> io::Result<Socket> {
    let all: Vec<_> = addresses(network).collect();
    let ip = match all[..] {
        [only] => only,
        _ if all.iter().all(IpAddr::is_ipv4) => Ipv4Addr::UNSPECIFIED.into(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    };
    let family = all.iter().copied().find(IpAddr::is_ipv4).unwrap_or(ip);
    config.ip.bind((family, 0).into(), offset, |at| {
        Socket::open(network.interfaces[0].socket_address(ip, at.port()), config)
    })
}
