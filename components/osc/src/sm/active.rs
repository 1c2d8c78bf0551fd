//! Active-target synchronisation in shared memory: the barrier of a fence, and PSCW.

use std::sync::atomic::Ordering::Relaxed;

use mica_datatype::Result;

use super::{ARRIVALS, COMPLETIONS, Control, Memory, POSTS};
use crate::word::Word;

impl<M: Memory> Control<M> {
    /// A central barrier, on a counter that only grows. Whoever arrives last waits for nothing, so
    /// it costs an oversubscribed host one turn of each rank.
    pub fn barrier(&self) -> Result<()> {
        let ([arrivals], ranks) = (self.words_at(ARRIVALS), self.layout.ranks as u64);
        let arrived = arrivals.add(1) + 1;
        let all = arrived.next_multiple_of(ranks);
        if arrived == all {
            self.memory.wake(None);
            return Ok(());
        }
        self.memory.wait(arrivals, None, |it| it >= all).map(drop)
    }

    /// Flips this rank's bit at `origin`. It cannot post again before that origin has started.
    pub fn post(&self, origin: usize) {
        let [posts] = self.words_of(origin, POSTS + self.rank / 64);
        posts.xor(1 << (self.rank % 64));
        self.memory.wake(Some(origin));
    }

    /// Waits until `target` has posted.
    pub fn start(&self, target: usize) -> Result<()> {
        let [posts] = self.words_of(self.rank, POSTS + target / 64);
        let next = !self.posts_seen[target].load(Relaxed);
        self.posts_seen[target].store(next, Relaxed);
        let has_posted = |bits: u64| (bits >> (target % 64) & 1 == 1) == next;
        self.memory.wait(posts, None, has_posted).map(drop)
    }

    pub fn complete(&self, target: usize) {
        let [completions] = self.words_of(target, COMPLETIONS);
        completions.add(1);
        self.memory.wake(Some(target));
    }

    /// How often origins have ever completed their access to this rank.
    pub fn completions(&self) -> u64 {
        let [completions] = self.words_of(self.rank, COMPLETIONS);
        completions.get()
    }

    pub fn wait_for_completions(&self, total: u64) -> Result<()> {
        let [completions] = self.words_of(self.rank, COMPLETIONS);
        self.memory
            .wait(completions, None, |it| it >= total)
            .map(drop)
    }
}
