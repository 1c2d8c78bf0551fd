//! Up to 64 ping-pong buffers for long payloads. They are never polled: a cell announces each.

use std::ops::Deref;

use mica_framework::fifo::PAIRING_SIZE;

use super::short;
use crate::memory::{Inbound, Outbound, Payload};

pub const MAX_PAYLOAD: usize = 32 << 10;
/// They take what the memory has beyond the short buffers.
const FIRST: usize = PAIRING_SIZE;
const _: () = assert!(short::SIZE <= FIRST);
const EVEN_BITS: u64 = u64::MAX / 3;

/// One end's view of them.
pub struct LongBuffers<In, Out> {
    read: In,
    write: Out,
    count: u64,
    /// The word of the ledger that has a bit for each buffer that this side holds.
    ledger: usize,
    is_first: bool,
}

impl<In: Inbound, Out: Outbound> LongBuffers<In, Out> {
    pub fn new(read: In, write: Out, is_first: bool, size: usize) -> Self {
        Self {
            read,
            write,
            count: (size.saturating_sub(FIRST) / MAX_PAYLOAD).min(u64::BITS as usize) as u64,
            ledger: short::spare_word(is_first),
            is_first,
        }
    }

    pub fn take_half(&mut self) {
        let half = if self.is_first { EVEN_BITS } else { !EVEN_BITS };
        self.write.store(self.ledger, half);
    }

    /// A buffer that this side holds. It is the lowest, so that the same few go round and the others
    /// take no memory.
    #[inline]
    pub fn choose(&self) -> Option<u64> {
        Some(self.read.load(self.ledger).trailing_zeros().into()).filter(|&it| it < self.count)
    }

    /// Fills a buffer that was [chosen](Self::choose), gives it up, and returns its number.
    pub fn put(&mut self, buffer: u64, payload: impl Payload) -> u64 {
        payload.write_to(&mut self.write, start_of(buffer));
        let held = self.read.load(self.ledger);
        self.write.store(self.ledger, held & !(1 << buffer));
        buffer
    }

    /// Keeps a buffer that has come, and gives its payload. `None` if there can be no such thing.
    pub fn take(&mut self, buffer: u64, len: usize) -> Option<impl Deref<Target = [u8]>> {
        if buffer >= self.count || len > MAX_PAYLOAD {
            return None;
        }
        let held = self.read.load(self.ledger);
        self.write.store(self.ledger, held | 1 << buffer);
        Some(self.read.bytes(start_of(buffer), len))
    }
}

fn start_of(buffer: u64) -> usize {
    FIRST + buffer as usize * MAX_PAYLOAD
}
