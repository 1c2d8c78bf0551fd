//! Two-phase I/O: a few aggregators read or write long runs of the file for all processes.
//!
//! The file is cut into *domains* of one buffer each, which go to the aggregators in turn. A round
//! handles one domain of each. A process that shares the aggregator's buffer copies its bytes
//! itself; any other exchanges them in a message. Each round has an allreduce, which spreads failures
//! and finds the next byte that anyone wants, so that a gap costs no rounds.

use std::io;
use std::ops::Range;
use std::slice;

use rustix::io::Errno;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::access::Plan;
use super::aggregators::Aggregators;
use super::coverage::Block;
use super::descriptor::Piece;
use super::hints::Switch;
use super::independent::{Batch, bytes_worth_a_call};
use super::worker::Caller;
use super::{Direction, Inner};
use crate::collective::{AllGather, AllReduce, Barrier, Blocks};
use crate::datatype::layout::copy_runs;
use crate::error::error;
use crate::raw::{Buffer, Transfer};
use crate::{BufferMut, Op, Rank, Result, Tag, lock};

/// The tag of the number of a process's blocks in a domain, and then of the blocks.
const BLOCKS: Tag = 1;
const DATA: Tag = 2;
/// Stands for no offset, and is larger than any.
const NEVER: u64 = u64::MAX;

/// What a process tells all others of its part. It is all zeros if that is not to be aggregated.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Extent {
    start: u64,
    end: u64,
    bytes: u64,
    runs: u64,
}

impl Extent {
    fn meets(&self, offsets: &Range<u64>) -> bool {
        self.start < offsets.end && offsets.start < self.end
    }
}

/// Takes part in a collective access. Gives the bytes that moved, or `None` if this process is yet
/// to move its own. No process gets past this before all have ended their earlier blocking accesses.
pub(super) fn offer(plan: &Plan, file: &Inner, caller: Caller<'_>) -> Result<Option<usize>> {
    let (span, size) = (&plan.span, file.comm.size() as usize);
    if size == 1 {
        return Ok(None);
    }
    let switch = match plan.direction {
        Direction::Read => plan.hints.aggregate_reads,
        Direction::Write => plan.hints.aggregate_writes,
    };
    // In atomic mode an access must happen as a whole, which it would not in several domains.
    let takes_part =
        switch != Switch::Disable && span.bytes() > 0 && span.ascends && !plan.is_atomic;
    let mut all = vec![Extent::default(); size];
    if takes_part {
        all[file.comm.rank() as usize] = Extent {
            start: span.offsets.start,
            end: span.offsets.end,
            bytes: span.bytes() as u64,
            runs: plan.view.runs_in(span),
        };
    }
    let receive = Blocks::even(Buffer::bytes(all.as_mut_ptr().cast(), size_of::<Extent>()).into());
    // SAFETY: `all` has a block for each process, and any bytes are an extent.
    unsafe {
        caller.run(AllGather {
            send: None,
            receive,
        })
    }?;

    let parts = || all.iter().filter(|extent| extent.bytes > 0);
    let total = |of: fn(&Extent) -> u64| parts().map(of).fold(0, u64::saturating_add);
    let (Some(start), Some(end)) = (
        parts().map(|it| it.start).min(),
        parts().map(|it| it.end).max(),
    ) else {
        return Ok(None);
    };
    let runs = total(|it| it.runs);
    let pays = || {
        runs > parts().count() as u64
            && end.saturating_sub(start) / runs <= bytes_worth_a_call(&plan.hints)
            && are_interleaved(parts())
    };
    if switch != Switch::Enable && !pays() {
        return Ok(None);
    }
    let mut aggregators = lock(&file.aggregators);
    aggregators.prepare(caller, &plan.hints, total(|it| it.bytes))?;
    let moved = Exchange {
        plan,
        file,
        caller,
        aggregators: &mut aggregators,
        own: all[file.comm.rank() as usize],
        all: &all,
        hull: start..end,
    }
    .run()?;
    Ok(takes_part.then_some(moved))
}

fn are_interleaved<'a>(extents: impl Iterator<Item = &'a Extent>) -> bool {
    let mut extents = Vec::from_iter(extents);
    extents.sort_unstable_by_key(|extent| extent.start);
    extents.windows(2).any(|pair| pair[1].start < pair[0].end)
}

struct Exchange<'a> {
    plan: &'a Plan,
    file: &'a Inner,
    caller: Caller<'a>,
    aggregators: &'a mut Aggregators,
    own: Extent,
    all: &'a [Extent],
    hull: Range<u64>,
}

#[derive(Clone)]
struct Domain {
    offsets: Range<u64>,
    aggregator: Rank,
    /// If this process can reach it.
    buffer: Option<*mut u8>,
}

/// What a round has come to. The processes agree on the smallest of each.
#[derive(Clone, Copy)]
struct Outcome {
    /// The first offset that is left for a later round.
    next: u64,
    /// The offset at which the file ended, or a system call failed.
    limit: u64,
    errno: u64,
}

