//! The accumulate lock of one target, and the range of its memory in which atomics need no lock.
//!
//! A long accumulate is fast only with vector instructions, which are not atomic, so it holds the
//! lock. A single element is fastest by one atomic instruction and no lock. The two meet by the
//! *atomic span*: inside it, every aligned element of up to 8 bytes is updated by an atomic
//! instruction, even under the lock. The span only grows, and only under the lock, so whoever has
//! once seen an address inside it may use that address without the lock for ever.

use std::ops::Range;

use crate::word::Word;

/// The words that one lock takes. All zeroes is an open lock with an empty span.
pub const WORDS: usize = 4;

/// The holder's rank plus one.
const HOLDER: usize = 0;
const START: usize = 1;
const END: usize = 2;
/// Whether an accumulate of several elements has been seen.
const HAS_LONG: usize = 3;

/// The span's bounds are multiples of this, so that no aligned element straddles one.
const GRAIN: usize = 8;

/// Positions count from any point that is aligned to 8 bytes and that all users agree on.
pub struct AccumulateLock<'a, W>(pub &'a [W; WORDS]);

impl<'a, W: Word> AccumulateLock<'a, W> {
    /// Whether the aligned element at `position` lies in the atomic span.
    #[inline(always)]
    pub fn is_lock_free(&self, position: usize) -> bool {
        // The end comes first: it is written last when the span stops being empty.
        (position as u64) < self.0[END].get() && position as u64 >= self.0[START].get()
    }

    /// The error is the holder's rank.
    #[inline(always)]
    pub fn try_lock(&self, rank: usize) -> Result<Guard<'a, W>, usize> {
        match self.0[HOLDER].replace(0, rank as u64 + 1) {
            Ok(_) => Ok(Guard(self.0)),
            Err(holder) => Err(holder as usize - 1),
        }
    }

    pub fn is_open(&self) -> bool {
        self.0[HOLDER].get() == 0
    }
}

/// The lock, held. Nobody sleeps on it, as it is held only for one piece of one operation.
pub struct Guard<'a, W: Word>(&'a [W; WORDS]);

impl<W: Word> Guard<'_, W> {
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.0[START].get() as usize..self.0[END].get() as usize
    }

    /// Takes the element at `position` into the span, unless that would then be longer than `limit`
    /// and slow long accumulates down.
    pub fn widen(&self, position: usize, limit: usize) {
        let (span, first) = (self.span(), position - position % GRAIN);
        let start = match span.is_empty() {
            true => first,
            false => span.start.min(first),
        };
        let end = span.end.max(first + GRAIN);
        if end - start <= limit || self.0[HAS_LONG].get() == 0 {
            self.0[START].release(start as u64);
            self.0[END].release(end as u64);
        }
    }

    #[inline]
    pub fn note_long_accumulate(&self) {
        self.0[HAS_LONG].release(1);
    }
}

impl<W: Word> Drop for Guard<'_, W> {
    #[inline]
    fn drop(&mut self) {
        self.0[HOLDER].release(0);
    }
}
