//! How one process's bytes in a domain get to or from the aggregator's buffer.

use std::ops::Range;

use mica_api::raw::{Buffer, Transfer};
use mica_api::{BufferMut, Rank, Result, Tag};
use mica_datatype::datatype::copy_runs;
use mica_datatype::error;
use zerocopy::{FromZeros, IntoBytes};

use crate::Direction;
use crate::coverage::Block;
use crate::two_phase::{Domain, Exchange};

/// The tag of the number of a process's blocks in a domain, and then of the blocks.
const BLOCKS: Tag = 1;
const DATA: Tag = 2;

/// This process's bytes in one domain, and the messages that are under way for them.
pub(crate) struct Share {
    pub positions: Range<u64>,
    pub blocks: Vec<Block>,
    count: Box<u64>,
    pub spare: Vec<u8>,
    transfers: Vec<Transfer>,
}

impl Exchange<'_> {
    /// This process's bytes in `domain` that lie before `limit`.
    pub(crate) fn share_of(&self, domain: &Domain, limit: u64) -> Share {
        let Range { start, end } = domain.offsets;
        let positions = self.position_of(start.min(limit))..self.position_of(end.min(limit));
        let mut blocks = Vec::new();
        (self.plan.view).walk(positions.clone(), |runs| {
            blocks.push(Block::new(runs, start))
        });
        Share {
            count: Box::new(blocks.len() as u64),
            positions,
            blocks,
            spare: Vec::new(),
            transfers: Vec::new(),
        }
    }

    /// Copies a share to or from the aggregator's buffer, or starts the message that carries it.
    pub(crate) fn move_share(&self, domain: &Domain, share: &mut Share) {
        if share.blocks.is_empty() {
            return;
        }
        let packed = self.plan.packed(&share.positions, &mut share.spare);
        if let Some(buffer) = domain.buffer {
            // SAFETY: the blocks lie in the domain, and have as many bytes as the positions.
            unsafe { copy(self.plan.direction, buffer, &share.blocks, packed) };
        } else if domain.aggregator != self.rank() {
            let bytes = Buffer::bytes(
                packed,
                (share.positions.end - share.positions.start) as usize,
            );
            // SAFETY: the plan or the share owns the bytes, and `finish` waits for the transfer.
            share.transfers.push(unsafe {
                match self.plan.direction {
                    Direction::Read => self.receive(domain.aggregator, DATA, bytes),
                    Direction::Write => self.send(domain.aggregator, DATA, bytes),
                }
            });
        }
    }

    pub(crate) fn send_blocks(&self, domain: &Domain, share: &mut Share) {
        for bytes in [share.count.as_bytes(), share.blocks.as_bytes()] {
            if !bytes.is_empty() {
                let bytes = Buffer::bytes(bytes.as_ptr(), bytes.len());
                // SAFETY: the share owns the bytes, and `finish` waits for the transfer.
                share
                    .transfers
                    .push(unsafe { self.send(domain.aggregator, BLOCKS, bytes) });
            }
        }
    }

    /// Waits for all messages of these shares, even after one has failed.
    pub(crate) fn finish(&self, shares: Vec<Share>) -> Result<()> {
        let mut result = Ok(());
        for mut share in shares {
            for transfer in share.transfers.drain(..) {
                result = result.and(self.caller.wait(transfer).map(drop));
            }
            if result.is_ok() {
                self.plan.deliver(&share.positions, &share.spare);
            }
        }
        result
    }

    /// Exchanges data with the clients, one at a time, so that one spare buffer serves them all.
    pub(crate) fn serve(&mut self, domain: &Domain) -> Result<()> {
        let (direction, mut blocks, mut packed) = (self.plan.direction, Vec::new(), Vec::new());
        for client in self.clients(domain) {
            let is_shared = self.aggregators.is_shared_with(self.caller.comm, client);
            if is_shared && direction == Direction::Read {
                continue;
            }
            self.receive_blocks(client, &mut blocks)?;
            if direction == Direction::Write {
                self.aggregators.coverage.add(&blocks);
            }
            if is_shared || blocks.is_empty() {
                continue;
            }
            packed.resize(blocks.iter().map(|block| block.bytes()).sum(), 0u8);
            let bytes = Buffer::bytes(packed.as_mut_ptr(), packed.len());
            // SAFETY: the blocks lie in the buffer, and `bytes` has room for them all.
            let copy =
                |way| (domain.buffer).map(|it| unsafe { copy(way, it, &blocks, bytes.address) });
            if direction == Direction::Read {
                copy(direction);
                // SAFETY: the transfer is waited for at once.
                let transfer = unsafe { self.send(client, DATA, bytes) };
                self.caller.wait(transfer)?;
            } else {
                // SAFETY: as above.
                let transfer = unsafe { self.receive(client, DATA, bytes) };
                self.caller.wait(transfer)?;
                copy(direction);
            }
        }
        Ok(())
    }

    fn receive_blocks(&self, client: Rank, blocks: &mut Vec<Block>) -> Result<()> {
        let receive = |bytes: &mut [u8]| {
            // SAFETY: the transfer is waited for at once.
            self.caller
                .wait(unsafe { self.receive(client, BLOCKS, bytes.as_raw_mut()) })
        };
        let (mut count, size) = (0u64, self.aggregators.buffer_size);
        receive(count.as_mut_bytes())?;
        blocks.clear();
        blocks.resize(count.min(size) as usize, Block::new_zeroed());
        if count > 0 {
            receive(blocks.as_mut_bytes())?;
        }
        match Block::are_valid(blocks, size as usize) {
            true => Ok(()),
            false => Err(error!(
                Intern,
                "rank {client} has named bytes outside the buffer"
            )),
        }
    }

    /// The other processes that may have bytes in this one's domain, from the next rank on.
    fn clients(&self, domain: &Domain) -> Vec<Rank> {
        let others = (self.rank() + 1..self.all.len() as Rank).chain(0..self.rank());
        others
            .filter(|&rank| self.all[rank as usize].meets(&domain.offsets))
            .collect()
    }

    /// # Safety
    /// As for [`Transfer::send`].
    unsafe fn send(&self, to: Rank, tag: Tag, bytes: Buffer<'_>) -> Transfer {
        let to = self
            .caller
            .comm
            .envelope_to(to, tag)
            .expect("the rank and the tag are valid");
        // SAFETY: this only adds the envelope, and asks what `Transfer::send` does.
        unsafe { Transfer::send(self.caller.comm.engine(), to, bytes) }
    }

    /// # Safety
    /// As for [`Transfer::receive`].
    unsafe fn receive(&self, from: Rank, tag: Tag, bytes: Buffer<'_>) -> Transfer {
        let from = self
            .caller
            .comm
            .envelope_from(from, tag)
            .expect("the rank and the tag are valid");
        // SAFETY: this only adds the envelope, and asks what `Transfer::receive` does.
        unsafe { Transfer::receive(self.caller.comm.engine(), from, bytes) }
    }
}

/// Copies the blocks of `buffer` to `packed` for a read, and from there for a write.
///
/// # Safety
/// Both sides are valid for that.
unsafe fn copy(direction: Direction, buffer: *mut u8, blocks: &[Block], mut packed: *mut u8) {
    for block in blocks {
        // SAFETY: the block lies in `buffer`, and its bytes are the next at `packed`.
        unsafe {
            match direction {
                Direction::Read => copy_runs::<false>(buffer, block.runs(), packed),
                Direction::Write => copy_runs::<true>(buffer, block.runs(), packed),
            }
        }
        packed = packed.wrapping_add(block.bytes());
    }
}
