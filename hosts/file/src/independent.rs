//! An access that a process carries out with its own system calls.
//!
//! Short pieces that lie close together share a call. A read *sieves*: it reads the gaps too. A write
//! never does, as that could undo another process's; on a local file system it goes through a mapping.

use std::{io, slice};

use mica_api::Result;
use mica_datatype::datatype::copy_runs;
use mica_datatype::datatype::layout::Runs;

use crate::Direction;
use crate::descriptor::{Descriptor, MAPPED_SPAN, Piece};
use crate::hints::{Hints, Switch};
use crate::plan::Plan;

/// The most pieces in one system call: `IOV_MAX`.
const MOST_PIECES: usize = 1024;
/// The fewest pieces that repay the page faults of a new mapping.
const FEWEST_MAPPED_PIECES: usize = 16;

/// Carries out a plan, and gives the bytes that moved.
pub(crate) fn perform(plan: &Plan, descriptor: &Descriptor) -> Result<usize> {
    let span = &plan.span;
    let mut batch = Batch::new(descriptor, plan.direction, &plan.hints);
    let step = match plan.is_contiguous() {
        true => span.bytes() as u64,
        false => plan.hints.pack_size,
    };
    let (mut start, mut spare) = (span.positions.start, Vec::new());
    while start < span.positions.end && !batch.has_stopped() {
        let (positions, before) = (start..span.positions.end.min(start + step), batch.moved);
        let mut memory = plan.packed(&positions, &mut spare);
        let mut add = |runs: Runs| {
            // SAFETY: the runs cut up the packed bytes, which stay until the flush.
            unsafe { batch.add_runs(runs, memory) };
            memory = memory.wrapping_add(runs.count * runs.length);
        };
        match span.is_one_run() {
            true => add(Runs {
                offset: (span.offsets.start + (start - span.positions.start)) as isize,
                length: (positions.end - start) as usize,
                stride: 0,
                count: 1,
            }),
            false => plan.view.walk(positions.clone(), add),
        }
        batch.flush();
        plan.deliver(&(start..start + (batch.moved - before) as u64), &spare);
        start = positions.end;
    }
    (batch.finish()).map_err(|cause| descriptor.error(plan.direction.verb(), cause))
}

/// Moves pieces in their order, up to the first error or the end of the file.
pub(crate) struct Batch<'d> {
    descriptor: &'d Descriptor,
    direction: Direction,
    /// How far a piece may end after the one before, and after the first one's start, to join them.
    reach: (u64, u64),
    /// The pieces that wait. The last is apart, so that a single one needs no allocation.
    earlier: Vec<Piece>,
    last: Option<Piece>,
    sieve: Vec<u8>,
    moved: usize,
    /// Why it has stopped: an error, or `Ok` at the end of the file.
    stop: Option<io::Result<()>>,
}

impl<'d> Batch<'d> {
    pub fn new(descriptor: &'d Descriptor, direction: Direction, hints: &Hints) -> Self {
        let (distance, sieve) = (hints.piece_distance, hints.sieve_size);
        let reach = match (direction, hints.sieve_reads) {
            (Direction::Read, Switch::Automatic) => (distance.min(sieve), sieve),
            (Direction::Read, Switch::Enable) => (sieve, sieve),
            (Direction::Write, _) if hints.is_local => (distance.min(MAPPED_SPAN), MAPPED_SPAN),
            _ => (0, 0),
        };
        Self {
            descriptor,
            direction,
            reach,
            earlier: Vec::new(),
            last: None,
            sieve: Vec::new(),
            moved: 0,
            stop: None,
        }
    }

    fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// # Safety
    /// As for [`add`](Self::add), for the runs' bytes side by side at `memory`.
    #[inline]
    unsafe fn add_runs(&mut self, mut runs: Runs, mut memory: *mut u8) {
        let stride = runs.stride as usize;
        if self.direction == Direction::Read
            && (runs.length..=self.reach.0 as usize / 2).contains(&stride)
        {
            // Regular runs that fill the sieve need no list of pieces.
            let count = self.reach.1 as usize / stride;
            // SAFETY: these are the first `count` runs, whose bytes start at `memory`.
            while runs.count >= count && unsafe { self.sieve_runs(Runs { count, ..runs }, memory) }
            {
                memory = memory.wrapping_add(count * runs.length);
                runs.offset = runs.offset.wrapping_add_unsigned(count * stride);
                runs.count -= count;
            }
        }
        for offset in runs.offsets() {
            let (offset, length) = (offset as u64, runs.length);
            // SAFETY: the piece is one run's part of the memory.
            unsafe {
                self.add(Piece {
                    offset,
                    memory,
                    length,
                })
            };
            memory = memory.wrapping_add(length);
        }
    }

