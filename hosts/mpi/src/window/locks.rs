//! The lock on one process's part of a window, as a state machine without I/O.

use std::collections::{BTreeSet, VecDeque};

use crate::Rank;

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum LockKind {
    /// Only holders of an exclusive lock.
    Shared,
    /// Every other holder.
    Exclusive,
}

/// Grants go in the order of the requests, so readers cannot starve a writer.
#[derive(Default)]
pub(super) struct LockQueue {
    holders: BTreeSet<Rank>,
    is_exclusive: bool,
    waiting: VecDeque<(Rank, LockKind)>,
}

impl LockQueue {
    pub fn ask(&mut self, origin: Rank, kind: LockKind) {
        self.waiting.push_back((origin, kind));
    }

    pub fn release(&mut self, origin: Rank) {
        self.holders.remove(&origin);
    }

    /// Gives the lock to the first in line, if it can have it now.
    pub fn grant(&mut self) -> Option<Rank> {
        let is_free = self.holders.is_empty();
        let (origin, kind) = self
            .waiting
            .pop_front_if(|(_, kind)| is_free || *kind == LockKind::Shared && !self.is_exclusive)?;
        self.holders.insert(origin);
        self.is_exclusive = kind == LockKind::Exclusive;
        Some(origin)
    }
}

#[cfg(test)]
mod tests {
    use super::LockKind::{Exclusive, Shared};
    use super::*;

    #[test]
    fn readers_share_but_do_not_overtake_a_writer() {
        let mut queue = LockQueue::default();
        for (origin, kind) in (0..).zip([Shared, Shared, Exclusive, Shared, Shared]) {
            queue.ask(origin, kind);
        }
        let mut granted_after = |released: Rank| {
            queue.release(released);
            std::iter::from_fn(|| queue.grant()).collect::<Vec<_>>()
        };
        assert_eq!(granted_after(9), [0, 1]);
        assert_eq!(granted_after(0), []);
        assert_eq!(granted_after(1), [2]);
        assert_eq!(granted_after(4), [], "only a holder can release");
        assert_eq!(granted_after(2), [3, 4]);
    }
}
