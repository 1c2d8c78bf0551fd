//! Epochs in which the target takes no part: locks and flushes (MPI 5.0, sections 12.5.3 and 12.5.4).

use std::sync::MutexGuard;
use std::sync::atomic::{Ordering, fence};

use super::wire::{self, Request};
use super::{Assertions, Flavor, LockKind, Origin, Window};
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
        self.ask_for_lock(&mut origin, kind, rank, assertions)?;
        drop(origin);
        self.finish_here(&[rank])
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
        self.release(&[rank])
    }

    /// Opens an epoch of access to all ranks, under shared locks. Each lock is taken when first
    /// needed: at once for memory that this process can load and store, else at the first access.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        let mut origin = self.origin();
        origin.epochs.open("lock", false)?;
        origin.epochs.all_locked = Some(assertions);
        drop(origin);
        let ranks = match self.flavor() {
            Flavor::Shared => 0..self.group().size(),
            _ => self.0.comm.rank()..self.0.comm.rank() + 1,
        };
        ranks
            .into_iter()
            .try_for_each(|rank| self.enter_epoch(rank).map(drop))
    }

    /// Completes all accesses at their targets, and undoes [`lock_all`](Self::lock_all).
    pub fn unlock_all(&self) -> Result<()> {
        let mut origin = self.origin();
        if origin.epochs.all_locked.take().is_none() {
            return Err(error!(
                RmaSync,
                "not all ranks of the window have been locked"
            ));
        }
        let targets = Vec::from_iter(origin.epochs.locks.keys().copied());
        drop(origin);
        self.release(&targets)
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

    /// Checks that an epoch lets this process access `rank`, and waits for a lock that is due.
    pub(super) fn enter_epoch(&self, rank: Rank) -> Result<MutexGuard<'_, Origin>> {
        let mut origin = self.origin();
        if let (Some(assertions), None) = (origin.epochs.all_locked, origin.epochs.locks.get(&rank))
        {
            self.ask_for_lock(&mut origin, LockKind::Shared, rank, assertions)?;
        }
        if let Some(&Some(grant)) = origin.epochs.locks.get(&rank)
            && !origin.links.to(&self.0.comm, rank).have_landed(grant)
        {
            drop(origin);
            return self.finish_here(&[rank]).map(|()| self.origin());
        }
        origin.epochs.admit(rank).map(|()| origin)
    }

    fn ask_for_lock(
        &self,
        origin: &mut Origin,
        kind: LockKind,
        rank: Rank,
        assertions: Assertions,
    ) -> Result<()> {
        let mut sender = origin.links.to(&self.0.comm, rank);
        if !assertions.no_check {
            sender.request(&Request::Lock(kind), &[])?;
            sender.expect_signal(wire::GRANT)?;
        }
        origin
            .epochs
            .locks
            .insert(rank, (!assertions.no_check).then_some(sender.link.started));
        Ok(())
    }

    fn release(&self, targets: &[Rank]) -> Result<()> {
        // The mtl's own puts and gets are not in line with requests.
        let has_key = |&rank: &Rank| !self.0.members[rank as usize].key.is_empty();
        let result = if targets.iter().any(has_key) {
            self.finish_here(targets)
        } else {
            Ok(())
        };
        fence(Ordering::SeqCst);
        let mut origin = self.origin();
        for &rank in targets {
            if let Some(Some(_)) = origin.epochs.locks.remove(&rank) {
                origin
                    .links
                    .to(&self.0.comm, rank)
                    .confirm(&Request::Unlock)?;
            }
        }
        drop(origin);
        result.and(self.finish_at_targets(targets))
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
