//! All of a module's links: setting them up, watching them, and closing those that fail.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mica_framework::btl::prelude::*;

use crate::device::Device;
use crate::link::{Link, depths};
use crate::manager::{self, ConnectionManager};
use crate::memory::Pools;
use crate::params::Config;
use crate::queue::Completions;
use crate::wire::{Address, Hello, Stage};

/// A hello is repeated after this time plus a quarter of the time since the first.
const FIRST_REPEAT: Duration = Duration::from_millis(10);
const FIRST_CAPACITY: usize = 4096;

/// A link that is not up yet.
struct Call {
    peer: PeerId,
    began: Instant,
    repeat_at: Instant,
}

pub struct Links {
    table: PeerMap<Link>,
    count: usize,
    calls: Vec<Call>,
    failed: Vec<PeerId>,
    lost: HashSet<PeerId>,
    pub manager: ConnectionManager,
    pub completions: Arc<Completions>,
    /// The completion queue's size. It must hold every request at once, as overrun is fatal.
    capacity: usize,
    pub address: Address,
    pub host: Host,
    pub config: Config,
}

impl Links {
    pub fn new(device: &Arc<Device>, config: &Config, host: &Host) -> Result<Self> {
        let capacity = FIRST_CAPACITY.min(device.limits.max_cqe as usize);
        let completions = Arc::new(Completions::new(device, capacity)?);
        let manager = ConnectionManager::new(&completions)?;
        let (port, limits) = (&device.port, &device.limits);
        let address = Address {
            gid: port.gid.gid,
            manager: manager.number(),
            max_payload: config.max_send_size.0 as u32,
            credits: config.credits.get() as u16,
            lid: port.attributes.lid,
            mtu: port.attributes.active_mtu as u8,
            reads: limits
                .max_qp_rd_atom
                .min(limits.max_qp_init_rd_atom)
                .min(16) as u8,
            is_ethernet: device.is_ethernet().into(),
            has_atomics: device.has_atomics.into(),
        };
        Ok(Self {
            table: PeerMap::default(),
            count: 0,
            calls: Vec::new(),
            failed: Vec::new(),
            lost: HashSet::new(),
            manager,
            completions,
            capacity,
            address,
            host: host.clone(),
            config: config.clone(),
        })
    }

    /// Runs `work` on the peer's link, unless it has none or that has failed. An error fails it.
    #[inline]
    pub fn with<T>(
        &mut self,
        peer: PeerId,
        work: impl FnOnce(&mut Link) -> Result<T>,
    ) -> Option<T> {
        let link = self
            .table
            .get_mut(peer)
            .filter(|link| link.failure.is_none())?;
        work(link).map_err(|cause| self.fail(peer, cause)).ok()
    }

    /// The peer's link even if it has failed, for what arrived before that.
    #[inline]
    pub fn get(&mut self, peer: PeerId) -> Option<&mut Link> {
        self.table.get_mut(peer)
    }

    pub fn peers(&self) -> Vec<PeerId> {
        self.table.iter().map(|(peer, _)| peer).collect()
    }

    /// Marks the link for closing. The first cause is the one that is reported.
    #[cold]
    pub fn fail(&mut self, peer: PeerId, cause: Error) {
        if let Some(link) = self
            .table
            .get_mut(peer)
            .filter(|link| link.failure.is_none())
        {
            link.failure = Some(cause);
            self.failed.push(peer);
        }
    }

    /// Closes the links that have failed, and returns how many.
    #[inline]
    pub fn close_failed(&mut self, pools: &mut Pools, inbox: &mut Inbox<'_>) -> usize {
        let count = self.failed.len();
        while let Some(peer) = self.failed.pop() {
            if let Some(mut link) = self.table.remove(peer)
                && let Some(cause) = link.failure.take()
            {
                self.count -= 1;
                self.lost.insert(peer);
                link.close(cause, pools, inbox);
            }
        }
        count
    }

    /// The peer's id will not be named again.
    pub fn forget(&mut self, peer: PeerId) {
        self.lost.remove(&peer);
    }

