//! Datagrams between the socket and the peers' channels, and the channels' timers.

use std::fmt;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use mica_framework::btl::prelude::*;
use mica_framework::kit::{Detector, Observation, Suspicion};

use crate::addresses::Addresses;
use crate::params::Config;
use crate::paths::Paths;
use crate::protocol::{BATCH, Channel, Limits, Stores};
use crate::socket::{self, Datagram, Packets, Socket};
use crate::wire::{Head, OVERHEAD, PROBE, Start};

/// The least that `btl_rxd_max_datagram` allows.
const SMALLEST_DATAGRAM: usize = 512;
/// What any IPv6 route carries, for a peer whose route is down when it is first used.
const SAFE_DATAGRAM: usize = 1232;
/// After this much silence, each probe tries another of the peer's addresses.
const PATH_PATIENCE: Duration = Duration::from_millis(100);

struct Remote {
    channel: Channel,
    paths: Paths,
    suspicion: Suspicion,
    /// It is in `Traffic::active`.
    is_active: bool,
    /// A datagram has come from it.
    is_heard: bool,
}

/// Everything between the `Btl` calls and the socket.
pub struct Traffic {
    host: Host,
    pub socket: Socket,
    addresses: Addresses,
    stores: Stores,
    remotes: PeerMap<Remote>,
    /// The peers in `remotes`, and of those the ones whose channel may have a deadline.
    known: Vec<PeerId>,
    active: Vec<PeerId>,
    /// No active channel's deadline is before this.
    due: Option<Instant>,
    /// Peers that were reported lost. What still comes from them is ignored.
    gone: PeerMap<()>,
    /// Peers to report, once the socket is empty.
    pub leaving: Vec<(PeerId, Error)>,
    max_datagram: usize,
    credit: usize,
    pub detector: Detector,
    /// How many segments were sent again to peers that are gone, and their bytes.
    past_repeats: (u64, u64),
}

impl Traffic {
    pub fn new(host: &Host, config: &Config, socket: Socket) -> Result<Self> {
        let fragment = config.max_send_size.0 + size_of::<Start>();
        // A first flight of datagrams should fit the peer's buffer, which is likely as ours.
        let fitting = (socket.capacity()? / 32).max(SMALLEST_DATAGRAM);
        Ok(Self {
            host: host.clone(),
            socket,
            addresses: Addresses::open(host)?,
            stores: Stores::new(config.pool, fragment.div_ceil(SMALLEST_DATAGRAM - OVERHEAD)),
            remotes: PeerMap::default(),
            known: Vec::new(),
            active: Vec::new(),
            due: None,
            gone: PeerMap::default(),
            leaving: Vec::new(),
            max_datagram: config.max_datagram.0.min(fitting),
            credit: config.window.0,
            detector: Detector::within(config.timeout, "btl_rxd_timeout"),
            past_repeats: (0, 0),
        })
    }

    /// Adds ways to a peer, and makes its channel if it has none.
    pub fn add_paths(
        &mut self,
        (peer, name): (PeerId, u64),
        targets: &[SocketAddr],
        are_proven: bool,
    ) -> Result<()> {
        if self.gone.get(peer).is_some() {
            return Err(Error::peer_lost("it has ended"));
        }
        let _span = tracing::debug_span!("connect", peer = peer.0).entered();
        let remote = self.remotes.get_or_insert_with(peer, || {
            self.known.push(peer);
            let limits = Limits {
                segment: self.max_datagram - OVERHEAD,
                credit: self.credit,
            };
            Remote {
                channel: Channel::new(peer, limits, Instant::now()),
                paths: Paths::new(name),
                suspicion: Suspicion::default(),
                is_active: false,
                is_heard: false,
            }
        });
        for &target in targets {
            remote.paths.add(&mut self.addresses, target, are_proven)?;
            let largest = socket::largest_datagram(target).unwrap_or(SAFE_DATAGRAM);
            let segment = &mut remote.channel.limits.segment;
            *segment = (largest.max(SMALLEST_DATAGRAM) - OVERHEAD).min(*segment);
            tracing::debug!(peer = peer.0, segment, "a path leads to {target}");
        }
        Ok(())
    }

    /// Takes a whole fragment, or none of it.
    #[inline]
    pub fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> bool {
        let remote = self.remotes.get_mut(to);
        let is_taken = remote.is_some_and(|r| r.channel.send(&mut self.stores, header, payload));
        if is_taken {
            self.transmit(to, Instant::now());
        }
        is_taken
    }

