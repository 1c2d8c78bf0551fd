//! A hash index over a slab's slots that keeps equal keys in the order of insertion.
//!
//! A map from each key to a queue would allocate for every new tag; this only links slots.

use crate::mtl::Envelope;

const NONE: u32 = u32::MAX;
const FEWEST_BUCKETS: usize = 64;

/// A bucket's ends, or a slot's neighbours.
#[derive(Clone, Copy)]
struct Links {
    back: u32,
    forth: u32,
}

const UNLINKED: Links = Links {
    back: NONE,
    forth: NONE,
};

#[derive(Default)]
pub struct Index {
    /// A power of two, and no fewer than the slots in them.
    buckets: Vec<Links>,
    slots: Vec<Links>,
    len: usize,
}

impl Index {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a slot after all others. `key_of` gives any slot's key, for when the index grows.
    #[inline(always)]
    pub fn push(&mut self, slot: usize, key: &Envelope, key_of: impl Fn(usize) -> Envelope) {
        if self.len == self.buckets.len() {
            self.grow(&key_of);
        }
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, UNLINKED);
        }
        self.link(slot as u32, key);
        self.len += 1;
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: usize, key: &Envelope) {
        let (Links { back, forth }, bucket) = (self.slots[slot], self.bucket_of(key));
        match back {
            NONE => self.buckets[bucket].forth = forth,
            _ => self.slots[back as usize].forth = forth,
        }
        match forth {
            NONE => self.buckets[bucket].back = back,
            _ => self.slots[forth as usize].back = back,
        }
        self.len -= 1;
    }

    /// The oldest slot that may have this key and that `is_it` accepts.
    #[inline(always)]
    pub fn find(&self, key: &Envelope, is_it: impl Fn(usize) -> bool) -> Option<usize> {
        let mut slot = self.buckets.get(self.bucket_of(key))?.forth;
        while slot != NONE && !is_it(slot as usize) {
            slot = self.slots[slot as usize].forth;
        }
        (slot != NONE).then_some(slot as usize)
    }

    #[inline]
    fn bucket_of(&self, key: &Envelope) -> usize {
        // Fibonacci hashing: the product's upper half depends on all the bits below it.
        let mixed = (key.tag as u32)
            .wrapping_add(key.peer.0.wrapping_mul(0x85eb_ca6b))
            .wrapping_add(key.context.wrapping_mul(0xc2b2_ae35));
        let hash = u64::from(mixed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        ((hash * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn link(&mut self, slot: u32, key: &Envelope) {
        let bucket = self.bucket_of(key);
        let last = std::mem::replace(&mut self.buckets[bucket].back, slot);
        self.slots[slot as usize] = Links {
            back: last,
            forth: NONE,
        };
        match last {
            NONE => self.buckets[bucket].forth = slot,
            _ => self.slots[last as usize].forth = slot,
        }
    }

    #[cold]
    fn grow(&mut self, key_of: &dyn Fn(usize) -> Envelope) {
        let larger = vec![UNLINKED; (2 * self.buckets.len()).max(FEWEST_BUCKETS)];
        for bucket in std::mem::replace(&mut self.buckets, larger) {
            let mut slot = bucket.forth;
            while slot != NONE {
                let next = self.slots[slot as usize].forth;
                self.link(slot, &key_of(slot as usize));
                slot = next;
            }
        }
    }
}
