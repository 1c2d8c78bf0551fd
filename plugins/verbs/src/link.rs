//! The reliable connection to one peer.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use mica_framework::btl::prelude::*;
use mica_framework::btl::{Atomic, Transfer};
use zerocopy::IntoBytes;

use crate::device::Device;
use crate::flow::{Flow, Path};
use crate::memory::{Buffer, Pools, Staged};
use crate::params::Config;
use crate::queue::{Completions, QueuePair, Remote};
use crate::sys::*;
use crate::wire::{Address, Footer, Hello, Kind, SMALL_PACKET, Stage};

/// Receive buffers for the packets that take no credit: two that return each kind of credit,
/// an offer, its revocation, a release and a goodbye.
pub const SPARE_BUFFERS: usize = 8;

/// A request in the send queue.
enum Work {
    Packet(Staged),
    /// The last piece of a put or get, or an atomic.
    Transfer(u64),
    /// Another piece, or a probe.
    Other,
}

/// The number of requests in a link's send queue and in its receive queue.
pub fn depths(config: &Config) -> (usize, usize) {
    let receives = config.credits.get() + SPARE_BUFFERS;
    (2 * receives + 16, receives)
}

pub struct Link {
    pair: QueuePair,
    pub peer: PeerId,
    pub name: u64,
    pub address: Address,
    pub stage: Stage,
    first_packet: u32,
    pub flow: Flow,
    /// Packets that wait for the link to come up.
    held: Vec<Staged>,
    in_flight: VecDeque<Work>,
    send_depth: usize,
    /// Receive buffers, which are filled and posted again in a circle.
    buffers: Buffer,
    buffer_size: usize,
    buffer_count: usize,
    next_buffer: usize,
    ring: Option<Buffer>,
    /// Whether the peer may be given a ring.
    pub may_have_ring: bool,
    /// Why the link must be closed. Nothing more is sent on it.
    pub failure: Option<Error>,
}

impl Link {
    pub fn new(
        completions: &Arc<Completions>,
        peer: PeerId,
        name: u64,
        address: Address,
        config: &Config,
    ) -> Result<Self> {
        let (send_depth, buffer_count) = depths(config);
        let buffer_size = (config.max_send_size.0 + Footer::SIZE).next_multiple_of(64);
        let buffers = Buffer::new(
            &completions.device,
            buffer_count * buffer_size,
            IBV_ACCESS_LOCAL_WRITE,
        )?;
        let pair = QueuePair::reliable(completions, peer, send_depth, buffer_count)?;
        for index in 0..buffer_count {
            pair.receive(buffers.entry(index * buffer_size, buffer_size))?;
        }
        Ok(Self {
            pair,
            peer,
            name,
            address,
            stage: Stage::Calling,
            // Random, so that stray packets for an earlier pair of this number do not fit.
            first_packet: RandomState::new().hash_one(name) as u32 & 0xff_ffff,
            flow: Flow::new(config.credits.get() as u16),
            held: Vec::new(),
            in_flight: VecDeque::with_capacity(send_depth),
            send_depth,
            buffers,
            buffer_size,
            buffer_count,
            next_buffer: 0,
            ring: None,
            may_have_ring: false,
            failure: None,
        })
    }

    pub fn hello(&self, from: u64, address: Address) -> Hello {
        let (queue_pair, first_packet) = (self.pair.number(), self.first_packet);
        Hello {
            from,
            to: self.name,
            stage: self.stage,
            queue_pair,
            first_packet,
            address,
        }
    }

    pub fn on_hello(&mut self, hello: &Hello, mine: &Address, config: &Config) -> Result<()> {
        if self.stage == Stage::Calling {
            self.pair.connect(mine, self.first_packet, hello, config)?;
            self.stage = Stage::Ready;
            self.may_have_ring = match config.eager_rdma.as_str() {
                "auto" => self.pair.places_writes_in_order(),
                choice => choice == "on",
            };
        }
        match hello.stage {
            Stage::Calling => Ok(()),
            Stage::Ready | Stage::Up => self.come_up(),
        }
    }