    /// Makes a link unless there is one, and starts to call the peer.
    pub fn open(&mut self, peer: PeerId, name: u64, address: &Address) -> Result<()> {
        if self.lost.contains(&peer) {
            return Err(Error::peer_lost("its connection has ended"));
        }
        if self.table.get(peer).is_some() {
            return Ok(());
        }
        if let Some(obstacle) = self.address.obstacle(address) {
            return Err(Error::unreachable(obstacle));
        }
        self.make_room_for_completions()?;
        tracing::debug!("connecting to peer {}", peer.0);
        let link = Link::new(&self.completions, peer, name, *address, &self.config)?;
        self.table.insert(peer, link);
        self.count += 1;
        let began = Instant::now();
        self.calls.push(Call {
            peer,
            began,
            repeat_at: began + FIRST_REPEAT,
        });
        Ok(())
    }

    fn make_room_for_completions(&mut self) -> Result<()> {
        let (sends, receives) = depths(&self.config);
        let needed = 2 * manager::DEPTH + (self.count + 1) * (sends + receives);
        if needed > self.capacity {
            let largest = self.completions.device.limits.max_cqe as usize;
            let capacity = (2 * needed).min(largest).max(needed);
            self.completions.resize(capacity)?;
            self.capacity = capacity;
        }
        Ok(())
    }

    /// Tells the peer how far this end has come.
    pub fn send_hello(&mut self, peer: PeerId) {
        let Some(link) = self.table.get(peer) else {
            return;
        };
        let hello = link.hello(self.host.job().name, self.address);
        if let Err(cause) = self
            .manager
            .send(&hello, &link.address, &self.host, &self.config)
        {
            self.fail(peer, Error::unreachable(cause));
        }
    }

    pub fn on_hello(&mut self, hello: &Hello, inbox: &mut Inbox<'_>) {
        let Some(peer) = self
            .host
            .identify(hello.from)
            .filter(|peer| !self.lost.contains(peer))
        else {
            return;
        };
        if let Err(cause) = self.open(peer, hello.from, &hello.address) {
            // The peer will give up, but only this side knows why.
            tracing::warn!("btl verbs cannot accept a connection: {cause}");
            self.lost.insert(peer);
            return inbox.lost(peer, cause);
        }
        let Some(link) = self.table.get_mut(peer) else {
            return;
        };
        match link.on_hello(hello, &self.address, &self.config) {
            Ok(()) if hello.stage != Stage::Up => self.send_hello(peer),
            Ok(()) => {}
            Err(cause) => self.fail(peer, cause),
        }
    }

    /// Repeats the hellos that are due, and gives up on peers that have not answered in time.
    #[inline]
    pub fn repeat_calls(&mut self) {
        if self.calls.is_empty() {
            return;
        }
        let (now, limit) = (Instant::now(), self.config.connect_timeout);
        let mut calls = std::mem::take(&mut self.calls);
        calls.retain(|call| {
            self.table
                .get(call.peer)
                .is_some_and(|link| link.stage != Stage::Up)
        });
        for call in calls.iter_mut().filter(|call| call.repeat_at <= now) {
            // Time in which this process was stopped is not time in which the peer was silent.
            call.began += now - call.repeat_at;
            let (waited, left) = (
                now - call.began,
                Duration::from_secs(limit).saturating_sub(now - call.began),
            );
            if left.is_zero() {
                let cause = format!(
                    "it did not answer in {limit} s (btl_verbs_connect_timeout); check that it \
                     runs, and that both ranks chose a device, port and GID on the same fabric, or \
                     do without it by `--mca btl ^verbs`"
                );
                self.fail(call.peer, Error::unreachable(cause));
            } else {
                call.repeat_at = now + left.min(FIRST_REPEAT + waited / 4);
                self.send_hello(call.peer);
            }
        }
        self.calls = calls;
    }

    pub fn before_sleep(&self, wait: &mut WaitSet) {
        if !self.failed.is_empty() {
            wait.ready();
        }
        if let Some(next) = self.calls.iter().map(|call| call.repeat_at).min() {
            wait.within(next.saturating_duration_since(Instant::now()));
        }
    }
}
