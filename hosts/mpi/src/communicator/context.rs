//! The numbers that keep one communicator's messages from another's.
//!
//! Each process picks, by itself, the context in which it will *receive*, and tells the other
//! members. Nothing is negotiated, so one allgather makes a communicator, and any number can be in
//! the making at once, in any threads, with no retry and no deadlock.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::lock;

/// What a communicator adds to its context for the messages of its collectives.
pub(super) const COLLECTIVE: u32 = 1;
/// What it adds, before that, when only some of its members make a new communicator.
pub(super) const SUBSET: u32 = 1;
const STEP: u32 = 3;
/// An mtl may keep something for each context that it has seen, so they stay within 16 bits.
const LARGEST: u32 = u16::MAX as u32;

/// Stands for the context of a process that has none to spare.
pub(super) const NONE_LEFT: u32 = LARGEST + 1;

/// The contexts of one process.
#[derive(Clone)]
pub(crate) struct Contexts(Arc<Mutex<Pool>>);

struct Pool {
    capacity: u32,
    in_use: BTreeSet<u32>,
    next: u32,
}

/// A context, and the two after it. They return to their pool on drop.
pub(crate) struct Context {
    number: u32,
    pool: Option<Contexts>,
}

impl Contexts {
    /// The contexts up to `largest`, which is the mtl's limit.
    pub fn new(largest: u32) -> Self {
        let capacity = (largest.min(LARGEST) + 1) / STEP;
        Self(Arc::new(Mutex::new(Pool {
            capacity,
            in_use: BTreeSet::new(),
            next: 0,
        })))
    }

    /// Takes the next free context, going round. A freed one thus rests for as long as can be,
    /// while receives that were pending on its communicator complete.
    ///
    /// With none left it gives [`NONE_LEFT`], so that the process still takes part, and all members
    /// fail together.
    pub fn take(&self) -> Context {
        let mut pool = lock(&self.0);
        if pool.in_use.len() == pool.capacity as usize {
            return Context {
                number: NONE_LEFT,
                pool: None,
            };
        }
        loop {
            let number = pool.next;
            pool.next = (number + STEP) % (pool.capacity * STEP);
            if pool.in_use.insert(number) {
                return Context {
                    number,
                    pool: Some(self.clone()),
                };
            }
        }
    }
}

impl Context {
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The context `offset` after this one, for a helper communicator that does not own it.
    pub fn alias(&self, offset: u32) -> Self {
        Self {
            number: self.number + offset,
            pool: None,
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            lock(&pool.0).in_use.remove(&self.number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_context_is_reused_last() {
        let contexts = Contexts::new(4095);
        let kept = contexts.take();
        drop(kept.alias(0));
        let freed = contexts.take().number();
        let rest: Vec<Context> = std::iter::from_fn(|| Some(contexts.take()))
            .take_while(|context| context.number() != NONE_LEFT)
            .collect();
        assert_eq!(rest.len(), 1364);
        assert_eq!(rest.last().unwrap().number(), freed);
        assert!(rest.iter().all(|context| context.number() != kept.number()));
    }
}
