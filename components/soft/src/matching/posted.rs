//! Receives that wait for their message.

use mica_framework::mtl::prelude::*;
use slab::Slab;

use super::index::Index;
use super::{EXACT, SHAPES, pattern_of, shape_of};

struct Entry {
    receive: Incoming,
    pattern: Envelope,
    /// Decides between fitting receives of different shapes.
    order: u64,
}

#[derive(Default)]
pub struct Posted {
    entries: Slab<Entry>,
    by_pattern: Index,
    /// How many there are of each shape, so that shapes which are not in use cost no look-up.
    counts: [usize; SHAPES],
    posted: u64,
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_pattern.is_empty()
    }

    #[inline]
    pub fn push(&mut self, receive: Incoming) {
        let pattern = receive.envelope();
        self.posted += 1;
        self.counts[shape_of(&pattern)] += 1;
        let slot = self.entries.insert(Entry {
            receive,
            pattern,
            order: self.posted,
        });
        self.by_pattern
            .push(slot, &pattern, |slot| self.entries[slot].pattern);
    }

    /// Takes out the oldest receive that the message fits.
    #[inline]
    pub fn take_match(&mut self, message: &Envelope) -> Option<Incoming> {
        let slot = match self.counts[EXACT] == self.entries.len() {
            true => self.oldest_with(message),
            false => self.oldest_of_any_shape(message),
        };
        slot.map(|slot| self.remove(slot))
    }

    pub fn take_by_id(&mut self, id: OperationId, pattern: &Envelope) -> Option<Incoming> {
        let slot = self
            .by_pattern
            .find(pattern, |slot| self.entries[slot].receive.id() == id)?;
        Some(self.remove(slot))
    }

    /// The peer of each receive that names one.
    pub fn sources(&self) -> Vec<PeerId> {
        let sources = self.entries.iter().map(|(_, entry)| entry.pattern.peer);
        sources.filter(|&peer| peer != PeerId::ANY).collect()
    }

    /// Takes out the receives that only `peer` could satisfy.
    pub fn take_from(&mut self, peer: PeerId) -> Vec<Incoming> {
        let slots = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.pattern.peer == peer);
        let slots: Vec<_> = slots.map(|(slot, _)| slot).collect();
        slots.into_iter().map(|slot| self.remove(slot)).collect()
    }

    #[inline]
    fn oldest_with(&self, pattern: &Envelope) -> Option<usize> {
        self.by_pattern
            .find(pattern, |slot| self.entries[slot].pattern == *pattern)
    }

    fn oldest_of_any_shape(&self, message: &Envelope) -> Option<usize> {
        (0..SHAPES)
            .filter(|&shape| self.counts[shape] > 0)
            .filter_map(|shape| self.oldest_with(&pattern_of(message, shape)))
            .min_by_key(|&slot| self.entries[slot].order)
    }

    #[inline]
    fn remove(&mut self, slot: usize) -> Incoming {
        let Entry {
            receive, pattern, ..
        } = self.entries.remove(slot);
        self.by_pattern.remove(slot, &pattern);
        self.counts[shape_of(&pattern)] -= 1;
        receive
    }
}
