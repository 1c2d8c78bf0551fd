//! Putting segments in order, and deciding when to acknowledge them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::store::{Store, Stored};
use crate::wire::{BITMAP, MOST_SEGMENTS};

/// How long an acknowledgement waits for a reply that could carry it.
pub const ACK_DELAY: Duration = Duration::from_micros(50);
/// So many segments or bytes are acknowledged without that wait.
const ACK_SEGMENTS: usize = 64;
const ACK_BYTES: usize = 192 << 10;

#[derive(Default)]
pub struct Receiver {
    /// The sequence number of the first segment that is missing.
    next: u64,
    /// Entry `n` is segment `next + n`. It is empty unless there is a gap.
    early: VecDeque<Option<Stored>>,
    bitmap: Vec<u8>,
    /// The segments and bytes since the last acknowledgement, and when the next is due.
    unacknowledged: (usize, usize),
    deadline: Option<Instant>,
}

impl Receiver {
    /// Delivers the segment and those that waited for it, or keeps it for later. Returns `false`
    /// if it could do neither, which is then as if the datagram had been lost.
    #[inline]
    pub fn accept(
        &mut self,
        store: &mut Store,
        sequence: u64,
        body: &[u8],
        now: Instant,
        mut deliver: impl FnMut(&[u8]),
    ) -> bool {
        let is_expected = sequence == self.next && self.early.is_empty();
        match sequence.checked_sub(self.next) {
            None => {}
            Some(0) => {
                deliver(body);
                self.early.pop_front();
                self.next += 1;
                while let Some(Some(stored)) = self.early.pop_front_if(|entry| entry.is_some()) {
                    deliver(store.bytes(&stored));
                    store.release(stored);
                    self.next += 1;
                }
            }
            Some(ahead) if !self.hold(store, ahead, body) => return false,
            Some(_) => {}
        }
        let (segments, bytes) = &mut self.unacknowledged;
        (*segments, *bytes) = (*segments + 1, *bytes + body.len());
        // A gap or a repeat means that the sender is waiting to hear.
        let can_wait = is_expected && *segments < ACK_SEGMENTS && *bytes < ACK_BYTES;
        self.acknowledge_by(if can_wait { now + ACK_DELAY } else { now });
        true
    }

    fn hold(&mut self, store: &mut Store, ahead: u64, body: &[u8]) -> bool {
        let Some(index) = usize::try_from(ahead).ok().filter(|&n| n < MOST_SEGMENTS) else {
            return false;
        };
        if self.early.get(index).is_some_and(Option::is_some) {
            return true;
        }
        let Some(stored) = store.keep(&[], body) else {
            return false;
        };
        self.early
            .resize_with(self.early.len().max(index + 1), || None);
        self.early[index] = Some(stored);
        true
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn has_gaps(&self) -> bool {
        !self.early.is_empty()
    }

    /// The body of an acknowledgement.
    pub fn bitmap(&mut self) -> &[u8] {
        self.bitmap.clear();
        self.bitmap.resize(self.early.len().div_ceil(8), 0);
        debug_assert!(self.bitmap.len() <= BITMAP);
        for (bit, entry) in self.early.iter().enumerate() {
            self.bitmap[bit / 8] |= u8::from(entry.is_some()) << (bit % 8);
        }
        &self.bitmap
    }

    #[inline]
    pub fn acknowledge_by(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |due| due.min(time)));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// A datagram has told the sender all that has arrived.
    pub fn acknowledged(&mut self) {
        (self.unacknowledged, self.deadline) = ((0, 0), None);
    }

    pub fn release(self, store: &mut Store) {
        for stored in self.early.into_iter().flatten() {
            store.release(stored);
        }
    }
}
