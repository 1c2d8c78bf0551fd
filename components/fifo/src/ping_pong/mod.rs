//! Ping-pong buffers, which the two directions of a pair of fifos pass back and forth.
//!
//! A line of the ring is always written by one side and read by the other, so the writer must first
//! take it back from the reader's cache, which costs as much as the delivery. A ping-pong buffer
//! belongs to whoever received the last entry in it. That side has its lines already, and puts its
//! answer there. A writer that holds none, as in a stream that goes one way, uses the ring.
//!
//! A side's reader and writer tell each other which buffers are here through that side's *ledger*,
//! which lies in the shared memory too.

pub mod long;
pub mod short;

use mica_framework::fifo::Pairing;

use self::long::LongBuffers;
use self::short::ShortBuffers;
use crate::memory::{Inbound, Outbound};

/// The memory of a [`Pairing`].
#[derive(Clone)]
pub struct Shared<In, Out> {
    pub read: In,
    pub write: Out,
    pub size: usize,
    pub is_first: bool,
}

impl<In: Inbound, Out: Outbound> Shared<In, Out> {
    /// `None` in a model of memory.
    pub fn adopt(pairing: Pairing) -> Option<Self> {
        Some(Self {
            size: pairing.read.size(),
            read: In::adopt(pairing.read)?,
            write: Out::adopt(pairing.write)?,
            is_first: pairing.is_first,
        })
    }
}

/// One end's view of the buffers.
pub struct Buffers<In, Out> {
    pub short: ShortBuffers<In, Out>,
    pub long: LongBuffers<In, Out>,
}

impl<In: Inbound, Out: Outbound> Buffers<In, Out> {
    pub fn for_reader(memory: Shared<In, Out>, holds_off: bool) -> Self {
        let (read, write, is_first) = (memory.read, memory.write, memory.is_first);
        Self {
            short: ShortBuffers::new(read.clone(), write.clone(), is_first, holds_off),
            long: LongBuffers::new(read, write, is_first, memory.size),
        }
    }

    /// Each side begins with half of the buffers.
    pub fn for_writer(memory: Shared<In, Out>) -> Self {
        let mut buffers = Self::for_reader(memory, false);
        buffers.short.take_half();
        buffers.long.take_half();
        buffers
    }
}
