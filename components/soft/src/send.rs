//! From a send to its frames.

use mica_framework::btl::Module;
use mica_framework::mtl::prelude::*;

use crate::channel::Wire;
use crate::routes;
use crate::state::{PeerState, State};
use crate::wire::{self, Kind, Words};

/// `len` bytes of a message from `offset`, packed if they must be.
pub fn bytes_of<'a>(
    send: &'a Outgoing,
    offset: usize,
    len: usize,
    packed: &'a mut Vec<u8>,
) -> &'a [u8] {
    if let Some(bytes) = send.bytes() {
        return &bytes[offset..][..len];
    }
    packed.resize(len, 0);
    send.read(offset, packed);
    packed
}

impl State {
    /// The way of a small message: written once, straight into the btl.
    #[inline(always)]
    pub fn try_send(&mut self, modules: &mut [Module], to: &Envelope, message: &[u8]) -> bool {
        let Some(peer) = self.peers.get_mut(to.peer) else {
            return false;
        };
        if message.len() >= peer.express_below {
            return false;
        }
        let wire = Wire {
            to: to.peer,
            modules,
            store: &mut self.store,
        };
        let is_sent = peer.credit.covers(message.len())
            && peer
                .channel
                .send_counted(wire, Kind::Eager, wire::envelope_word(to), message);
        if is_sent {
            peer.credit.spend(message.len());
        }
        is_sent
    }

    pub fn send(&mut self, modules: &mut [Module], send: Outgoing) {
        let to = send.envelope().peer;
        match self.connect(modules, to) {
            // The address of a peer that has been heard from is on its way, through the host.
            Err(cause)
                if cause.kind() != ErrorKind::PeerUnknown || self.peers.get(to).is_none() =>
            {
                send.fail(cause)
            }
            _ => self.enlist(to).sends.push_back(send),
        }
    }

    /// Finds the routes to a peer on first use. An error means that nothing can be sent to it.
    pub fn connect(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        self.peers
            .get(to)
            .and_then(|peer| peer.refusal(to))
            .map_or(Ok(()), Err)?;
        self.find_routes(modules, to)
    }

    pub fn find_routes(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        if self
            .peers
            .get(to)
            .is_some_and(|peer| !peer.channel.routes.is_empty())
        {
            return Ok(());
        }
        let known = self.host.peer(to)?;
        let found = routes::find(&known, modules, &self.passed_over);
        let (routes, share) = found.inspect_err(|cause| self.fail_peer(to, cause.clone()))?;
        for route in &routes {
            if !self.polled.contains(&route.module) {
                self.polled.push(route.module);
            }
        }
        let caps = routes[0].caps;
        // A key is good for one module only; a broken link could repeat a put; and a peer that can
        // be removed must not be writing into this process then.
        let is_direct = caps.direct_from > 0
            && routes.len() == 1
            && !caps.interruptible
            && !self.host.job().is_open;
        let peer = self.enlist(to);
        peer.direct_from = is_direct.then_some(caps.direct_from);
        peer.name = Some(known.to_string());
        peer.credit.open(share);
        peer.eager_limit = caps.eager_limit;
        peer.channel.open(routes);
        Ok(())
    }

    /// Sends what the btls have room for, and returns how many steps that was.
    #[inline(never)]
    pub fn work_off(&mut self, modules: &mut [Module]) -> usize {
        let mut steps = self.accept_matches(modules);
        steps += self.send_backlog(modules);
        // After the backlog, so that a sender starts on its half while this side copies the other.
        while self.transfers.has_work() {
            let started = self.start_transfers(modules);
            steps += started + self.send_backlog(modules);
            if started == 0 {
                break;
            }
        }
        steps
    }

    fn send_backlog(&mut self, modules: &mut [Module]) -> usize {
        let (mut steps, mut place) = (0, 0);
        while let Some(&to) = self.backlog.get(place) {
            if self.send_to(modules, to, &mut steps) {
                self.peer(to).is_in_backlog = false;
                self.backlog.swap_remove(place);
            } else {
                place += 1;
            }
        }
        steps
    }

