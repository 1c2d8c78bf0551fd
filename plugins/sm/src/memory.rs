//! The memory of one fifo, which its writer makes: room for a pairing, the credits, the entries.

use std::os::fd::OwnedFd;

use mica_framework::SharedMemory;
use mica_framework::fifo::{CREDITS_SIZE, PAIRING_SIZE, Pairing, ReaderModule, WriterModule};
use mica_framework::prelude::*;

pub const PAGE: usize = 4096;

/// Only the pages that get used take memory.
pub fn create(fifo_size: usize) -> Result<(SharedMemory, OwnedFd)> {
    SharedMemory::create("mica-sm-fifo", PAIRING_SIZE + fifo_size / 2 + fifo_size)
}

/// The pairing's room for long payloads: half as much as the fifo has. The reader knows only the
/// size of the whole.
fn pairing_extra(memory: &SharedMemory) -> usize {
    memory.size().saturating_sub(PAIRING_SIZE) / 3 / PAGE * PAGE
}

/// Where the credits and the entries begin, and the size of the entries.
fn parts(memory: &SharedMemory) -> (usize, usize, usize) {
    let credits = PAIRING_SIZE + pairing_extra(memory);
    let entries = credits + CREDITS_SIZE;
    (credits, entries, memory.size().saturating_sub(entries))
}

pub fn pairing(memory: &SharedMemory, is_first: bool) -> Result<Pairing> {
    Pairing::new(memory, pairing_extra(memory), is_first)
}

pub fn writer(host: &Host, memory: &SharedMemory) -> Result<WriterModule> {
    let (credits, entries, size) = parts(memory);
    let entries = memory.write_region(entries, size)?;
    host.open_fifo_writer(entries, memory.read_region(credits, CREDITS_SIZE)?)
}

pub fn reader(host: &Host, memory: &SharedMemory) -> Result<ReaderModule> {
    let (credits, entries, size) = parts(memory);
    let entries = memory.read_region(entries, size)?;
    let credits = memory.write_region(credits, CREDITS_SIZE)?;
    // SAFETY: the parts do not overlap, and only `writer` is given the entries to write.
    unsafe { host.open_fifo_reader(entries, credits) }
}
