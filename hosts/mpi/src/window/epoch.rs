//! When an origin may access a target, and when its accesses are complete (MPI 5.0, section 12.5):
//! the rules, and the epochs in which the target takes part.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::MutexGuard;
use std::sync::atomic::{Ordering, fence};

use super::link::Sender;
use super::wire::{self, Request};
use super::{Flavor, LockKind, Origin, Window};
use crate::error::error;
use crate::{Group, Rank, Result, lock};

/// What the program promises in a synchronising call. MPI's other assertions gain Mica nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Assertions {
    /// For a lock: nobody holds or will ask for one that conflicts, so none is taken.
    pub no_check: bool,
    /// For a fence: it opens no epoch.
    pub no_succeed: bool,
}

#[derive(Default)]
pub(super) struct Epochs {
    fence: Fence,
    /// The targets of [`Window::start`].
    started: Option<BTreeSet<Rank>>,
    /// The number of origins of [`Window::post`].
    posted: Option<usize>,
    /// The targets that are locked by themselves, each with the lock that was taken, if one was.
    pub locks: BTreeMap<Rank, Option<LockKind>>,
    pub all_locked: Option<Assertions>,
}

#[derive(Default, PartialEq)]
enum Fence {
    #[default]
    Closed,
    /// A fence opens an epoch only if an access follows it.
    Open,
    Used,
}

impl Epochs {
    pub fn is_passive(&self) -> bool {
        self.all_locked.is_some() || !self.locks.is_empty()
    }

    /// Refuses `call` while an access epoch is open, other than on single locks if it `adds_a_lock`.
    fn require_closed(&self, call: &str, adds_a_lock: bool) -> Result<()> {
        let open = if self.all_locked.is_some() {
            "all ranks are locked; unlock them"
        } else if !self.locks.is_empty() && !adds_a_lock {
            "a rank is locked; unlock it"
        } else if self.started.is_some() {
            "an access epoch has been started; complete it"
        } else if self.fence == Fence::Used {
            "accesses have followed a fence; end them with another"
        } else {
            return Ok(());
        };
        Err(error!(
            RmaSync,
            "cannot {call} the window while {open} first"
        ))
    }

    /// Makes way for an epoch that `call` opens, which shows that the last fence opened none.
    pub fn open(&mut self, call: &str, adds_a_lock: bool) -> Result<()> {
        self.require_closed(call, adds_a_lock)?;
        self.fence = Fence::Closed;
        Ok(())
    }

    /// Refuses an access to `rank` that no epoch covers.
    pub fn admit(&mut self, rank: Rank) -> Result<()> {
        match &self.started {
            _ if self.all_locked.is_some() || self.locks.contains_key(&rank) => {}
            Some(targets) if targets.contains(&rank) => {}
            None if self.fence != Fence::Closed => self.fence = Fence::Used,
            _ => {
                return Err(error!(
                    RmaSync,
                    "an access to rank {rank} needs an epoch: fence, start or lock first"
                ));
            }
        }
        Ok(())
    }

    pub fn require_idle(&self, call: &str) -> Result<()> {
        match self.posted {
            Some(_) => Err(error!(
                RmaSync,
                "cannot {call} the window while it is posted; wait first"
            )),
            None => self.require_closed(call, false),
        }
    }
}

