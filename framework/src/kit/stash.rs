//! Unmatched messages that an mtl has taken over from a fabric that matches.

use std::collections::VecDeque;

use crate::mtl::{Envelope, Found};
use crate::{Error, Result};
use slab::Slab;

/// One message in a [`Stash`].
pub struct Stashed<T> {
    /// Its context, source and tag.
    pub envelope: Envelope,
    /// The number of bytes.
    pub len: usize,
    /// The bytes, or the way to them.
    pub contents: T,
}

/// The oldest of the unmatched messages. MPI's order holds if they are taken over in the order of
/// arrival, and every receive looks here before it is posted to the fabric.
pub struct Stash<T> {
    waiting: VecDeque<Stashed<T>>,
    claimed: Slab<Stashed<T>>,
}

impl<T> Default for Stash<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            claimed: Slab::new(),
        }
    }
}

impl<T> Stash<T> {
    /// Adds a message that is younger than all the others.
    pub fn push(&mut self, message: Stashed<T>) {
        self.waiting.push_back(message);
    }

    /// Takes out the oldest message that fits `pattern`.
    #[inline]
    pub fn take(&mut self, pattern: &Envelope) -> Option<Stashed<T>> {
        self.waiting.remove(self.position(pattern)?)
    }

    /// As [`Mtl::probe`](crate::mtl::Mtl::probe).
    pub fn probe(&mut self, pattern: &Envelope, claim: bool) -> Option<Found> {
        let position = self.position(pattern)?;
        let mut found = found(&self.waiting[position]);
        if claim {
            found.claim = self.claimed.insert(self.waiting.remove(position)?) as u64;
        }
        Some(found)
    }

    /// Takes out the message that a probe has claimed.
    pub fn take_claimed(&mut self, claim: u64) -> Result<Stashed<T>> {
        let message = self.claimed.try_remove(claim as usize);
        message.ok_or_else(|| Error::invalid("no message has been claimed under this name"))
    }

    /// Up to `most` of the messages that wait.
    pub fn oldest(&self, most: usize) -> Vec<Found> {
        self.waiting.iter().take(most).map(found).collect()
    }

    #[inline]
    fn position(&self, pattern: &Envelope) -> Option<usize> {
        self.waiting
            .iter()
            .position(|message| pattern.matches(&message.envelope))
    }
}

fn found<T>(message: &Stashed<T>) -> Found {
    Found {
        envelope: message.envelope,
        len: message.len,
        claim: 0,
    }
}
