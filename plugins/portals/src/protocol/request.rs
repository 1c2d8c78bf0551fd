//! The state of each send, receive and search that the protocol holds.

use mica_framework::Span;
use mica_framework::kit::{FlatReceive, FlatSend};
use mica_framework::mtl::prelude::*;

use crate::network::{Entry, Token};
use crate::wire::Long;

pub enum Request {
    Send(Send),
    Receive(Receive),
    /// A search for an unmatched message.
    Search,
}

pub struct Send {
    pub to: Envelope,
    pub len: usize,
    /// `None` once it has completed, which a copied send does at once.
    pub flat: Option<FlatSend>,
    pub way: Way,
    /// The interface has its put, and has not answered.
    pub is_put: bool,
    pub is_accepted: bool,
}

#[derive(Clone, Copy)]
pub enum Way {
    Block(usize),
    UserBuffer,
    /// A long message that has no key yet.
    Waiting,
    Long(Long, Registration),
}

/// The steps of a long message. A deferred one takes them for each piece.
#[derive(Clone, Copy)]
pub enum Registration {
    None,
    /// With whether the coming get is the last.
    Linking(Entry, bool),
    Linked(Entry, bool),
    Fetched,
}

impl Send {
    pub fn new(to: Envelope, len: usize, flat: Option<FlatSend>, way: Way) -> Self {
        Self {
            to,
            len,
            flat,
            way,
            is_put: false,
            is_accepted: false,
        }
    }

    /// The entry through which the peer can read its bytes.
    pub fn entry(&self) -> Option<Entry> {
        match self.way {
            Way::Long(_, Registration::Linking(entry, _) | Registration::Linked(entry, _)) => {
                Some(entry)
            }
            _ => None,
        }
    }

    pub fn span(&self) -> Span {
        let bytes = self.flat.as_ref().map_or(&[][..], FlatSend::message);
        // SAFETY: the request keeps these bytes until the interface has let go of them.
        unsafe { Span::new(bytes.as_ptr(), bytes.len()) }
    }
}

pub struct Receive {
    pub flat: FlatReceive,
    pub step: Step,
    /// Its place among the receives, while it is unmatched.
    pub order: u64,
}

#[derive(Clone, Copy)]
pub enum Step {
    Unposted,
    Posted(Entry),
    Fetching(Fetch),
}

/// What is held of an unexpected message.
pub enum Contents {
    Short(Vec<u8>),
    Long(Long),
}

impl Receive {
    pub fn new(handle: Incoming, order: u64) -> Self {
        Self {
            flat: FlatReceive::new(handle),
            step: Step::Unposted,
            order,
        }
    }

    /// The peer that it waits for, which may be a wildcard.
    pub fn source(&self) -> PeerId {
        match self.step {
            Step::Fetching(fetch) => fetch.message.peer,
            Step::Unposted | Step::Posted(_) => self.flat.envelope().peer,
        }
    }
}

/// How far the gets of a long message have come.
#[derive(Clone, Copy)]
pub struct Fetch {
    pub message: Envelope,
    pub long: Long,
    /// The bytes that fit the receive, and those of them that have come.
    pub wanted: usize,
    pub got: usize,
    /// The interface has its get, and so its buffer.
    pub is_getting: bool,
}

impl Fetch {
    /// The length of its next get, and whether that is the last.
    pub fn piece(&self, longest: usize) -> (usize, bool) {
        let rest = self.wanted - self.got;
        match self.long.is_deferred && rest > longest {
            true => (longest, false),
            false => (rest, true),
        }
    }
}

/// The search for the interface's oldest unmatched message. There is one at a time.
#[derive(Clone, Copy)]
pub enum Search {
    Idle,
    Asked { token: Token, reviews: u32 },
    Answered { is_found: bool },
}

impl Search {
    /// Drops an answer that nobody has taken, as it may be out of date.
    pub fn forget_answer(&mut self) {
        if let Self::Answered { .. } = self {
            *self = Self::Idle;
        }
    }
}