impl Window {
    /// Completes everyone's accesses since the last fence, and opens the next epoch. Collective.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        let mut origin = self.origin();
        if origin.epochs.fence == Fence::Used {
            origin.epochs.fence = Fence::Open;
        }
        origin.epochs.require_idle("fence")?;
        origin.epochs.fence = if assertions.no_succeed {
            Fence::Closed
        } else {
            Fence::Open
        };
        let targets = origin.links.busy();
        drop(origin);
        // The others wait for this process, whatever became of its accesses.
        self.finish_at_targets(&targets).and(self.0.comm.barrier())
    }

    /// Lets the `origins` access this process, until [`wait`](Self::wait) has seen them complete.
    pub fn post(&self, origins: &Group, _: Assertions) -> Result<()> {
        let origins = self.ranks_of(origins)?;
        let mut origin = self.origin();
        if origin.epochs.posted.is_some() {
            return Err(error!(RmaSync, "the window is posted already; wait first"));
        }
        origin.epochs.posted = Some(origins.len());
        drop(origin);
        fence(Ordering::SeqCst);
        // Past the eager budget this send ends only with the origin's `start`, so it is not awaited.
        for rank in origins {
            self.0.comm.post(rank, wire::POSTED, &[]);
        }
        Ok(())
    }

    /// Waits until the `targets` have [posted](Self::post), and opens an epoch of access to them.
    pub fn start(&self, targets: &Group, _: Assertions) -> Result<()> {
        let targets = self.ranks_of(targets)?;
        let mut origin = self.origin();
        origin.epochs.open("start access to", false)?;
        origin.epochs.started = Some(targets.iter().copied().collect());
        drop(origin);
        self.with_each(&targets, |sender| sender.expect_signal(wire::POSTED))
    }

    /// Completes the accesses since [`start`](Self::start) at this process, and tells their targets.
    pub fn complete(&self) -> Result<()> {
        let started = self.origin().epochs.started.take();
        let started = started.ok_or_else(|| error!(RmaSync, "no access epoch has been started"))?;
        let targets = Vec::from_iter(started);
        // Only the target of a dynamic window may have something to report.
        let result = match self.flavor() {
            Flavor::Dynamic => self.finish_at_targets(&targets),
            _ => self.finish_here(&targets),
        };
        result.and(self.with_each(&targets, |sender| {
            sender.request(&Request::Complete, &[]).map(drop)
        }))
    }

    /// Waits until every origin of [`post`](Self::post) has completed.
    pub fn wait(&self) -> Result<()> {
        let mut ended = Ok(false);
        self.0.comm.engine().wait_until(|| {
            ended = self.end_exposure();
            !matches!(ended, Ok(false))
        });
        ended.map(drop)
    }

    /// Like [`wait`](Self::wait) if that would not have to, and says whether it was so.
    pub fn test(&self) -> Result<bool> {
        self.0.comm.engine().progress();
        self.end_exposure()
    }

    fn end_exposure(&self) -> Result<bool> {
        let (mut origin, served) = (self.origin(), &self.0.served);
        let origins = origin
            .epochs
            .posted
            .ok_or_else(|| error!(RmaSync, "the window is not posted"))?;
        served.end.get().cloned().transpose()?;
        if served.completions.load(Ordering::Acquire) < origins {
            return Ok(false);
        }
        served.completions.fetch_sub(origins, Ordering::Relaxed);
        origin.epochs.posted = None;
        Ok(true)
    }

    pub(super) fn origin(&self) -> MutexGuard<'_, Origin> {
        lock(&self.0.origin)
    }

    pub(super) fn finish_here(&self, targets: &[Rank]) -> Result<()> {
        self.with_each(targets, |_| Ok(()))
    }

    pub(super) fn finish_at_targets(&self, targets: &[Rank]) -> Result<()> {
        self.with_each(targets, |sender| match sender.link.is_unconfirmed {
            true => sender.confirm(&Request::Confirm),
            false => Ok(()),
        })
    }

    /// Lets `start` send to each target, then waits for all that is in flight to them. Other threads
    /// can use the window meanwhile; what they start is not waited for.
    pub(super) fn with_each(
        &self,
        targets: &[Rank],
        start: impl Fn(&mut Sender) -> Result<()>,
    ) -> Result<()> {
        let (comm, mut result) = (&self.0.comm, Ok(()));
        fence(Ordering::SeqCst);
        for &rank in targets {
            result = result.and(start(&mut self.origin().links.to(comm, rank)));
        }
        for &rank in targets {
            let started = self.origin().links.to(comm, rank).link.started;
            comm.engine()
                .wait_until(|| self.origin().links.to(comm, rank).have_landed(started));
            result = result.and(self.origin().links.to(comm, rank).take_error());
        }
        result
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let ranks = group.peers().map(|peer| self.group().rank_of(peer));
        let ranks = ranks.collect::<Option<_>>();
        ranks.ok_or_else(|| error!(Group, "group has a member that is not in the window"))
    }
}
