//! The module: one interface's listeners and connections, behind the `Btl` trait.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use mica_framework::av;
use mica_framework::btl::prelude::*;
use mica_framework::descriptors::Need;
use mica_framework::kit::ip::{Interface, Network};
use slab::Slab;

use crate::acceptor::Acceptor;
use crate::burst::{self, ACK_DELAY};
use crate::connection::{Connection, Stage};
use crate::pace::Pace;
use crate::params::Config;
use crate::poller::Poller;
use crate::remote::{Path, Remote, Standing};
use crate::wire::Kind;
use crate::{reader, writer};

/// Mbit/s of an interface whose driver gives no speed.
const UNKNOWN_SPEED: u32 = 1000;
/// Without a launcher the number of peers is not known.
const ASSUMED_PEERS: u32 = 512;

/// One link of one interface. The `impl` blocks in other files share its fields.
pub struct Tcp {
    pub host: Host,
    pub config: Config,
    pub network: Arc<Network>,
    /// Its place among this process's modules, which are ordered by interface, then link.
    pub index: u16,
    interface: usize,
    link: u8,

    descriptors: Need,
    pub av: av::Module,
    pub acceptor: Acceptor,
    pub poller: Poller,
    pub pace: Pace,
    pub remotes: PeerMap<Remote>,
    pub connections: Slab<Connection>,
    pub incoming: reader::Buffers,
    pub outgoing: writer::Buffers,

    /// Counts hellos.
    pub serial: u64,
    /// Counts calls of `progress`.
    turn: u64,
    /// How many connections wait for room.
    pub blocked: usize,
    /// The busy connection, while it is out of the epoll set. That spares each packet a callback.
    pub unwatched: Option<usize>,
    /// Peers with a dial under way.
    pub dialing: Vec<PeerId>,
    /// Peers that are [`Standing::Leaving`].
    pub leaving: Vec<PeerId>,
    /// Connections that are [`Stage::Moving`].
    pub moving: Vec<usize>,
    /// Connections on which this side has begun a burst since the last turn.
    bursting: Vec<usize>,
    /// Connections whose bursts this side has to acknowledge, and when.
    unacknowledged: Vec<usize>,
    acknowledge_at: Instant,
    /// When to [check for stalls](Self::check_stalls), while any connection has unsent bytes.
    pub check_at: Option<Instant>,
    /// What went wrong in a `send`, for `progress` to report.
    pub failure: Option<Error>,
}

impl Btl for Tcp {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Vec<Self>> {
        let network = Arc::new(Network::discover("tcp", &config.ip, host.job())?);
        let descriptors = Need::reserve(most_sockets(host, config, &network));
        let mut modules = Vec::new();
        for interface in 0..network.interfaces.len() {
            for link in 0..config.links {
                let index = modules.len() as u16;
                let module = Self::new(
                    host,
                    config,
                    &network,
                    descriptors,
                    (index, interface, link),
                )?;
                if module.acceptor.addresses().next().is_some() {
                    modules.push(module);
                }
            }
        }
        if modules.is_empty() {
            return Err(Error::unavailable("no interface has a usable address"));
        }
        Ok(modules)
    }

    fn caps(&self) -> Caps {
        let speed = match self.config.bandwidth {
            0 => self.interface().speed.unwrap_or(UNKNOWN_SPEED),
            given => given,
        };
        Caps {
            eager_limit: self.config.eager_limit_with(self.network.interfaces.len()),
            latency: self.config.latency,
            bandwidth: speed.div_ceil(self.config.links.into()),
            interruptible: true,
            background: true,
            ..Caps::send_up_to(self.config.largest_fragment())
        }
    }