    fn come_up(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.stage, Stage::Up) != Stage::Up {
            tracing::debug!(
                "connected to peer {}, by queue pair {}",
                self.peer.0,
                self.pair.number()
            );
        }
        self.held.reverse();
        while let Some(packet) = self.held.pop() {
            self.post(packet, Path::Send)?;
        }
        Ok(())
    }

    /// Sends a packet for which [`Flow`] has given `path`. False if there is no room now.
    #[inline]
    pub fn send(
        &mut self,
        pools: &mut Pools,
        kind: Kind,
        path: Path,
        header: Header,
        payload: &[u8],
    ) -> Result<bool> {
        if self.room() == 0 {
            return Ok(false);
        }
        let Some((packet, bytes)) = pools.take(payload.len() + Footer::SIZE) else {
            return Ok(false);
        };
        let (front, back) = bytes.split_at_mut(payload.len());
        front.copy_from_slice(payload);
        back.copy_from_slice(self.flow.seal(kind, path, header, payload.len()).as_bytes());
        match self.stage {
            Stage::Up => self.post(packet, path)?,
            _ => self.held.push(packet),
        }
        Ok(true)
    }

    /// Sends what the protocol itself needs sent. False if some of it has to wait.
    #[inline]
    pub fn send_due(&mut self, pools: &mut Pools) -> Result<bool> {
        while let Some((kind, header)) = self.flow.due() {
            if !self.send(pools, kind, Path::Send, header, &[])? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn post(&mut self, packet: Staged, path: Path) -> Result<()> {
        let entry = packet.entry;
        self.in_flight.push_back(Work::Packet(packet));
        let (opcode, remote) = match (path, self.flow.peer_ring) {
            (Path::Ring(slot), Some(ring)) => {
                let offset = (slot + 1) * SMALL_PACKET - entry.length as usize;
                (
                    IBV_WR_RDMA_WRITE,
                    Remote {
                        address: ring.address.wrapping_add(offset as u64),
                        ..ring
                    },
                )
            }
            _ => (IBV_WR_SEND, Remote::default()),
        };
        // SAFETY: the entry is a fragment's, and `in_flight` holds that until it completes.
        unsafe { self.pair.post(opcode, entry, remote) }
    }

    /// Free places in the send queue.
    #[inline]
    pub fn room(&self) -> usize {
        self.send_depth - self.in_flight.len() - self.held.len()
    }

    pub fn is_idle(&self) -> bool {
        self.room() == self.send_depth
    }

    /// Starts an RDMA read or write, in pieces of `largest` bytes for which there must be room.
    /// Even after an error, [`close`](Self::close) reports the transfer.
    pub fn transfer(
        &mut self,
        opcode: u32,
        transfer: &Transfer,
        lkey: u32,
        largest: usize,
    ) -> Result<()> {
        let len = transfer.local.len();
        self.in_flight
            .extend((1..len.div_ceil(largest)).map(|_| Work::Other));
        self.in_flight.push_back(Work::Transfer(transfer.token));
        for offset in (0..len).step_by(largest) {
            let piece = transfer.local.part(offset, largest.min(len - offset));
            let entry = ibv_sge {
                addr: piece.address() as u64,
                length: piece.len() as u32,
                lkey,
            };
            let address = transfer.remote_address.wrapping_add(offset as u64);
            let remote = Remote {
                address,
                key: transfer.remote_key as u32,
            };
            // SAFETY: a span is valid until its transfer is reported.
            unsafe { self.pair.post(opcode, entry, remote)? };
        }
        Ok(())
    }

    /// Starts an atomic, for which there must be room; otherwise like [`transfer`](Self::transfer).
    pub fn atomic(&mut self, atomic: Atomic, transfer: &Transfer, lkey: u32) -> Result<()> {
        self.in_flight.push_back(Work::Transfer(transfer.token));
        let entry = ibv_sge {
            addr: transfer.local.address() as u64,
            length: Atomic::SIZE as u32,
            lkey,
        };
        let remote = Remote {
            address: transfer.remote_address,
            key: transfer.remote_key as u32,
        };
        self.pair.post_atomic(entry, remote, atomic)
    }

    /// Makes the peer's device answer, without its CPU. If the peer has ended, this fails.
    pub fn probe(&mut self) -> Result<()> {
        if self.stage != Stage::Up || !self.is_idle() {
            return Ok(());
        }
        self.in_flight.push_back(Work::Other);
        // SAFETY: the entry is empty.
        unsafe {
            self.pair
                .post(IBV_WR_RDMA_WRITE, ibv_sge::default(), Remote::default())
        }
    }

    /// The oldest request of the send queue has completed.
    #[inline]
    pub fn on_sent(&mut self, pools: &mut Pools, inbox: &mut Inbox<'_>) {
        match self.in_flight.pop_front() {
            Some(Work::Packet(packet)) => pools.release(packet),
            Some(Work::Transfer(token)) => inbox.transferred(token, Ok(())),
            Some(Work::Other) | None => {}
        }
    }

    /// The oldest receive buffer holds `len` bytes.
    #[inline]
    pub fn on_received(&mut self, len: usize, inbox: &mut Inbox<'_>) -> Result<()> {
        if self.stage != Stage::Up {
            self.come_up()?;
        }
        // Writes that were posted before this packet have landed before it.
        self.poll_ring(inbox)?;
        let offset = self.next_buffer * self.buffer_size;
        self.next_buffer = (self.next_buffer + 1) % self.buffer_count;
        let packet = Footer::parse(self.buffers.bytes(offset, len.min(self.buffer_size)));
        let accepted = packet.filter(|(footer, _)| self.flow.accept(footer, Path::Send));
        let (footer, payload) = accepted.ok_or_else(broken_protocol)?;
        match footer.kind {
            Kind::Fragment => inbox.deliver(self.peer, Header::from_bytes(footer.header), payload),
            Kind::Bye => return Err(Error::peer_lost("it has closed the connection")),
            _ => {}
        }
        self.pair
            .receive(self.buffers.entry(offset, self.buffer_size))
    }

    /// Delivers the fragments in the ring whose turn has come, and returns how many.
    #[inline]
    pub fn poll_ring(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let mut count = 0;
        while let (Some(ring), Some(slot)) = (&self.ring, self.flow.polled_slot()) {
            let last_byte = (slot + 1) * SMALL_PACKET - 1;
            if !ring.is_flagged(last_byte) {
                break;
            }
            let packet = Footer::parse(ring.bytes(slot * SMALL_PACKET, SMALL_PACKET));
            let (footer, payload) = packet.ok_or_else(broken_protocol)?;
            if !self.flow.is_next(&footer) {
                break;
            }
            if !self.flow.accept(&footer, Path::Ring(slot)) {
                return Err(broken_protocol());
            }
            inbox.deliver(self.peer, Header::from_bytes(footer.header), payload);
            ring.flag(last_byte).store(0, Ordering::Release);
            count += 1;
        }
        Ok(count)
    }

    /// Offers the peer a ring. Without the memory for one, it goes on sending as before.
    #[cold]
    pub fn offer_ring(&mut self, device: &Arc<Device>) -> bool {
        if self.ring.is_none() {
            let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
            let slots = self.buffer_count - SPARE_BUFFERS;
            self.ring = Buffer::new(device, slots * SMALL_PACKET, access).ok();
        }
        self.may_have_ring = self.ring.is_some();
        if let Some(ring) = &self.ring {
            self.flow.offer(Remote {
                address: ring.entry(0, 0).addr,
                key: ring.region.remote_key(),
            });
        }
        self.may_have_ring
    }

    /// Ends the link, gives back what it holds, and reports the peer lost.
    pub fn close(mut self, cause: Error, pools: &mut Pools, inbox: &mut Inbox<'_>) {
        tracing::debug!("the connection to peer {} has ended: {cause}", self.peer.0);
        let _ = self.poll_ring(inbox);
        // Only now has the device let go of the fragments and of the callers' memory.
        drop(self.pair);
        for work in self
            .in_flight
            .into_iter()
            .chain(self.held.into_iter().map(Work::Packet))
        {
            match work {
                Work::Packet(packet) => pools.release(packet),
                Work::Transfer(token) => inbox.transferred(token, Err(cause.clone())),
                Work::Other => {}
            }
        }
        inbox.lost(self.peer, cause);
    }
}

#[cold]
fn broken_protocol() -> Error {
    Error::failed("it sent a packet that breaks the protocol")
}
