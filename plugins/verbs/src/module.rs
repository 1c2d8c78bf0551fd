//! The btl's interface, over the links.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mica_framework::Span;
use mica_framework::btl::prelude::*;
use mica_framework::btl::{Access, Atomic, AtomicOp, Registration, Started, Transfer};
use mica_framework::kit::{PathCounts, Ticker, discarding, has_device};
use slab::Slab;
use zerocopy::{FromBytes, IntoBytes};

use crate::device::Device;
use crate::flow::Path;
use crate::link::Link;
use crate::links::Links;
use crate::memory::{Pools, Region};
use crate::params::Config;
use crate::queue::Origin;
use crate::sys::*;
use crate::wire::{Address, Footer, Kind, Stage};

/// How often an idle link is probed for a peer that has ended.
const PROBE_PERIOD: Duration = Duration::from_secs(2);
/// How long closing waits for the last packets to be acknowledged.
const LINGER: Duration = Duration::from_secs(1);
const BATCH: usize = 32;

/// The paths that are counted, as indices of [`ROUTE_NAMES`].
#[derive(Clone, Copy)]
enum Route {
    Send,
    EagerRdma,
    Write,
    Read,
    Atomic,
}

const ROUTE_NAMES: [&str; 5] = ["send", "eager_rdma", "rdma_write", "rdma_read", "atomic"];

/// The links come first, so that the device has stopped before any memory goes.
pub struct Verbs {
    links: Links,
    pools: Pools,
    registrations: Slab<Region>,
    device: Arc<Device>,
    /// Completions that have been taken from the queue, and how many.
    batch: [ibv_wc; BATCH],
    taken: usize,
    /// Peers whose rings are polled.
    polled: Vec<PeerId>,
    /// Peers for which a packet of the protocol's own found no room.
    owed: Vec<PeerId>,
    probes: Ticker,
    counts: PathCounts<5>,
}

impl Btl for Verbs {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Vec<Self>> {
        if !config.requested && !has_device("infiniband") {
            return Err(Error::unavailable("there is no RDMA device"));
        }
        let device = Arc::new(Device::open(config)?);
        Ok(vec![Self {
            links: Links::new(&device, config, host)?,
            pools: Pools::new(&device, config.max_send_size.0 + Footer::SIZE, config.pool)?,
            registrations: Slab::new(),
            device,
            batch: [ibv_wc::default(); BATCH],
            taken: 0,
            polled: Vec::new(),
            owed: Vec::new(),
            probes: Ticker::new(PROBE_PERIOD),
            counts: PathCounts::new("verbs", ROUTE_NAMES),
        }])
    }

    fn caps(&self) -> Caps {
        let config = &self.links.config;
        Caps {
            eager_limit: config.eager_limit.0,
            latency: 4,
            bandwidth: 100_000,
            background: true,
            direct_from: config.rdma_from.0,
            ..Caps::send_up_to(config.max_send_size.0)
        }
    }

