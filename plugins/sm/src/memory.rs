//! The memory of one fifo, which its writer makes: room for a pairing, the credits, the entries.

use std::os::fd::OwnedFd;

use mica_framework::SharedMemory;
use mica_framework::fifo::{CREDITS_SIZE, PAIRING_SIZE, ReaderModule, WriterModule};
use mica_framework::prelude::*;

const CREDITS: usize = PAIRING_SIZE;
const ENTRIES: usize = CREDITS + CREDITS_SIZE;

/// Only the pages that get used take memory.
pub fn create(fifo_size: usize) -> Result<(SharedMemory, OwnedFd)> {
    SharedMemory::create("mica-sm-fifo", PAIRING_SIZE + fifo_size)
}

pub fn writer(host: &Host, memory: &SharedMemory) -> Result<WriterModule> {
    let entries = memory.write_region(ENTRIES, memory.size().saturating_sub(ENTRIES))?;
    host.open_fifo_writer(entries, memory.read_region(CREDITS, CREDITS_SIZE)?)
}

pub fn reader(host: &Host, memory: &SharedMemory) -> Result<ReaderModule> {
    let entries = memory.read_region(ENTRIES, memory.size().saturating_sub(ENTRIES))?;
    host.open_fifo_reader(entries, memory.write_region(CREDITS, CREDITS_SIZE)?)
}