    /// The link's number, then where the module listens.
    fn address(&self) -> Vec<u8> {
        [
            vec![self.link],
            mica_framework::kit::ip::wire::publish(self.acceptor.addresses()),
        ]
        .concat()
    }

    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let (mut modules, mut listeners) = (Vec::new(), Vec::new());
        for (module, address) in (0..).zip(addresses) {
            if let Some(published) = address.strip_prefix(&[self.link]) {
                modules.push(module);
                listeners.push(mica_framework::kit::ip::wire::parse(published)?);
            }
        }
        let mut routes = self.network.routes(&listeners)?;
        routes.retain(|route| route.interface == self.interface);
        if routes.is_empty() {
            let name = &self.interface().name;
            return Err(Error::unreachable(format_args!(
                "{name} does not lead there"
            )));
        }
        let (proven, mut paths) = (self.proven_addresses(peer.id), Vec::new());
        for route in routes {
            let is_target = |at: &std::net::SocketAddr| at.ip() == route.target.ip();
            let owner = listeners.iter().position(|all| all.iter().any(is_target));
            paths.push(Path {
                target: self
                    .av
                    .insert(&mica_framework::kit::ip::wire::store(route.target))?,
                source: route.source,
                module: modules[owner.unwrap_or(0)],
                is_internal: route.is_internal,
                is_proven: peer.is_local || proven.contains(&route.target),
            });
        }
        let remote = self.remote(peer.id);
        remote.name = peer.name;
        // A peer that has ended is found to have done so once more.
        if matches!(remote.standing, Standing::Lost) {
            remote.standing = Standing::Present;
        }
        self.set_paths(peer.id, paths)
    }

    #[inline]
    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        let Some(key) = self.sending(to).or_else(|| self.open_way(to)) else {
            return Sent::Connecting;
        };
        let connection = &self.connections[key];
        let kind = connection.burst.kind(payload.len(), self.turn);
        self.pace.sent(key);
        if connection.stage != Stage::Open || !self.write(key, (kind, header), payload) {
            return Sent::Full;
        }
        let Connection {
            socket,
            burst,
            reader,
            ..
        } = &mut self.connections[key];
        if !burst.is_on() {
            // The frame has left at once, with the acknowledgement in it.
            if std::mem::take(&mut reader.owes_ack) {
                self.unacknowledged.retain(|&other| other != key);
            }
            if kind == Kind::Burst {
                self.bursting.push(key);
            }
        }
        if self.config.coalesce {
            burst.written(socket, kind, self.turn);
        }
        Sent::Yes
    }

    fn lend(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        let Some(key) = self.sending(to).or_else(|| self.open_way(to)) else {
            return Sent::Connecting;
        };
        self.pace.sent(key);
        let Connection {
            socket,
            writer,
            burst,
            stage,
            ..
        } = &mut self.connections[key];
        let is_taken =
            *stage == Stage::Open && writer.lend(socket, &mut self.outgoing, header, payload);
        burst.end(socket);
        self.watch_room(key);
        if is_taken { Sent::Yes } else { Sent::Full }
    }

    #[inline]
    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.end_bursts();
        let mut events = self.read_busy(inbox)?;
        if self.pace.take_poll(self.blocked > 0, events > 0) {
            events += self.poll(inbox)?;
        }
        if !self.unacknowledged.is_empty() && Instant::now() >= self.acknowledge_at {
            self.acknowledge();
        }
        Ok(events)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.end_bursts();
        self.acknowledge();
        self.watch_all();
        wait.readable(&self.poller);
        if self.failure.is_some() || self.has_losses() {
            wait.ready();
        }
        let deadlines = [
            self.acceptor.deadline(),
            self.next_dial().map(|(due, _)| due),
            self.check_at,
        ];
        for deadline in deadlines.into_iter().flatten() {
            wait.within(deadline.saturating_duration_since(Instant::now()));
        }
    }

    fn after_sleep(&mut self) {
        self.pace.hurry();
    }

    fn forget(&mut self, peer: PeerId) {
        if let Err(error) = self.forget_peer(peer) {
            self.failure = Some(error);
        }
    }

    fn describe(&self) -> String {
        self.interface().to_string()
    }
}

impl Tcp {
    fn new(
        host: &Host,
        config: &Config,
        network: &Arc<Network>,
        descriptors: Need,
        (index, interface, link): (u16, usize, u8),
    ) -> Result<Self> {
        let poller = Poller::new().map_err(|error| descriptors.explain("epoll_create", error))?;
        let offset = host.job().local_rank * u32::from(config.links) + u32::from(link);
        Ok(Self {
            host: host.clone(),
            config: config.clone(),
            network: network.clone(),
            index,
            interface,
            link,
            descriptors,
            av: host.open_av(&av::Options::new(
                "tcp",
                mica_framework::kit::ip::wire::STORED,
            ))?,
            acceptor: Acceptor::open(&network.interfaces[interface], config, offset, &poller)?,
            poller,
            pace: Pace::default(),
            remotes: PeerMap::default(),
            connections: Slab::new(),
            incoming: reader::Buffers::default(),
            outgoing: writer::Buffers::new(config),
            serial: 0,
            turn: 0,
            blocked: 0,
            unwatched: None,
            dialing: Vec::new(),
            leaving: Vec::new(),
            moving: Vec::new(),
            bursting: Vec::new(),
            unacknowledged: Vec::new(),
            acknowledge_at: Instant::now(),
            check_at: None,
            failure: None,
        })
    }

    pub fn interface(&self) -> &Interface {
        &self.network.interfaces[self.interface]
    }

    #[inline]
    fn sending(&self, to: PeerId) -> Option<usize> {
        let remote = self.remotes.get(to)?;
        remote
            .sending
            .filter(|_| matches!(remote.standing, Standing::Present))
    }

    #[cold]
    fn open_way(&mut self, to: PeerId) -> Option<usize> {
        if let Err(error) = self.dial(to) {
            self.failure = Some(error);
        }
        self.sending(to)
    }

    /// The error that closes this module for want of a socket. It is printed at once, because the
    /// peers see the closing and may end the job before this rank has told why.
    pub fn shortage(&self, call: &str, cause: io::Error) -> Error {
        let error = self.descriptors.explain(call, cause);
        io::stderr()
            .write_all(format!("mica: btl tcp: {error}\n").as_bytes())
            .ok();
        error
    }

    #[inline]
    pub fn end_bursts(&mut self) {
        self.turn += 1;
        while let Some(key) = self.bursting.pop() {
            if let Some(Connection { socket, burst, .. }) = self.connections.get_mut(key) {
                burst.end(socket);
            }
        }
    }

    /// Part of a burst has arrived on a connection, which `is_listed` already or not.
    pub fn owe_ack(&mut self, key: usize, is_listed: bool) {
        if self.unacknowledged.is_empty() {
            self.acknowledge_at = Instant::now() + ACK_DELAY;
        }
        if !is_listed {
            self.unacknowledged.push(key);
        }
    }

    /// Sends the acknowledgements that the kernel would delay for 40 ms.
    fn acknowledge(&mut self) {
        while let Some(key) = self.unacknowledged.pop() {
            if let Some(Connection { socket, reader, .. }) = self.connections.get_mut(key)
                && std::mem::take(&mut reader.owes_ack)
            {
                burst::acknowledge(socket);
            }
        }
    }
}

/// What all modules hold if every pair of ranks dials at the same moment.
fn most_sockets(host: &Host, config: &Config, network: &Network) -> u64 {
    let modules = network.interfaces.len() as u64 * u64::from(config.links);
    let peers = if host.job().is_open {
        ASSUMED_PEERS
    } else {
        host.job().size
    };
    modules * (2 * u64::from(peers) + 2)
}