    fn address(&self) -> Vec<u8> {
        self.links.address.as_bytes().to_vec()
    }

    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let address = addresses
            .first()
            .and_then(|bytes| Address::read_from_bytes(bytes).ok());
        let address = address.ok_or_else(|| Error::unreachable("it has no RDMA device"))?;
        if peer.id == self.links.host.job().me {
            return Err(Error::unreachable("it is this process"));
        }
        self.links.open(peer.id, peer.name, &address)?;
        self.links.send_hello(peer.id);
        Ok(())
    }

    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        let sent = self.links.with(to, |link| {
            if let Some(path) = link.flow.path_for(payload.len())
                && link.send(&mut self.pools, Kind::Fragment, path, header, payload)?
            {
                let route = if path == Path::Send {
                    Route::Send
                } else {
                    Route::EagerRdma
                };
                self.counts.count(route as usize, payload.len());
                return Ok(Sent::Yes);
            }
            Ok(if link.stage == Stage::Up {
                Sent::Full
            } else {
                Sent::Connecting
            })
        });
        sent.unwrap_or(Sent::Full)
    }

    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let mut events = self.poll_rings(inbox);
        let early = std::mem::take(&mut self.taken);
        let taken = early + self.links.completions.poll(&mut self.batch[early..])?;
        for index in 0..taken {
            self.on_completion(self.batch[index], inbox)?;
        }
        events += taken;
        if taken > 0 {
            for peer in std::mem::take(&mut self.owed) {
                self.send_due(peer);
            }
        }
        // A full batch may have left behind what a failed link received before it failed.
        if taken < BATCH {
            events += self.links.close_failed(&mut self.pools, inbox);
        }
        self.links.repeat_calls();
        if self.probes.is_due() {
            for peer in self.links.peers() {
                self.links.with(peer, |link| link.probe());
            }
        }
        Ok(events)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        for index in 0..self.polled.len() {
            let peer = self.polled[index];
            self.links
                .get(peer)
                .into_iter()
                .for_each(|link| link.flow.revoke());
            self.send_due(peer);
            wait.poll();
        }
        let completions = &self.links.completions;
        // A completion from before the arming rings no bell, so look once more after it.
        let look = |()| completions.poll(&mut self.batch[self.taken..]);
        match completions.arm().and_then(look) {
            Ok(count) => self.taken += count,
            Err(_) => wait.poll(),
        }
        if self.taken > 0 {
            wait.ready();
        }
        wait.readable(completions.doorbell());
        self.links.before_sleep(wait);
        self.probes.before_sleep(wait);
    }

    fn describe(&self) -> String {
        let (name, port) = (&self.device.name, &self.device.port);
        let fabric = if self.device.is_ethernet() {
            "RoCE"
        } else {
            "InfiniBand"
        };
        let (number, index, gid) = (
            port.number,
            port.gid.gid_index,
            Ipv6Addr::from(port.gid.gid),
        );
        format!("{name} port {number}, {fabric}, GID {index} ({gid})")
    }

    fn register(&mut self, memory: Span, access: Access) -> Result<Registration> {
        let region = Region::register(&self.device, memory, access)?;
        let key = region.remote_key().into();
        Ok(Registration {
            handle: self.registrations.insert(region) as u64,
            key,
        })
    }

    fn deregister(&mut self, handle: u64) {
        self.registrations.try_remove(handle as usize);
    }

    fn put(&mut self, to: PeerId, transfer: &Transfer) -> Result<Started> {
        self.transfer(to, transfer, Route::Write, |link, key, largest| {
            link.transfer(IBV_WR_RDMA_WRITE, transfer, key, largest)
        })
    }

    fn get(&mut self, from: PeerId, transfer: &Transfer) -> Result<Started> {
        self.transfer(from, transfer, Route::Read, |link, key, largest| {
            link.transfer(IBV_WR_RDMA_READ, transfer, key, largest)
        })
    }

    fn atomic(&mut self, to: PeerId, atomic: Atomic, transfer: &Transfer) -> Result<Started> {
        let peer_lacks_them = self
            .links
            .get(to)
            .is_some_and(|link| link.address.has_atomics == 0);
        let is_known = [AtomicOp::ADD, AtomicOp::COMPARE_SWAP].contains(&atomic.op);
        if !self.device.has_atomics || peer_lacks_them || !is_known {
            return Err(Error::unsupported(
                "an atomic on these devices (btl_verbs_atomics)",
            ));
        }
        if transfer.local.len() != Atomic::SIZE {
            return Err(Error::invalid("an atomic needs one 64-bit word"));
        }
        self.transfer(to, transfer, Route::Atomic, |link, key, _| {
            link.atomic(atomic, transfer, key)
        })
    }

    fn forget(&mut self, peer: PeerId) {
        self.links.forget(peer);
    }

    fn counters(&self) -> Vec<Counter> {
        self.counts.counters()
    }
}

impl Verbs {
    #[inline]
    fn poll_rings(&mut self, inbox: &mut Inbox<'_>) -> usize {
        let mut events = 0;
        for index in (0..self.polled.len()).rev() {
            let peer = self.polled[index];
            let poll = |link: &mut Link| {
                let is_polled = link.flow.polled_slot().is_some();
                is_polled.then(|| link.poll_ring(inbox)).transpose()
            };
            match self.links.with(peer, poll).flatten() {
                None => drop(self.polled.swap_remove(index)),
                Some(0) => {}
                Some(fragments) => {
                    events += fragments;
                    self.send_due(peer);
                }
            }
        }
        events
    }

