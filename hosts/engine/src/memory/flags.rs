//! The bits in a segment by which its members say that they sleep.
//!
//! A sleeper sets its bit and then looks at the word that it awaits. A writer stores that word and
//! then loads the bit, with no fence between, so that waking costs a load while nobody sleeps. The
//! two can miss each other only while the store is still in the writer's store buffer. A sleeper
//! that has just set its bit therefore looks again after a short grace period.

use crate::sync::Ordering::{AcqRel, Relaxed, SeqCst};
use crate::sync::{AtomicU64, fence, light_fence};

/// One bit for each member.
pub struct Flags<'s>(pub &'s [AtomicU64]);

impl Flags<'_> {
    pub fn words_for(members: usize) -> usize {
        members.div_ceil(64)
    }

    /// Sets a member's bit, which stays until a writer takes it. Says whether it was clear.
    pub fn announce(&self, member: usize) -> bool {
        let bit = 1 << (member % 64);
        let before = self.0[member / 64].fetch_or(bit, AcqRel);
        fence(SeqCst);
        before & bit == 0
    }

    /// Clears a member's bit. If it was set, the caller must ring that member's doorbell.
    #[inline(always)]
    pub fn take(&self, member: usize) -> bool {
        let (word, bit) = (&self.0[member / 64], 1 << (member % 64));
        light_fence();
        word.load(Relaxed) & bit != 0 && word.fetch_and(!bit, AcqRel) & bit != 0
    }

    /// Clears all bits, and calls `ring` with each member whose bit was set.
    #[inline(always)]
    pub fn take_all(&self, ring: impl Fn(usize)) {
        light_fence();
        for (index, word) in self.0.iter().enumerate() {
            if word.load(Relaxed) != 0 {
                let bits = word.swap(0, AcqRel);
                let set = (0..64).filter(|bit| bits >> bit & 1 == 1);
                set.for_each(|bit| ring(index * 64 + bit));
            }
        }
    }
}
