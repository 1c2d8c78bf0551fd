//! The list of sleeping threads, which the engine's lock guards.
//!
//! A thread joins it, looks at its condition once more, and only then blocks. Whoever changes
//! anything rings every bell in it, so no thread sleeps through an event that another consumed.

use std::sync::Arc;

/// Ends one thread's sleep, or its next one.
pub trait Ring {
    fn ring(&self);
    fn silence(&self);
}

pub struct Sleepers<B> {
    asleep: Vec<Arc<B>>,
    spare: Vec<Arc<B>>,
}

impl<B: Ring> Sleepers<B> {
    pub fn new(first: B) -> Self {
        Self {
            asleep: Vec::new(),
            spare: vec![Arc::new(first)],
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.asleep.is_empty()
    }

    /// Adds the caller and gives its bell, unless there is none to spare and `make` gives none.
    pub fn join(&mut self, make: impl FnOnce() -> Option<B>) -> Option<Arc<B>> {
        let bell = self.spare.pop().or_else(|| make().map(Arc::new))?;
        self.asleep.push(bell.clone());
        Some(bell)
    }

    pub fn wake_all(&mut self) {
        self.asleep.drain(..).for_each(|bell| bell.ring());
    }

    /// Takes a bell back. Says whether its thread was the last asleep, and was not woken by it.
    pub fn leave(&mut self, bell: Arc<B>) -> bool {
        let place = self.asleep.iter().position(|it| Arc::ptr_eq(it, &bell));
        match place {
            Some(place) => drop(self.asleep.swap_remove(place)),
            None => bell.silence(),
        }
        self.spare.push(bell);
        place.is_some() && self.asleep.is_empty()
    }
}