    #[inline]
    fn on_completion(&mut self, completion: ibv_wc, inbox: &mut Inbox<'_>) -> Result<()> {
        let (Origin { peer, is_receive }, len) =
            (Origin::of(&completion), completion.byte_len as usize);
        match (peer, completion.status, is_receive) {
            (PeerId::ANY, IBV_WC_SUCCESS, false) => self.links.manager.on_sent(),
            (PeerId::ANY, IBV_WC_SUCCESS, true) => {
                if let Some(hello) = self.links.manager.on_received(len, &self.links.host)? {
                    self.links.on_hello(&hello, inbox);
                }
            }
            (PeerId::ANY, ..) => return Err(self.device.completion_error(&completion)),
            (_, IBV_WC_SUCCESS, false) => {
                if let Some(link) = self.links.get(peer) {
                    link.on_sent(&mut self.pools, inbox);
                }
            }
            (_, IBV_WC_SUCCESS, true) => self.on_packet(peer, len, inbox),
            _ => self
                .links
                .fail(peer, self.device.completion_error(&completion)),
        }
        Ok(())
    }

    #[inline]
    fn on_packet(&mut self, peer: PeerId, len: usize, inbox: &mut Inbox<'_>) {
        let Config {
            eager_rdma_threshold,
            max_eager_rdma,
            ..
        } = self.links.config;
        let Some(link) = self.links.get(peer) else {
            return;
        };
        if let Err(cause) = link.on_received(len, inbox) {
            return self.links.fail(peer, cause);
        }
        if link.may_have_ring
            && link.flow.deserves_ring(eager_rdma_threshold)
            && self.polled.len() < max_eager_rdma
            && !self.polled.contains(&peer)
            && link.offer_ring(&self.device)
        {
            self.polled.push(peer);
        }
        self.send_due(peer);
    }

    #[inline]
    fn send_due(&mut self, peer: PeerId) {
        let all_sent = self.links.with(peer, |link| link.send_due(&mut self.pools));
        if all_sent == Some(false) && !self.owed.contains(&peer) {
            self.owed.push(peer);
        }
    }

    /// Has `post` start a transfer, given its local key and the largest piece, if there is room.
    fn transfer(
        &mut self,
        peer: PeerId,
        transfer: &Transfer,
        route: Route,
        post: impl FnOnce(&mut Link, u32, usize) -> Result<()>,
    ) -> Result<Started> {
        let (len, largest) = (
            transfer.local.len(),
            self.device.port.attributes.max_msg_sz.min(1 << 30) as usize,
        );
        if len == 0 {
            return Ok(Started::Done);
        }
        let region = self.registrations.get(transfer.handle as usize);
        let key = region
            .ok_or_else(|| Error::invalid("the memory is not registered"))?
            .local_key();
        let link = self.links.get(peer).filter(|link| link.failure.is_none());
        let link = link.ok_or_else(|| Error::unreachable("its connection has ended"))?;
        if link.stage != Stage::Up || link.room() < len.div_ceil(largest) {
            return match link.stage == Stage::Up && link.is_idle() {
                true => Err(Error::unsupported(
                    "a transfer that overfills the send queue",
                )),
                false => Ok(Started::Full),
            };
        }
        if let Err(cause) = post(link, key, largest) {
            self.links.fail(peer, cause);
        }
        self.counts.count(route as usize, len);
        Ok(Started::Pending)
    }

    /// Says goodbye to every peer, and waits until their devices have it.
    fn take_leave(&mut self, inbox: &mut Inbox<'_>) {
        let deadline = Instant::now() + LINGER;
        let (mut untold, mut busy) = (self.links.peers(), self.links.peers());
        while !busy.is_empty() && Instant::now() < deadline && self.progress(inbox).is_ok() {
            let mut bye = |link: &mut Link| {
                link.send(
                    &mut self.pools,
                    Kind::Bye,
                    Path::Send,
                    Header::default(),
                    &[],
                )
            };
            untold.retain(|&peer| self.links.with(peer, &mut bye) == Some(false));
            let is_busy = |link: &mut Link| Ok(!link.is_idle());
            busy.retain(|peer| {
                untold.contains(peer) || self.links.with(*peer, is_busy) == Some(true)
            });
            std::thread::yield_now();
        }
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        discarding(|inbox| self.take_leave(inbox));
    }
}
