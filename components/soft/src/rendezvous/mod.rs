//! Messages that wait for their receive: offer, accept, bytes, done.
//!
//! The receiver accepts ranges of the message and counts the bytes that land. `Done` is sent only
//! where the sender cannot know by itself that its buffer is free: after a get, and over a link
//! that can break, where it starts over from that buffer and so needs no copy.

mod receiver;
mod sender;

use std::collections::VecDeque;
use std::ops::Range;

use mica_framework::mtl::prelude::*;
use slotmap::{Key, KeyData, SlotMap, new_key_type};

use crate::direct::Registered;
use crate::method::Trial;
use crate::state::State;
use crate::wire::{Accept, Data, Offer};

// Ids are not reused soon, so a late frame cannot be taken for another message's.
new_key_type! {
    pub struct SendId;
    pub struct ReceiveId;
}

pub struct Sending {
    pub send: Outgoing,
    registered: Option<Registered>,
    /// What the receiver last asked for.
    accepted: Option<Accept>,
    attempt: u8,
    /// A fragment of this attempt has gone.
    has_begun: bool,
    /// Bytes that have gone as fragments in the first attempt.
    streamed: usize,
}

pub struct Receiving {
    pub receive: Incoming,
    envelope: Envelope,
    offer: Offer,
    registered: Option<Registered>,
    will_confirm: bool,
    attempt: u8,
    arrived: usize,
    trial: Option<Trial>,
}

impl Receiving {
    /// A message that is too long is cut to the buffer.
    fn wanted(&self) -> usize {
        self.offer.len.min(self.receive.size())
    }

    /// Whether the fragment belongs to the latest attempt, which it may itself begin.
    fn admits(&mut self, from: PeerId, data: Data, len: usize) -> bool {
        let age = self.attempt.wrapping_sub(data.attempt) as i8;
        let fits = self.envelope.peer == from && data.offset + len <= self.wanted();
        if fits && age < 0 {
            (self.attempt, self.arrived) = (data.attempt, 0);
        }
        fits && age <= 0
    }
}

/// Part of a message that is going out as fragments.
pub struct Stream {
    send: SendId,
    receive: u64,
    rest: Range<usize>,
}

#[derive(Default)]
pub struct Rendezvous {
    pub sends: SlotMap<SendId, Sending>,
    pub receives: SlotMap<ReceiveId, Receiving>,
    /// Matched, and not accepted yet.
    matches: VecDeque<ReceiveId>,
    /// What `packed` holds, so that a full route does not cause packing again and again.
    packed: Vec<u8>,
    packed_piece: Option<(SendId, Range<usize>)>,
}

impl Rendezvous {
    #[inline]
    pub fn has_matches(&self) -> bool {
        !self.matches.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }

    pub fn landing(&mut self, from: PeerId, data: Data, len: usize) -> Option<&mut UninitSlice> {
        let receiving = self.receives.get_mut(id(data.receive))?;
        let is_admitted = receiving.admits(from, data, len);
        let buffer = receiving.receive.bytes_mut().filter(|_| is_admitted)?;
        Some(&mut buffer[data.offset..][..len])
    }

    fn sending(&mut self, from: PeerId, send: u64) -> Option<&mut Sending> {
        self.sends
            .get_mut(id(send))
            .filter(|sending| sending.send.envelope().peer == from)
    }
}

fn id<Id: Key>(word: u64) -> Id {
    KeyData::from_ffi(word).into()
}

fn word(id: impl Key) -> u64 {
    id.data().as_ffi()
}

impl State {
    /// Fails every rendezvous with the peer.
    pub fn abandon_rendezvous(&mut self, peer: PeerId, cause: &Error) {
        let sends = self
            .rendezvous
            .sends
            .iter()
            .filter(|(_, it)| it.send.envelope().peer == peer);
        for id in sends.map(|(id, _)| id).collect::<Vec<_>>() {
            self.end_send(id, |send| send.fail(cause.clone()));
        }
        let receives = self
            .rendezvous
            .receives
            .iter()
            .filter(|(_, it)| it.envelope.peer == peer);
        for id in receives.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail_receive(id, cause.clone());
        }
    }
}
