//! Epochs in which the target takes no part: locks and flushes (MPI 5.0, sections 12.5.3 and 12.5.4).

use std::sync::atomic::{Ordering, fence};

use super::wire::Request;
use super::{Assertions, LockKind, Window};
use crate::error::error;
use crate::{PROC_NULL, Rank, Result};

impl Window {
    /// Waits for the lock on `rank`'s memory, and opens an epoch of access to it.
    pub fn lock(&self, kind: LockKind, rank: Rank, assertions: Assertions) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        self.0.member(rank)?;
        let mut origin = self.origin();
        origin.epochs.open("lock", true)?;
        if origin.epochs.locks.contains_key(&rank) {
            return Err(error!(
                RmaSync,
                "rank {rank} of the window is locked already"
            ));
        }
        let kind = Some(kind).filter(|_| !assertions.no_check);
        origin.epochs.locks.insert(rank, kind);
        drop(origin);
        let taken = kind.map_or(Ok(()), |kind| self.take_lock(kind, rank));
        fence(Ordering::SeqCst);
        taken.inspect_err(|_| _ = self.origin().epochs.locks.remove(&rank))
    }

    /// Completes the accesses to `rank` there, and gives its lock up.
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        self.0.member(rank)?;
        let origin = self.origin();
        if origin.epochs.all_locked.is_some() || !origin.epochs.locks.contains_key(&rank) {
            return Err(error!(
                RmaSync,
                "rank {rank} of the window has not been locked by itself"
            ));
        }
        drop(origin);
        // The mtl's own puts and gets are not in line with requests.
        let result = match self.0.members[rank as usize].key.is_empty() {
            true => Ok(()),
            false => self.finish_here(&[rank]),
        };
        let kind = self.origin().epochs.locks.remove(&rank).flatten();
        let result = result.and(match kind {
            Some(_) => self.with_each(&[rank], |sender| sender.confirm(&Request::Unlock)),
            None => Ok(()),
        });
        let result = result.and(self.finish_at_targets(&[rank]));
        if kind == Some(LockKind::Exclusive) {
            self.0.leave_exclusive();
        }
        result
    }

    /// Waits until no rank is locked exclusively, and opens an epoch of access to all of them.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        let mut origin = self.origin();
        origin.epochs.open("lock", false)?;
        origin.epochs.all_locked = Some(assertions);
        drop(origin);
        if !assertions.no_check {
            self.enter_global(LockKind::Shared)
                .inspect_err(|_| self.origin().epochs.all_locked = None)?;
        }
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Completes all accesses at their targets, and undoes [`lock_all`](Self::lock_all).
    pub fn unlock_all(&self) -> Result<()> {
        let mut origin = self.origin();
        let Some(assertions) = origin.epochs.all_locked.take() else {
            return Err(error!(
                RmaSync,
                "not all ranks of the window have been locked"
            ));
        };
        let targets = origin.links.busy();
        drop(origin);
        let result = self.finish_at_targets(&targets);
        if !assertions.no_check {
            self.0.leave_global();
        }
        result
    }

    /// Completes the accesses to the locked `rank`, there and here.
    pub fn flush(&self, rank: Rank) -> Result<()> {
        self.finish_at_targets(self.locked(rank)?.as_slice())
    }

    /// Completes all accesses under locks, at their targets and here.
    pub fn flush_all(&self) -> Result<()> {
        self.finish_at_targets(&self.busy_under_locks()?)
    }

    /// Completes the accesses to the locked `rank` here, so that their buffers are free.
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        self.finish_here(self.locked(rank)?.as_slice())
    }

    /// Completes all accesses under locks here.
    pub fn flush_local_all(&self) -> Result<()> {
        self.finish_here(&self.busy_under_locks()?)
    }

    /// Orders this process's own loads and stores of the window with the accesses of others.
    pub fn sync(&self) -> Result<()> {
        self.0.comm.engine().progress();
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// `rank`, unless it is nobody, for a call that needs it to be locked.
    fn locked(&self, rank: Rank) -> Result<Option<Rank>> {
        if rank == PROC_NULL {
            return Ok(None);
        }
        self.0.member(rank)?;
        self.serve_meanwhile(rank);
        let epochs = &self.origin().epochs;
        match epochs.all_locked.is_some() || epochs.locks.contains_key(&rank) {
            true => Ok(Some(rank)),
            false => Err(error!(
                RmaSync,
                "a flush needs a lock on rank {rank} of the window"
            )),
        }
    }

    /// A program may poll memory that it has mapped with a get and a flush, which wait for nothing.
    /// What it is waiting for may be a request to this process.
    fn serve_meanwhile(&self, rank: Rank) {
        if self.0.members[rank as usize].address.is_some() {
            self.0.comm.engine().progress();
        }
    }

    fn busy_under_locks(&self) -> Result<Vec<Rank>> {
        self.serve_meanwhile(self.0.comm.rank());
        let origin = self.origin();
        match origin.epochs.is_passive() {
            true => Ok(origin.links.busy()),
            false => Err(error!(RmaSync, "a flush needs a lock on the window")),
        }
    }
}
