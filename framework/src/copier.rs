//! Chooses how to write a long stretch of shared memory: through the cache, or past it.
//!
//! Where the two sides share a cache, ordinary stores are twice as fast. Where they do not, each
//! line must first be taken from the reader's cache, and streaming stores are far faster. The
//! scheduler or a hypervisor may move either side at any time, so now and then one payload is
//! written half one way and half the other, and the halves are timed.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

use crate::WriteRegion;

/// Below this, waiting for streaming stores to drain costs more than they save.
const LONG: usize = 2 << 10;
const SHORTEST_TRIAL: usize = 4 << 10;
const PAYLOADS_PER_TRIAL: u32 = 128;
/// One trial can be upset by an interrupt, so it takes this many to change the choice.
const VOTES: i8 = 2;
/// The trial times only the writer, but streamed bytes also cost the reader a trip to main memory.
const STREAMING_HANDICAP: u32 = 2;

/// Writes to shared memory in the way that has lately been fastest. Keep one for each reader.
#[derive(Default)]
pub struct Copier {
    is_streaming: bool,
    /// Trials in a row that went against the choice.
    doubts: i8,
    until_trial: u32,
}

impl Copier {
    /// Like [`WriteRegion::write`].
    #[inline(always)]
    pub fn write(&mut self, region: &mut WriteRegion, offset: usize, payload: &[u8]) {
        match payload.len() {
            ..LONG => region.write(offset, payload),
            _ => self.write_long(region, offset, payload),
        }
    }

    /// Whether a payload should be [packed in place](WriteRegion::pack), which uses ordinary stores.
    /// If not, pack it elsewhere and [`write`](Self::write) it: that streams it, or makes a trial.
    pub fn favours_packing(&mut self, len: usize) -> bool {
        let is_trial = self.until_trial <= 1 && len >= SHORTEST_TRIAL;
        let favours = len < LONG || !(self.is_streaming || is_trial);
        if favours && len >= LONG {
            self.until_trial = self.until_trial.saturating_sub(1);
        }
        favours
    }

    #[inline(never)]
    fn write_long(&mut self, region: &mut WriteRegion, offset: usize, payload: &[u8]) {
        self.until_trial = self.until_trial.saturating_sub(1);
        if self.until_trial == 0 && payload.len() >= SHORTEST_TRIAL {
            self.vote(streaming_is_faster(region, offset, payload));
        } else if self.is_streaming {
            region.stream(offset, payload);
        } else {
            region.write(offset, payload);
        }
    }

    fn vote(&mut self, for_streaming: bool) {
        self.doubts = if for_streaming == self.is_streaming {
            0
        } else {
            self.doubts + 1
        };
        if self.doubts == VOTES {
            (self.is_streaming, self.doubts) = (for_streaming, 0);
        }
        self.until_trial = if self.doubts == 0 {
            PAYLOADS_PER_TRIAL
        } else {
            PAYLOADS_PER_TRIAL / 16
        };
    }
}

/// Writes the payload.
fn streaming_is_faster(region: &mut WriteRegion, offset: usize, payload: &[u8]) -> bool {
    let (first, second) = payload.split_at(payload.len() / 128 * 64);
    let start = Instant::now();
    region.write(offset, first);
    fence(SeqCst);
    let middle = Instant::now();
    region.stream(offset + first.len(), second);
    fence(SeqCst);
    middle.elapsed() * STREAMING_HANDICAP < middle - start
}

#[test]
fn packing_in_place_gives_way_to_streaming_and_to_trials() {
    let mut copier = Copier::default();
    assert!(!copier.favours_packing(SHORTEST_TRIAL));
    copier.vote(false);
    let in_place = (0..1000).take_while(|_| copier.favours_packing(SHORTEST_TRIAL));
    assert_eq!(in_place.count(), PAYLOADS_PER_TRIAL as usize - 1);
    (0..VOTES).for_each(|_| copier.vote(true));
    assert!(!copier.favours_packing(LONG) && copier.favours_packing(LONG - 1));
}