    /// Reads all of some ascending runs, or else none, and leaves the cause to be met again.
    ///
    /// # Safety
    /// `memory` is valid to write for the runs' bytes.
    unsafe fn sieve_runs(&mut self, runs: Runs, memory: *mut u8) -> bool {
        self.flush();
        let wanted = (runs.count - 1) * runs.stride as usize + runs.length;
        self.sieve.resize(wanted, 0);
        let has_all = !self.has_stopped()
            && (self.descriptor.read(runs.offset as u64, &mut self.sieve))
                .is_ok_and(|found| found == wanted);
        if has_all {
            // SAFETY: the sieve holds the runs, and the caller vouches for the memory.
            unsafe {
                copy_runs::<false>(self.sieve.as_mut_ptr(), Runs { offset: 0, ..runs }, memory)
            };
            self.moved += runs.count * runs.length;
        }
        has_all
    }

    /// # Safety
    /// The piece's memory is valid for the direction until the batch is flushed or finished.
    #[inline]
    pub unsafe fn add(&mut self, piece: Piece) {
        if let Some(last) = &mut self.last {
            if piece.offset == last.end() && piece.memory == last.memory.wrapping_add(last.length) {
                last.length += piece.length;
                // Sieving would no longer be bounded.
                if last.length as u64 > self.reach.0 && !self.earlier.is_empty() {
                    let long = std::mem::replace(&mut self.last, self.earlier.pop());
                    self.flush();
                    self.last = long;
                }
                return;
            }
            let first = self.earlier.first().unwrap_or(last);
            let joins = piece.offset >= last.end()
                && piece.end() - last.offset <= self.reach.0
                && piece.end() - first.offset <= self.reach.1
                && self.earlier.len() < MOST_PIECES;
            match joins {
                true => self.earlier.push(*last),
                false => self.flush(),
            }
        }
        self.last = Some(piece);
    }

    fn flush(&mut self) {
        if let Some(last) = self.last.take().filter(|_| !self.has_stopped()) {
            let outcome = match self.direction {
                Direction::Read => self.read(last),
                Direction::Write => self.write(last),
            };
            if outcome.is_err() {
                self.stop = Some(outcome);
            }
        }
        self.earlier.clear();
    }

    /// Moves the pieces that wait, and gives the bytes that moved in all.
    pub fn finish(mut self) -> io::Result<usize> {
        self.flush();
        self.stop.unwrap_or(Ok(())).map(|()| self.moved)
    }

    fn read(&mut self, last: Piece) -> io::Result<()> {
        // SAFETY: the caller of `add` vouches for the memory.
        let memory =
            |piece: &Piece| unsafe { slice::from_raw_parts_mut(piece.memory, piece.length) };
        let start = self.earlier.first().unwrap_or(&last).offset;
        let wanted = (last.end() - start) as usize;
        let found = if self.earlier.is_empty() {
            let found = self.descriptor.read(start, memory(&last))?;
            self.moved += found;
            found
        } else {
            self.sieve.resize(wanted, 0);
            let found = self.descriptor.read(start, &mut self.sieve)?;
            for piece in self.earlier.iter().chain([&last]) {
                let rest = &self.sieve[found.min((piece.offset - start) as usize)..found];
                let length = piece.length.min(rest.len());
                memory(piece)[..length].copy_from_slice(&rest[..length]);
                self.moved += length;
            }
            found
        };
        if found < wanted {
            self.stop = Some(Ok(()));
        }
        Ok(())
    }

    fn write(&mut self, last: Piece) -> io::Result<()> {
        let write = |piece: &Piece| {
            // SAFETY: the caller of `add` vouches for the memory.
            let bytes = unsafe { slice::from_raw_parts(piece.memory, piece.length) };
            self.descriptor.write(piece.offset, bytes)
        };
        // The last piece goes first, since a mapping does not extend the file or set its time.
        write(&last)?;
        let is_mapped = self.earlier.len() >= FEWEST_MAPPED_PIECES
            && self.descriptor.is_local()
            && self.descriptor.write_mapped(&self.earlier);
        if !is_mapped {
            self.earlier.iter().try_for_each(write)?;
        }
        self.moved += last.length + self.earlier.iter().map(|it| it.length).sum::<usize>();
        Ok(())
    }
}
