//! Long gets within a host, through the origin's bounce buffer.
//!
//! Two processes that copy in and out of shared memory at once are faster than cross-memory attach.
//! So such a get is offered as a short one is. The origin may stop waiting at any step and read the
//! target's memory itself, as a late target writes only the buffer. Puts do not come this way: a
//! target that was stopped in mid-copy would later overwrite newer data.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use mica_datatype::data::Data;
use mica_engine::is_service_thread;

use crate::exposure::Exposure;
use crate::operation::Place;

/// The most bytes for one rank, and for all the ranks of a window.
const LARGEST: usize = 128 << 10;
const BUDGET: usize = 2 << 20;
/// The target tells of its progress after so many bytes.
const STEP: usize = 8 << 10;

/// The header's words: a pair of cache lines. The first counts the bytes that have been copied in.
const HEADER: usize = 16;
/// Set in that count from an offer until the target can no longer write the buffer.
const IS_LENT: u64 = 1 << 63;

/// The words of each rank's buffer, where no get is longer than `longest` bytes.
pub fn words(ranks: usize, longest: usize) -> usize {
    match LARGEST.min(BUDGET / ranks).min(longest) {
        ..STEP => 0,
        bytes => HEADER + bytes.div_ceil(8).next_multiple_of(16),
    }
}

/// One origin's buffer, which serves one get at a time.
#[derive(Clone, Copy)]
pub struct Bounce<'c>(pub &'c [AtomicU64]);

impl Bounce<'_> {
    /// The most bytes of one get.
    pub fn capacity(self) -> usize {
        8 * self.0.len().saturating_sub(HEADER)
    }

    /// Whether a target may still write it.
    pub fn is_lent(self) -> bool {
        self.0[0].load(Acquire) & IS_LENT != 0
    }

    /// Clears the count: with `true` before an offer, and with `false` once that is taken back or declined.
    pub fn reset(self, is_lent: bool) {
        self.0[0].store(if is_lent { IS_LENT } else { 0 }, Relaxed);
    }

    /// The origin's part: copies `length` bytes to `result`, unless the target declines or `wait`
    /// gives up on its condition.
    pub fn drain(
        self,
        result: Data,
        length: usize,
        wait: impl Fn(&dyn Fn() -> bool) -> bool,
    ) -> bool {
        steps(length).all(|step| {
            let has_come = || self.0[0].load(Acquire) & !IS_LENT >= step.end as u64;
            let is_there = wait(&|| has_come() || !self.is_lent()) && has_come();
            if is_there {
                // SAFETY: the target has written these bytes, and does not again before the next offer.
                result.write(step.start, unsafe { &*self.bytes(&step) });
            }
            is_there
        })
    }

    /// The target's part of a get that it has claimed.
    pub fn fill(self, exposure: &Exposure, place: &Place) {
        let length = place.size();
        // The service thread declines, as it shares its cores with a program that computes.
        let is_welcome = (1..=self.capacity()).contains(&length) && !is_service_thread();
        let Some(data) = exposure.locate(place).filter(|_| is_welcome) else {
            return self.reset(false);
        };
        for step in steps(length) {
            // SAFETY: the origin reads these bytes only after the store below.
            data.read(step.start, unsafe { &mut *self.bytes(&step) });
            let is_lent = if step.end < length { IS_LENT } else { 0 };
            self.0[0].store(is_lent | step.end as u64, Release);
        }
    }

    fn bytes(self, step: &Range<usize>) -> *mut [u8] {
        let words = &self.0[HEADER..][step.start / 8..step.end.div_ceil(8)];
        std::ptr::slice_from_raw_parts_mut(words.as_ptr().cast_mut().cast(), step.len())
    }
}

fn steps(length: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..length).step_by(STEP);
    starts.map(move |start| start..length.min(start + STEP))
}
