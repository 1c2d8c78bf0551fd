//! Buffers for long payloads that the two directions of a pair pass back and forth.
//!
//! A *pallet* belongs to whoever received the last payload on it, for the same reason as a
//! [tray](crate::tray). It is never polled: a cell announces it. A writer that holds none, as in a
//! stream that goes one way, uses the bulk ring.

use std::ops::Deref;

use mica_framework::fifo::{PAIRING_SIZE, Pairing};
use mica_framework::{ReadRegion, WriteRegion};

use crate::memory::Inbound;
use crate::tray;

pub const MAX_PAYLOAD: usize = 32 << 10;
/// The pallets take what the memory has beyond the trays.
const FIRST_PALLET: usize = PAIRING_SIZE;
const EVEN_BITS: u64 = u64::MAX / 3;

/// One end's view of the pallets.
pub struct Pallets {
    read: ReadRegion,
    write: WriteRegion,
    count: u64,
    /// Where this side's reader and writer keep a bit for each pallet that they hold.
    ledger: usize,
    is_first: bool,
}

impl Pallets {
    pub fn new(pairing: Pairing) -> Self {
        let count = pairing.read.size().saturating_sub(FIRST_PALLET) / MAX_PAYLOAD;
        Self {
            read: pairing.read,
            write: pairing.write,
            count: count.min(u64::BITS as usize) as u64,
            ledger: tray::spare_word(pairing.is_first),
            is_first: pairing.is_first,
        }
    }

    /// Each side begins with every other pallet. Its writer calls this once.
    pub fn take_half(&mut self) {
        let half = if self.is_first { EVEN_BITS } else { !EVEN_BITS };
        self.write.store(self.ledger, half);
    }

    /// The pallet for a payload of `len` bytes, if this side holds one. It is the lowest, so that the
    /// same few go round and the others take no memory.
    #[inline]
    pub fn choose(&self, len: usize) -> Option<u64> {
        let lowest = u64::from(self.read.load(self.ledger).trailing_zeros());
        (len > tray::MAX_PAYLOAD && self.admits(lowest, len)).then_some(lowest)
    }

    pub fn admits(&self, pallet: u64, len: usize) -> bool {
        pallet < self.count && len <= MAX_PAYLOAD
    }

    /// Fills a pallet that was [chosen](Self::choose), and gives it up.
    pub fn put(&mut self, pallet: u64, payload: &[u8]) {
        self.write.write(start_of(pallet), payload);
        let held = self.read.load(self.ledger);
        self.write.store(self.ledger, held & !(1 << pallet));
    }

    /// Keeps a pallet that has come and is [admitted](Self::admits), and lends its payload.
    pub fn take(&mut self, pallet: u64, len: usize) -> impl Deref<Target = [u8]> {
        let held = self.read.load(self.ledger);
        self.write.store(self.ledger, held | 1 << pallet);
        Inbound::bytes(&self.read, start_of(pallet), len)
    }
}

fn start_of(pallet: u64) -> usize {
    FIRST_PALLET + pallet as usize * MAX_PAYLOAD
}