    /// Sends what the peer's channel has ready, and notes its next deadline.
    #[inline]
    fn transmit(&mut self, peer: PeerId, now: Instant) {
        let Some(remote) = self.remotes.get_mut(peer) else {
            return;
        };
        let (me, name) = (self.host.job().name, remote.paths.name);
        loop {
            let is_silent = remote.channel.silence() >= PATH_PATIENCE;
            let batch = remote.channel.transmit(&self.stores, now);
            let Some((first, _)) = batch.first() else {
                break;
            };
            if is_silent && first.has(PROBE) {
                tracing::trace!(peer = peer.0, "no answer, so the probe takes the next path");
                remote.paths.try_next();
            }
            let mut heads = ArrayVec::<_, { BATCH + 1 }>::new();
            for &(control, body) in &batch {
                heads.push(Head::new(me, name, control, body).seal(body, &self.host));
            }
            let mut datagrams = ArrayVec::<Datagram<'_>, { BATCH + 1 }>::new();
            for (head, (_, body)) in heads.iter().zip(&batch) {
                datagrams.push([IoSlice::new(head), IoSlice::new(body)]);
            }
            if let Some(target) = remote.paths.current(&self.addresses) {
                self.socket.send(target, &datagrams);
            }
            if batch.len() < BATCH {
                break;
            }
        }
        if let Some(deadline) = remote.channel.deadline() {
            self.due = Some(self.due.map_or(deadline, |due| due.min(deadline)));
            if !std::mem::replace(&mut remote.is_active, true) {
                self.active.push(peer);
            }
        }
    }

    /// Handles up to `most` packets from the socket, and returns how many there were.
    #[inline]
    pub fn receive(
        &mut self,
        packets: &mut Packets,
        most: usize,
        inbox: &mut Inbox<'_>,
    ) -> Result<usize> {
        self.socket.receive(packets, most);
        if packets.count() == 0 {
            return Ok(0);
        }
        let (now, mut latest) = (Instant::now(), None);
        for index in 0..packets.count() {
            let mut rest = packets.bytes(index);
            while let Some((head, body)) = Head::open(&mut rest, &self.host) {
                let is_mine = head.to.get() == self.host.job().name;
                let Some(peer) = is_mine
                    .then(|| self.host.identify(head.from.get()))
                    .flatten()
                else {
                    continue;
                };
                // One answer serves a run of datagrams from the same peer.
                if let Some(previous) = latest.replace(peer).filter(|&other| other != peer) {
                    self.transmit(previous, now);
                }
                self.accept(peer, (head, body), || packets.address(index), now, inbox)?;
            }
        }
        if let Some(peer) = latest {
            self.transmit(peer, now);
        }
        Ok(packets.count())
    }

    #[inline]
    fn accept(
        &mut self,
        peer: PeerId,
        (head, body): (Head, &[u8]),
        source: impl Fn() -> Option<SocketAddr>,
        now: Instant,
        inbox: &mut Inbox<'_>,
    ) -> Result<()> {
        if self.remotes.get(peer).is_none() && self.gone.get(peer).is_none() {
            self.add_paths((peer, head.from.get()), source().as_slice(), true)?;
        }
        let Some(remote) = self.remotes.get_mut(peer) else {
            return Ok(());
        };
        let had_ended = remote.channel.has_ended();
        let is_newest = remote
            .channel
            .receive(&mut self.stores, (head.control, body), now, inbox);
        if remote.channel.silence().is_zero() {
            self.detector
                .observe(&mut remote.suspicion, Observation::Answered, now);
        }
        let is_first = !std::mem::replace(&mut remote.is_heard, true);
        if (is_first || (is_newest && head.control.has(PROBE)))
            && let Some(source) = source()
        {
            remote.paths.follow(&mut self.addresses, source)?;
        }
        if remote.channel.has_ended() && !had_ended {
            self.leaving
                .push((peer, Error::peer_lost("it has closed its socket")));
        }
        Ok(())
    }

    /// Reads the kernel's reports of datagrams that met a closed port.
    #[cold]
    pub fn receive_refusals(&mut self, packets: &mut Packets) {
        while self.socket.has_errors {
            self.socket.receive_refusal(packets);
            if packets.count() == 0 {
                continue;
            }
            // Anyone can send an ICMP error, but only on the path can they quote a genuine head.
            let head = Head::open_quoted(packets.bytes(0), &self.host);
            let peer = head.and_then(|head| self.host.identify(head.to.get()));
            if let Some((peer, address)) = peer.zip(packets.address(0))
                && let Some(remote) = self.remotes.get_mut(peer)
                && let Some(refused) = remote.paths.refused(&mut self.addresses, &address)
            {
                let verdict = self
                    .detector
                    .observe(&mut remote.suspicion, refused, Instant::now());
                self.leaving.extend(verdict.map(|cause| (peer, cause)));
            }
        }
    }

