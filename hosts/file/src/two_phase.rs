//! Two-phase I/O: a few aggregators read or write long runs of the file for all processes.
//!
//! The file is cut into *domains* of one buffer each, which go to the aggregators in turn. A round
//! handles one domain of each. A process that shares the aggregator's buffer copies its bytes
//! itself; any other exchanges them in a message. Each round has an allreduce, which spreads failures
//! and finds the next byte that anyone wants, so that a gap costs no rounds.

use std::io;
use std::ops::Range;
use std::slice;

use mica_api::collective::{AllReduce, Barrier};
use mica_api::{BufferMut, Op, Rank, Result};
use rustix::io::Errno;

use crate::Direction;
use crate::aggregators::Aggregators;
use crate::descriptor::Piece;
use crate::independent::Batch;
use crate::plan::Plan;
use crate::state::Inner;
use crate::worker::Caller;

/// No offset. It is larger than any.
const NEVER: u64 = u64::MAX;

/// A process's part of an access, as it tells all others. All zeros: not to be aggregated.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Extent {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub runs: u64,
}

impl Extent {
    pub fn meets(&self, offsets: &Range<u64>) -> bool {
        self.start < offsets.end && offsets.start < self.end
    }
}

/// One aggregated access.
pub(crate) struct Exchange<'a> {
    pub plan: &'a Plan,
    pub file: &'a Inner,
    pub caller: Caller<'a>,
    pub aggregators: &'a mut Aggregators,
    pub own: Extent,
    /// Every process's extent, by rank.
    pub all: &'a [Extent],
}

/// The part of the file that one aggregator handles in one round.
pub(crate) struct Domain {
    pub offsets: Range<u64>,
    pub aggregator: Rank,
    /// The aggregator's buffer, if this process can reach it.
    pub buffer: Option<*mut u8>,
}

/// The result of a round. The processes agree on the smallest of each field.
#[derive(Clone, Copy)]
struct Outcome {
    /// The first offset that is left for a later round.
    next: u64,
    /// The offset at which the file ended, or a system call failed.
    limit: u64,
    errno: u64,
}

impl Exchange<'_> {
    /// Runs the rounds from `first`, the first offset that any process wants. Gives this process's
    /// bytes that moved.
    pub fn run(mut self, first: u64) -> Result<usize> {
        let mut next = first;
        let outcome = loop {
            let domains = self.domains_from(next);
            let outcome = match self.plan.direction {
                Direction::Read => self.read_round(&domains, next == first)?,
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

    pub fn rank(&self) -> Rank {
        self.caller.comm.rank()
    }

    pub fn position_of(&self, offset: u64) -> u64 {
        match self.own.bytes {
            0 => self.plan.span.positions.start,
            _ => self.plan.view.position_of(&self.plan.span, offset),
        }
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
}

impl Outcome {
    fn fail(&mut self, domain: &Domain, cause: &io::Error) {
        self.limit = domain.offsets.start;
        self.errno = cause.raw_os_error().unwrap_or(libc::EIO) as u64;
    }
}