/// This process's bytes in one domain, and the messages that are under way for them.
struct Share {
    positions: Range<u64>,
    blocks: Vec<Block>,
    count: Box<u64>,
    spare: Vec<u8>,
    transfers: Vec<Transfer>,
}

impl Exchange<'_> {
    fn run(mut self) -> Result<usize> {
        let (mut next, mut is_first) = (self.hull.start, true);
        let outcome = loop {
            let domains = self.domains_from(next);
            let outcome = match self.plan.direction {
                Direction::Read => self.read_round(&domains, std::mem::take(&mut is_first))?,
                Direction::Write => self.write_round(&domains)?,
            };
            if outcome.next == NEVER || outcome.limit != NEVER {
                break outcome;
            }
            next = outcome.next;
        };
        if outcome.errno != NEVER && outcome.limit < self.own.end {
            let cause = io::Error::from_raw_os_error(outcome.errno as i32);
            return Err(self
                .file
                .descriptor
                .error(self.plan.direction.verb(), cause));
        }
        Ok((self.position_of(outcome.limit) - self.plan.span.positions.start) as usize)
    }

    /// One domain for each aggregator, the first of which contains `offset`.
    fn domains_from(&self, offset: u64) -> Vec<Domain> {
        let Aggregators {
            ranks, buffer_size, ..
        } = &*self.aggregators;
        let domain = |number: u64| {
            let index = (number % ranks.len() as u64) as usize;
            Domain {
                offsets: number * buffer_size..(number + 1) * buffer_size,
                aggregator: ranks[index],
                buffer: self.aggregators.buffer(self.caller.comm, index),
            }
        };
        (offset / buffer_size..)
            .take(ranks.len())
            .map(domain)
            .collect()
    }

    fn rank(&self) -> Rank {
        self.caller.comm.rank()
    }

    fn position_of(&self, offset: u64) -> u64 {
        match self.own.bytes {
            0 => self.plan.span.positions.start,
            _ => self.plan.view.position_of(&self.plan.span, offset),
        }
    }

    /// The other processes that may have bytes in this one's domain, from the next rank on.
    fn clients(&self, domain: &Domain) -> Vec<Rank> {
        let others = (self.rank() + 1..self.all.len() as Rank).chain(0..self.rank());
        others
            .filter(|&rank| self.all[rank as usize].meets(&domain.offsets))
            .collect()
    }

    /// The domains in which this process may have bytes. Each process starts with another one, so
    /// that they do not write to the same cache lines at the same time.
    fn wanted<'d>(&self, domains: &'d [Domain]) -> impl Iterator<Item = &'d Domain> + use<'d> {
        let own = domains.iter().position(|it| it.aggregator == self.rank());
        let (before, after) = domains.split_at(own.unwrap_or(self.rank() as usize) % domains.len());
        let extent = self.own;
        after
            .iter()
            .chain(before)
            .filter(move |domain| extent.meets(&domain.offsets))
    }

    /// This process's bytes in `domain` that lie before `limit`.
    fn share_of(&self, domain: &Domain, limit: u64) -> Share {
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

    fn write_round(&mut self, domains: &[Domain]) -> Result<Outcome> {
        let mut shares = Vec::new();
        for domain in self.wanted(domains) {
            let mut share = self.share_of(domain, NEVER);
            self.move_share(domain, &mut share);
            if domain.aggregator == self.rank() {
                self.aggregators.coverage.add(&share.blocks);
            } else {
                // The blocks follow the copy, so they also say that a shared buffer has the bytes.
                self.send_blocks(domain, &mut share);
                shares.push(share);
            }
        }
        let own = domains.iter().find(|it| it.aggregator == self.rank());
        let served = own.map_or(Ok(()), |domain| self.serve(domain));
        let sent = self.finish(shares);
        let mut outcome = self.outcome_of(domains);
        if let Some(domain) = own
            && let Err(cause) = self.write_domain(domain, served.is_ok())
        {
            outcome.fail(domain, &cause);
        }
        served.and(sent).and(self.agree(outcome))
    }

    fn read_round(&mut self, domains: &[Domain], is_first: bool) -> Result<Outcome> {
        if self.aggregators.may_be_shared && !is_first {
            // Others may still be copying from this process's buffer.
            // SAFETY: a barrier has no buffers.
            unsafe { self.caller.run(Barrier) }?;
        }
        let own = domains.iter().find(|it| it.aggregator == self.rank());
        let mut outcome = self.outcome_of(domains);
        if let Some(domain) = own {
            match self.read_domain(domain) {
                Ok(limit) => outcome.limit = limit,
                Err(cause) => outcome.fail(domain, &cause),
            }
        }
        let outcome = self.agree(outcome)?;
        let mut shares = Vec::new();
        for domain in self.wanted(domains) {
            let mut share = self.share_of(domain, outcome.limit);
            self.move_share(domain, &mut share);
            if domain.buffer.is_none() && domain.aggregator != self.rank() {
                self.send_blocks(domain, &mut share);
                shares.push(share);
            } else {
                self.plan.deliver(&share.positions, &share.spare);
            }
        }
        let served = own.map_or(Ok(()), |domain| self.serve(domain));
        served.and(self.finish(shares)).map(|()| outcome)
    }

    /// Copies a share to or from the aggregator's buffer, or starts the message that carries it.
    fn move_share(&self, domain: &Domain, share: &mut Share) {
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

    fn send_blocks(&self, domain: &Domain, share: &mut Share) {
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
    fn finish(&self, shares: Vec<Share>) -> Result<()> {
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
    fn serve(&mut self, domain: &Domain) -> Result<()> {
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

    /// Writes the bytes that the processes have put in this one's buffer, if it `has_all`, and no others.
    fn write_domain(&mut self, domain: &Domain, has_all: bool) -> io::Result<()> {
        let mut batch = Batch::new(&self.file.descriptor, Direction::Write, &self.plan.hints);
        let buffer = domain.buffer.filter(|_| has_all);
        self.aggregators.coverage.drain(|run| {
            if let Some(buffer) = buffer {
                let piece = Piece {
                    offset: domain.offsets.start + run.start as u64,
                    memory: buffer.wrapping_add(run.start),
                    length: run.len(),
                };
                // SAFETY: the run lies in the buffer, which all leave alone until the round has ended.
                unsafe { batch.add(piece) };
            }
        });
        buffer.ok_or(if has_all { Errno::NOMEM } else { Errno::IO })?;
        batch.finish().map(drop)
    }

    /// Fills this process's buffer as far as anyone wants. Gives the end of the file if it meets that.
    fn read_domain(&self, domain: &Domain) -> io::Result<u64> {
        let wanted = || self.all.iter().filter(|it| it.meets(&domain.offsets));
        let (Some(start), Some(end)) = (
            wanted().map(|it| it.start).min(),
            wanted().map(|it| it.end).max(),
        ) else {
            return Ok(NEVER);
        };
        let (start, end) = (start.max(domain.offsets.start), end.min(domain.offsets.end));
        let first = domain
            .buffer
            .ok_or(Errno::NOMEM)?
            .wrapping_add((start - domain.offsets.start) as usize);
        // SAFETY: the bytes lie in the buffer, which all leave alone until the allreduce.
        let room = unsafe { slice::from_raw_parts_mut(first, end.saturating_sub(start) as usize) };
        let found = self.file.descriptor.read(start, room)?;
        Ok(if found < room.len() {
            start + found as u64
        } else {
            NEVER
        })
    }

    /// The outcome at this process of a round in which nothing stops it.
    fn outcome_of(&self, domains: &[Domain]) -> Outcome {
        let end = domains.last().map_or(NEVER, |domain| domain.offsets.end);
        Outcome {
            next: match end < self.own.end {
                true => self.plan.view.offset_of(self.position_of(end)),
                false => NEVER,
            },
            limit: NEVER,
            errno: NEVER,
        }
    }

    fn agree(&self, own: Outcome) -> Result<Outcome> {
        let mut words = [own.next, own.limit, own.errno];
        let receive = words.as_raw_mut().into();
        // SAFETY: the words outlast the call.
        unsafe {
            self.caller.run(AllReduce {
                send: None,
                receive,
                op: Op::MIN,
            })
        }?;
        let [next, limit, errno] = words;
        Ok(Outcome { next, limit, errno })
    }

    /// # Safety
    /// As for [`Transfer::send`].
    unsafe fn send(&self, to: Rank, tag: Tag, bytes: Buffer<'_>) -> Transfer {
        let to = self
            .caller
            .comm
            .envelope_to(to, tag)
            .expect("the rank and the tag are valid");
        // SAFETY: passed on from the caller.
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
        // SAFETY: passed on from the caller.
        unsafe { Transfer::receive(self.caller.comm.engine(), from, bytes) }
    }
}

impl Outcome {
    fn fail(&mut self, domain: &Domain, cause: &io::Error) {
        self.limit = domain.offsets.start;
        self.errno = cause.raw_os_error().unwrap_or(libc::EIO) as u64;
    }
}

/// Copies the blocks of `buffer` to `packed` for a read, and from there for a write.
///
/// # Safety
/// Both sides are valid for that.
unsafe fn copy(direction: Direction, buffer: *mut u8, blocks: &[Block], mut packed: *mut u8) {
    for block in blocks {
        // SAFETY: passed on from the caller.
        unsafe {
            match direction {
                Direction::Read => copy_runs::<false>(buffer, block.runs(), packed),
                Direction::Write => copy_runs::<true>(buffer, block.runs(), packed),
            }
        }
        packed = packed.wrapping_add(block.bytes());
    }
}