    /// When [`run_timers`](Self::run_timers) has work, at the earliest.
    #[inline]
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Lets each active channel send what is due. With `is_leaving_cpu`, acknowledgements wait no
    /// longer for replies.
    pub fn run_timers(&mut self, now: Instant, is_leaving_cpu: bool) {
        self.due = None;
        let mut active = std::mem::take(&mut self.active);
        active.retain(|&peer| {
            if is_leaving_cpu && let Some(remote) = self.remotes.get_mut(peer) {
                remote.channel.acknowledge_now(now);
            }
            self.transmit(peer, now);
            let Some(remote) = self.remotes.get_mut(peer) else {
                return false;
            };
            if !remote.channel.silence().is_zero() {
                let probes = Probes(remote.paths.current(&self.addresses));
                let unanswered = Observation::Unanswered(&probes);
                let verdict = self
                    .detector
                    .observe(&mut remote.suspicion, unanswered, now);
                self.leaving.extend(verdict.map(|cause| (peer, cause)));
            }
            remote.is_active = remote.channel.deadline().is_some();
            remote.is_active
        });
        self.active = active;
    }

    /// Probes the peers that have been quiet for `interval`.
    pub fn keep_alive(&mut self, now: Instant, interval: Duration) {
        self.for_each_peer(now, |channel, _| channel.keep_alive(now, interval));
    }

    /// Tells every peer that this side is closing.
    pub fn close(&mut self) {
        self.for_each_peer(Instant::now(), Channel::close);
    }

    fn for_each_peer(&mut self, now: Instant, act: impl Fn(&mut Channel, &mut Stores)) {
        for index in 0..self.known.len() {
            if let Some(remote) = self.remotes.get_mut(self.known[index]) {
                act(&mut remote.channel, &mut self.stores);
                self.transmit(self.known[index], now);
            }
        }
    }

    /// Reports the peers that are leaving, and counts them.
    #[cold]
    pub fn report_losses(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let count = self.leaving.len();
        for (peer, cause) in std::mem::take(&mut self.leaving) {
            if self.release(peer)? {
                tracing::info!(peer = peer.0, "giving up: {cause}");
                self.gone.insert(peer, ());
                inbox.lost(peer, cause);
            }
        }
        Ok(count)
    }

    /// Frees a peer's channel and paths, and says whether it had any.
    fn release(&mut self, peer: PeerId) -> Result<bool> {
        let Some(Remote { channel, paths, .. }) = self.remotes.remove(peer) else {
            return Ok(false);
        };
        self.past_repeats = add(self.past_repeats, channel.repeats());
        channel.release(&mut self.stores);
        self.known.retain(|&other| other != peer);
        paths.release(&mut self.addresses).map(|()| true)
    }

    /// Drops all that is known of a peer. The host no longer identifies its datagrams.
    pub fn forget(&mut self, peer: PeerId) {
        self.gone.remove(peer);
        if let Err(cause) = self.release(peer) {
            tracing::warn!(peer = peer.0, "its paths stay in the av: {cause}");
        }
    }

    pub fn has_peers(&self) -> bool {
        !self.known.is_empty()
    }

    /// Whether every peer has acknowledged every fragment.
    pub fn is_flushed(&self) -> bool {
        self.channels().all(Channel::is_flushed)
    }

    /// How many segments were sent again, and their bytes.
    pub fn repeats(&self) -> (u64, u64) {
        self.channels()
            .map(Channel::repeats)
            .fold(self.past_repeats, add)
    }

    fn channels(&self) -> impl Iterator<Item = &Channel> {
        let channel = |&peer| Some(&self.remotes.get(peer)?.channel);
        self.known.iter().filter_map(channel)
    }
}

fn add(left: (u64, u64), right: (u64, u64)) -> (u64, u64) {
    (left.0 + right.0, left.1 + right.1)
}

/// The unanswered probes to an address, as an error names them.
struct Probes(Option<SocketAddr>);

impl fmt::Display for Probes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to = self.0.map(|address| format!(" to {address}"));
        let to = to.unwrap_or_default();
        write!(
            formatter,
            "probes{to}, which a stopped process leaves unanswered too"
        )
    }
}
