//! Receives that wait for their message.
//!
//! Messages mostly come in the order of their receives, so the newest receives wait in a plain
//! queue. Only when a message does not fit its head are they moved to the hash table.

use std::collections::VecDeque;

use mica_framework::mtl::prelude::*;

use super::index::Index;
use super::{EXACT, SHAPES, pattern_of, shape_of};

struct Entry {
    /// `None` in a vacant slot.
    receive: Option<Incoming>,
    pattern: Envelope,
    /// Decides between fitting receives of different shapes.
    order: u64,
}

#[derive(Default)]
pub struct Posted {
    /// All of these are newer than all that are hashed.
    queue: VecDeque<Incoming>,
    entries: Vec<Entry>,
    vacant: Vec<u32>,
    by_pattern: Index,
    /// How many are hashed of each shape, so that shapes which are not in use cost no look-up.
    counts: [usize; SHAPES],
    hashed: u64,
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.by_pattern.is_empty()
    }

    #[inline]
    pub fn push(&mut self, receive: Incoming) {
        self.queue.push_back(receive);
    }

    /// Takes out the oldest receive that the message fits.
    #[inline(always)]
    pub fn take_match(&mut self, message: Envelope) -> Option<Incoming> {
        if self.is_empty() {
            return None;
        }
        self.take_oldest_if_it_fits(message)
            .or_else(|| self.look_up(message.context, message.peer, message.tag))
    }

    /// The part of [`take_match`](Self::take_match) that needs no hashing.
    #[inline(always)]
    pub fn take_oldest_if_it_fits(&mut self, message: Envelope) -> Option<Incoming> {
        let fits = self.by_pattern.is_empty() && self.queue.front()?.envelope().matches(&message);
        if fits { self.queue.pop_front() } else { None }
    }

    pub fn take_by_id(&mut self, id: OperationId, pattern: &Envelope) -> Option<Incoming> {
        self.hash_queue();
        let is_it = |slot: usize| {
            self.entries[slot]
                .receive
                .as_ref()
                .is_some_and(|it| it.id() == id)
        };
        self.remove(self.by_pattern.find(pattern, is_it)?)
    }

    /// Takes out the receives that only `peer` could satisfy.
    pub fn take_from(&mut self, peer: PeerId) -> Vec<Incoming> {
        self.hash_queue();
        let slots = 0..self.entries.len();
        slots
            .filter_map(|slot| {
                (self.entries[slot].pattern.peer == peer).then(|| self.remove(slot))?
            })
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Incoming> {
        self.entries
            .iter()
            .filter_map(|entry| entry.receive.as_ref())
            .chain(&self.queue)
    }

    /// The envelope comes in parts, which stay in registers.
    #[inline(never)]
    fn look_up(&mut self, context: u32, peer: PeerId, tag: i32) -> Option<Incoming> {
        let message = Envelope { context, peer, tag };
        self.hash_queue();
        let slot = match self.counts[EXACT + 1..] == [0; SHAPES - 1] {
            true => self.oldest_with(&message),
            false => self.oldest_of_any_shape(&message),
        };
        self.remove(slot?)
    }

    #[inline(always)]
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

    #[inline(always)]
    fn hash_queue(&mut self) {
        while let Some(receive) = self.queue.pop_front() {
            let pattern = receive.envelope();
            self.hashed += 1;
            self.counts[shape_of(&pattern)] += 1;
            let entry = Entry {
                receive: Some(receive),
                pattern,
                order: self.hashed,
            };
            let slot = self
                .vacant
                .pop()
                .map_or(self.entries.len(), |slot| slot as usize);
            match self.entries.get_mut(slot) {
                Some(vacant) => *vacant = entry,
                None => self.entries.push(entry),
            }
            self.by_pattern
                .push(slot, &pattern, |slot| self.entries[slot].pattern);
        }
    }

    #[inline(always)]
    fn remove(&mut self, slot: usize) -> Option<Incoming> {
        let Entry {
            receive, pattern, ..
        } = &mut self.entries[slot];
        let receive = receive.take()?;
        self.by_pattern.remove(slot, pattern);
        self.counts[shape_of(pattern)] -= 1;
        self.vacant.push(slot as u32);
        Some(receive)
    }
}
