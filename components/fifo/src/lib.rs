//! The built-in fifos, `blocking` and `polled`. They share one ring, and differ in its wait flags.
//!
//! The entries region holds a ring of *cells*, one cache line each, and a ring of *bulk* bytes. An
//! entry is one cell: a stamp, the header, and a payload of up to 40 bytes. A longer payload lies in
//! the bulk ring. The stamp holds the entry's number and is written last, so the reader polls the
//! next cell and a small entry crosses in one line.
//!
//! Stamps lie where no payload ever does, so nothing has to be cleared, and each side only writes to
//! the region that the other reads. The reader returns credit for each quarter of a ring, and the
//! writer reads that only when it has run out.
//!
//! Where the two directions are paired, an entry may travel in a [`tray`] instead of a cell, and a
//! long payload on a [`pallet`] instead of in the bulk ring.

mod flag;
mod layout;
mod memory;
mod pallet;
mod reader;
#[cfg(test)]
mod tests;
mod tray;
mod writer;

use mica_framework::fifo::prelude::*;

use crate::reader::RingReader;
use crate::writer::RingWriter;

/// The parameters `fifo_blocking_*` and `fifo_polled_*`.
#[derive(Params)]
pub struct Config {
    /// Entries that a queue holds, if they take at most half of its memory.
    #[param(default = 256, range = 0..=0x10_0000, level = 6)]
    entries: Capacity,
}

const _: () = assert!(tray::SIZE <= mica_framework::fifo::PAIRING_SIZE);

/// The ring, with wait flags if `WAKES`.
pub struct Ring<const WAKES: bool>;

impl<const WAKES: bool> Fifo for Ring<WAKES> {
    type Params = Config;
    type Writer = RingWriter<ReadRegion, WriteRegion, WAKES>;
    type Reader = RingReader<ReadRegion, WriteRegion, WAKES>;

    fn writer(config: &Config, entries: WriteRegion, credits: ReadRegion) -> Result<Self::Writer> {
        let layout = layout::Layout::new(config.entries, entries.size(), credits.size())?;
        Ok(RingWriter::new(layout, entries, credits))
    }

    fn reader(config: &Config, entries: ReadRegion, credits: WriteRegion) -> Result<Self::Reader> {
        let layout = layout::Layout::new(config.entries, entries.size(), credits.size())?;
        Ok(RingReader::new(layout, entries, credits))
    }
}

mica_framework::builtin_fifo!(
    Ring<true>,
    name = "blocking",
    priority = 50,
    summary = "A polled ring whose ends can sleep and wake each other"
);
mica_framework::builtin_fifo!(
    Ring<false>,
    name = "polled",
    priority = 40,
    summary = "A polled ring with no wake-up"
);
