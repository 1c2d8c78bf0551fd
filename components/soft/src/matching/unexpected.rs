//! Messages that wait for their receive.

use mica_framework::mtl::prelude::*;
use slab::Slab;

use super::index::Index;
use super::{EXACT, SHAPES, pattern_of, shape_of};
use crate::store::Stored;
use crate::wire::Offer;

pub enum Body {
    Whole(Stored),
    Offered(Offer),
}

pub struct Message {
    pub envelope: Envelope,
    pub body: Body,
}

struct Entry {
    message: Message,
    /// Its place among the arrivals.
    order: u64,
    /// A probe has claimed it, so no index has it.
    is_claimed: bool,
}

#[derive(Default)]
pub struct Unexpected {
    entries: Slab<Entry>,
    /// One for each shape, built when a pattern of that shape first looks here.
    indexes: [Option<Index>; SHAPES],
    arrived: u64,
}

impl Unexpected {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn push(&mut self, message: Message) {
        let order = self.next_order();
        let slot = self.entries.insert(Entry {
            message,
            order,
            is_claimed: false,
        });
        for (shape, index) in self.indexes.iter_mut().enumerate() {
            if let Some(index) = index {
                add(index, shape, &self.entries, slot);
            }
        }
    }

    /// Counts an arrival.
    #[inline]
    pub fn next_order(&mut self) -> u64 {
        self.arrived += 1;
        self.arrived
    }

    pub fn order_of(&self, slot: usize) -> Option<u64> {
        Some(self.entries.get(slot)?.order)
    }

    /// The slot of the oldest message that the pattern fits.
    #[inline]
    pub fn find(&mut self, pattern: &Envelope) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        self.find_where(shape_of(pattern), pattern, |_| true)
    }

    pub fn find_offer(&mut self, envelope: &Envelope, send: u64) -> Option<usize> {
        self.find_where(
            EXACT,
            envelope,
            |body| matches!(body, Body::Offered(offer) if offer.send == send),
        )
    }

    pub fn get(&self, slot: usize) -> &Message {
        &self.entries[slot].message
    }

    pub fn describe(&self, slot: usize) -> Found {
        let Message { envelope, body } = &self.entries[slot].message;
        let len = match body {
            Body::Whole(stored) => stored.len(),
            Body::Offered(offer) => offer.len,
        };
        Found {
            envelope: *envelope,
            len,
            claim: slot as u64,
        }
    }

    /// Hides a message from all patterns. It keeps its slot.
    #[inline]
    pub fn claim(&mut self, slot: usize) {
        let entry = &mut self.entries[slot];
        if !std::mem::replace(&mut entry.is_claimed, true) {
            for (shape, index) in self.indexes.iter_mut().enumerate() {
                if let Some(index) = index {
                    index.remove(slot, &pattern_of(&entry.message.envelope, shape));
                }
            }
        }
    }

    pub fn is_claimed(&self, slot: usize) -> bool {
        self.entries.get(slot).is_some_and(|entry| entry.is_claimed)
    }

    #[inline]
    pub fn take(&mut self, slot: usize) -> Message {
        self.claim(slot);
        self.entries.remove(slot).message
    }

    /// The slots of the unclaimed messages, oldest first.
    pub fn in_order(&self) -> Vec<usize> {
        let unclaimed = self
            .entries
            .iter()
            .filter_map(|(slot, entry)| (!entry.is_claimed).then_some((entry.order, slot)));
        let mut slots: Vec<_> = unclaimed.collect();
        slots.sort_unstable();
        slots.into_iter().map(|(_, slot)| slot).collect()
    }

    #[inline]
    fn find_where(
        &mut self,
        shape: usize,
        pattern: &Envelope,
        is_it: impl Fn(&Body) -> bool,
    ) -> Option<usize> {
        if self.indexes[shape].is_none() {
            self.build_index(shape);
        }
        self.indexes[shape].as_ref()?.find(pattern, |slot| {
            let Message { envelope, body } = &self.entries[slot].message;
            pattern.matches(envelope) && is_it(body)
        })
    }

    #[cold]
    fn build_index(&mut self, shape: usize) {
        let mut index = Index::default();
        self.in_order()
            .into_iter()
            .for_each(|slot| add(&mut index, shape, &self.entries, slot));
        self.indexes[shape] = Some(index);
    }
}

#[inline]
fn add(index: &mut Index, shape: usize, entries: &Slab<Entry>, slot: usize) {
    let key_of = |slot: usize| pattern_of(&entries[slot].message.envelope, shape);
    index.push(slot, &key_of(slot), key_of);
}
