//! A lock that a process keeps for others, as a state machine without I/O.
//!
//! Locking has two levels. Each process keeps the lock on its own memory, which is shared or
//! exclusive. Rank 0 also keeps the *global* lock, held either by origins that have locked all
//! ranks or by origins that take exclusive locks. So locking all is one step, and cannot deadlock
//! with a writer that holds some ranks and wants others.

use std::collections::{BTreeSet, VecDeque};

use mica_datatype::Rank;
use serde::{Deserialize, Serialize};

use crate::operation::LockKind;

/// How a lock of either level is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// The lock on one process's memory.
    Local(LockKind),
    /// The global lock, for shared locks on all ranks or for exclusive ones on some.
    Global(LockKind),
}

impl Mode {
    fn is_compatible(self, other: Self) -> bool {
        self == other && self != Self::Local(LockKind::Exclusive)
    }
}

/// Grants go in the order of the requests, so readers cannot starve a writer. But the holders may be
/// waiting for a reader that is queued behind a writer, so one that has waited long overtakes.
#[derive(Default)]
pub struct LockQueue {
    holders: BTreeSet<Rank>,
    mode: Option<Mode>,
    /// The holders that have not been asked to let go.
    unrecalled: BTreeSet<Rank>,
    waiting: VecDeque<(Rank, Mode)>,
    /// How often the first in line has been overtaken. Each time takes longer, so its turn comes.
    overtaken: u64,
}

impl LockQueue {
    pub fn ask(&mut self, origin: Rank, mode: Mode) {
        self.waiting.push_back((origin, mode));
    }

    /// Gives `origin` the lock if it need not wait, and says whether it did.
    pub fn try_lock(&mut self, origin: Rank, mode: Mode) -> bool {
        if !self.waiting.is_empty() {
            return false;
        }
        self.ask(origin, mode);
        self.grant().is_some() || !self.withdraw(origin)
    }

    pub fn release(&mut self, origin: Rank) {
        self.holders.remove(&origin);
        self.unrecalled.remove(&origin);
    }

    /// Takes `origin` out of the line, and says whether it was still in it.
    pub fn withdraw(&mut self, origin: Rank) -> bool {
        let place = self.waiting.iter().position(|it| it.0 == origin);
        place.and_then(|place| self.waiting.remove(place)).is_some()
    }

    /// `origin` has waited for this many periods. If that is more than the first in line has been
    /// overtaken, all who can share the lock with its holders move to the front.
    pub fn insist(&mut self, origin: Rank, waited: u64) {
        let held = self.mode;
        let can_share = |&(_, mode): &(Rank, Mode)| held.is_some_and(|it| it.is_compatible(mode));
        if waited > self.overtaken
            && self
                .waiting
                .iter()
                .any(|it| it.0 == origin && can_share(it))
        {
            self.waiting
                .make_contiguous()
                .sort_by_key(|it| !can_share(it));
            self.overtaken += 1;
        }
    }

    /// Gives the lock to the first in line, if it can have it now.
    pub fn grant(&mut self) -> Option<Rank> {
        let held = self.mode.filter(|_| !self.holders.is_empty());
        let fits = |(_, mode): &mut (Rank, Mode)| held.is_none_or(|it| it.is_compatible(*mode));
        let (origin, mode) = self.waiting.pop_front_if(fits)?;
        if held.is_none() {
            self.overtaken = 0;
        }
        self.holders.insert(origin);
        self.unrecalled.insert(origin);
        self.mode = Some(mode);
        Some(origin)
    }

    /// A holder that is in somebody's way, and has not been told so.
    pub fn recall(&mut self) -> Option<Rank> {
        self.waiting.front()?;
        self.unrecalled.pop_first()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARED: Mode = Mode::Local(LockKind::Shared);
    const EXCLUSIVE: Mode = Mode::Local(LockKind::Exclusive);

    fn queue_of(modes: &[Mode]) -> LockQueue {
        let mut queue = LockQueue::default();
        (0..)
            .zip(modes)
            .for_each(|(origin, &mode)| queue.ask(origin, mode));
        queue
    }

    fn granted(queue: &mut LockQueue) -> Vec<Rank> {
        std::iter::from_fn(|| queue.grant()).collect()
    }

    #[test]
    fn readers_share_but_do_not_overtake_a_writer() {
        let mut queue = queue_of(&[SHARED, SHARED, EXCLUSIVE, SHARED, SHARED]);
        let mut granted_after = |released: Rank| {
            queue.release(released);
            granted(&mut queue)
        };
        assert_eq!(granted_after(9), [0, 1]);
        assert_eq!(granted_after(0), []);
        assert_eq!(granted_after(1), [2]);
        assert_eq!(granted_after(4), [], "only a holder can release");
        assert_eq!(granted_after(2), [3, 4]);
    }

    #[test]
    fn a_reader_that_has_waited_overtakes_but_each_time_later() {
        let mut queue = queue_of(&[SHARED, EXCLUSIVE, SHARED]);
        assert_eq!(granted(&mut queue), [0]);
        queue.insist(1, 100);
        assert_eq!(granted(&mut queue), []);
        queue.insist(2, 1);
        assert_eq!(granted(&mut queue), [2]);
        queue.ask(3, SHARED);
        queue.insist(3, 1);
        assert_eq!(granted(&mut queue), []);
        queue.insist(3, 2);
        assert_eq!(granted(&mut queue), [3]);
    }

    #[test]
    fn a_try_neither_waits_nor_overtakes() {
        let mut queue = LockQueue::default();
        assert!(queue.try_lock(0, SHARED) && !queue.try_lock(1, EXCLUSIVE));
        assert!(queue.try_lock(2, SHARED));
        queue.ask(3, EXCLUSIVE);
        assert!(!queue.try_lock(4, SHARED));
        [0, 2].into_iter().for_each(|reader| queue.release(reader));
        assert_eq!(granted(&mut queue), [3]);
    }

    #[test]
    fn writers_share_the_global_lock_and_are_recalled_once() {
        let [all, writer] = [LockKind::Shared, LockKind::Exclusive].map(Mode::Global);
        let mut queue = queue_of(&[writer, writer]);
        assert_eq!((granted(&mut queue), queue.recall()), (vec![0, 1], None));
        queue.ask(2, all);
        assert_eq!([(); 3].map(|()| queue.recall()), [Some(0), Some(1), None]);
    }
}