    /// Says whether the peer can leave the backlog.
    fn send_to(&mut self, modules: &mut [Module], to: PeerId, steps: &mut usize) -> bool {
        if self.peer(to).channel.routes.is_empty() && self.peer(to).failure.is_none() {
            match self.find_routes(modules, to) {
                Ok(()) => *steps += 1,
                // If it is added later, that puts it back.
                Err(cause) if cause.kind() == ErrorKind::PeerUnknown => {
                    return true;
                }
                Err(cause) => self.fail_peer(to, cause),
            }
        }
        let Some(peer) = self.peers.get_mut(to).filter(|peer| peer.failure.is_none()) else {
            *steps += 1;
            return true;
        };
        if !send_controls(
            peer,
            Wire {
                to,
                modules,
                store: &mut self.store,
            },
            steps,
        ) {
            return false;
        }
        while !self.peer(to).sends.is_empty() && self.send_first(modules, to) {
            *steps += 1;
        }
        while self.stream_fragment(modules, to) {
            *steps += 1;
        }
        let peer = self.peers.get_or_insert_with(to, PeerState::default);
        let store = &mut self.store;
        // Sending may have queued a request for a loan, or an offer.
        if !peer.controls.is_empty() && !send_controls(peer, Wire { to, modules, store }, steps) {
            return false;
        }
        if peer.sends.is_empty() && peer.refusal(to).is_none() {
            peer.credit.forget_refusal();
            let whole = peer.channel.max_payload.min(peer.eager_limit);
            let lent = self.lend_from.filter(|_| peer.channel.keeps_frames);
            peer.express_below = (whole + 1).min(lent.unwrap_or(usize::MAX));
        }
        peer.sends.is_empty() && peer.streams.is_empty() && peer.controls.is_empty()
    }

    /// Sends one frame of the peer's oldest queued send, if there is room.
    fn send_first(&mut self, modules: &mut [Module], to: PeerId) -> bool {
        let Some(peer) = self.peers.get_mut(to) else {
            return false;
        };
        let Some(send) = peer.sends.front() else {
            return false;
        };
        let (len, word) = (send.size(), wire::envelope_word(&send.envelope()));
        let piece = peer.channel.max_payload;
        let (kind, range) = match peer.pieces_sent {
            Some(offset) => (Kind::Piece, offset..len.min(offset + piece)),
            None if send.mode() == SendMode::Synchronous || len > peer.eager_limit => {
                return self.offer_first(modules, to);
            }
            None if !peer.credit.covers(len) => {
                return !self.borrow(to) && self.offer_first(modules, to);
            }
            None if len <= piece
                && peer.channel.keeps_frames
                && self.lend_from.is_some_and(|least| len >= least)
                && send.bytes().is_some() =>
            {
                return self.lend_first(modules, to, word);
            }
            None if len <= piece => (Kind::Eager, 0..len),
            None => (Kind::Begin, 0..0),
        };
        let length = Words::new([len as u64]);
        let payload = match kind {
            Kind::Begin => length.bytes(),
            _ => bytes_of(send, range.start, range.len(), &mut self.packed),
        };
        if !peer.channel.send_counted(
            Wire {
                to,
                modules,
                store: &mut self.store,
            },
            kind,
            word,
            payload,
        ) {
            return false;
        }
        if kind != Kind::Piece {
            peer.credit.spend(len);
        }
        peer.pieces_sent = (range.end < len).then_some(range.end);
        if let Some(send) = peer.sends.pop_front_if(|_| range.end == len) {
            send.complete();
        }
        true
    }

    /// Sends the peer's oldest queued send straight from its buffer, if there is room.
    fn lend_first(&mut self, modules: &mut [Module], to: PeerId, word: u64) -> bool {
        let Some(peer) = self.peers.get_mut(to) else {
            return false;
        };
        let Some(send) = peer.sends.pop_front() else {
            return false;
        };
        let (len, store) = (send.size(), &mut self.store);
        let lent = peer.channel.lend(Wire { to, modules, store }, word, send);
        lent.map(|()| peer.credit.spend(len))
            .map_err(|send| peer.sends.push_front(send))
            .is_ok()
    }

    /// Cancels a send that has not left, or asks the receiver to give its offer back.
    pub fn cancel_send(&mut self, id: OperationId, envelope: &Envelope) {
        let Some(peer) = self.peers.get_mut(envelope.peer) else {
            return;
        };
        match peer.sends.iter().position(|send| send.id() == id) {
            Some(0) if peer.pieces_sent.is_some() => {}
            Some(place) => peer.sends.remove(place).map_or((), Outgoing::cancelled),
            None => self.withdraw(id, envelope),
        }
    }
}

/// Says whether all went.
fn send_controls(peer: &mut PeerState, mut wire: Wire<'_>, steps: &mut usize) -> bool {
    if !peer.channel.catch_up(wire.again()) {
        return false;
    }
    while let Some(control) = peer.controls.front() {
        if !peer.channel.send(
            wire.again(),
            control.kind,
            control.word,
            control.payload.bytes(),
        ) {
            return false;
        }
        peer.controls.pop_front();
        *steps += 1;
    }
    true
}
