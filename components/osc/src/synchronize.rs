//! The calls that open and close epochs, and complete operations (MPI 5.0, section 12.5).
//!
//! A window synchronises through its control block if it has one, and otherwise by messages.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use mica_datatype::{PROC_NULL, Rank, Result, error, lock};

use crate::epoch::Assertions;
use crate::operation::LockKind;
use crate::pt2pt::module::Module;
use crate::sm::SharedControl;
use crate::window::Window;

/// What carries a window's locks, fences and PSCW.
enum By<'w> {
    Memory(&'w SharedControl),
    Messages(&'w Arc<Module>),
}

/// Where a flush completes operations.
#[derive(Clone, Copy, PartialEq, Eq)]
enum At {
    Origin,
    Target,
}

impl Window {
    #[inline(always)]
    fn by(&self) -> By<'_> {
        match (&self.control, &self.messages) {
            (Some(control), _) => By::Memory(control),
            (_, Some(messages)) => By::Messages(messages),
            (None, None) => unreachable!("a window has a control block or messages"),
        }
    }

    /// Completes everyone's operations since the last fence, and opens the next epoch. Collective.
    #[inline]
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        self.epochs.fence(assertions)?;
        match self.by() {
            By::Messages(messages) if messages.has_direct_fence() => messages.direct_fence(),
            // The others wait for this process, whatever became of its operations.
            _ => self.finish_all(At::Target).and(self.barrier()),
        }
    }

    #[inline]
    fn barrier(&self) -> Result<()> {
        match self.by() {
            By::Memory(control) => control.barrier(),
            By::Messages(messages) => messages.barrier(),
        }
    }

    /// Lets the `origins`, which are ranks of the window, access this process.
    pub fn post(&self, origins: impl ExactSizeIterator<Item = Rank>) -> Result<()> {
        self.epochs.require_unfreed()?;
        if self.epochs.is_posted() {
            return Err(error!(RmaSync, "the window is posted already; wait first"));
        }
        lock(&self.pscw).completions += origins.len() as u64;
        self.epochs.set_posted(true);
        for origin in origins {
            match self.by() {
                By::Memory(control) => control.post(origin as usize),
                By::Messages(messages) => messages.post(origin),
            }
        }
        Ok(())
    }

    /// Waits until the `targets`, which are ranks of the window, have posted, and opens an epoch of
    /// access to them.
    pub fn start(&self, mut targets: impl Iterator<Item = Rank> + Clone) -> Result<()> {
        self.epochs.start(targets.clone().map(|it| it as usize))?;
        lock(&self.pscw).targets.extend(targets.clone());
        targets.try_for_each(|target| match self.by() {
            By::Memory(control) => control.start(target as usize),
            By::Messages(messages) => messages.start(target),
        })
    }

    /// Completes the operations since [`start`](Self::start) here, and tells their targets.
    pub fn complete(&self) -> Result<()> {
        let mut pscw = lock(&self.pscw);
        self.epochs
            .complete(pscw.targets.iter().map(|&it| it as usize))?;
        if let (Some(control), None) = (&self.control, &self.messages) {
            pscw.targets
                .drain(..)
                .for_each(|it| control.complete(it as usize));
            return Ok(());
        }
        let targets = std::mem::take(&mut pscw.targets);
        drop(pscw);
        match self.by() {
            By::Memory(control) => {
                let result = self.finish(&targets, At::Target);
                targets.iter().for_each(|&it| control.complete(it as usize));
                result
            }
            By::Messages(messages) => {
                self.finish_rdma(&targets);
                messages.complete(&targets)
            }
        }
    }

    /// Waits until every origin of [`post`](Self::post) has completed.
    pub fn wait(&self) -> Result<()> {
        let total = self.completions_due()?;
        match self.by() {
            By::Memory(control) => control.wait_for_completions(total),
            By::Messages(it) => it.origin.wait_for_members(|| it.completions() >= total),
        }?;
        self.epochs.set_posted(false);
        Ok(())
    }

    /// Like [`wait`](Self::wait) if that would not have to, and says whether it was so.
    pub fn test(&self) -> Result<bool> {
        let total = self.completions_due()?;
        self.engine.progress();
        let has_ended = match self.by() {
            By::Memory(control) => control.completions() >= total,
            By::Messages(it) => {
                it.completions() >= total || it.origin.check_members().map(|()| false)?
            }
        };
        self.epochs.set_posted(!has_ended);
        Ok(has_ended)
    }

    fn completions_due(&self) -> Result<u64> {
        match self.epochs.is_posted() {
            true => Ok(lock(&self.pscw).completions),
            false => Err(error!(RmaSync, "the window is not posted")),
        }
    }

    /// Opens an epoch of access to `rank`, under the lock on its memory.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: Rank, assertions: Assertions) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let target = self.index("rank", rank)?;
        self.epochs
            .lock(target, (!assertions.no_check).then_some(kind))?;
        let locked = match self.by() {
            _ if assertions.no_check => {
                fence(SeqCst);
                Ok(())
            }
            By::Memory(control) => Module::settle_last()
                .and_then(|()| control.lock(kind, target, || self.epochs.locks() > 1)),
            By::Messages(messages) => messages.lock(kind, rank),
        };
        locked.inspect_err(|_| drop(self.epochs.unlock(target)))
    }

    /// Completes the operations to `rank` there, and gives its lock up.
    #[inline(always)]
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let target = self.index("rank", rank)?;
        match (self.epochs.unlock(target)?, self.by()) {
            (None, _) => self.flush_to(rank, At::Target),
            (Some(kind), By::Memory(control)) => {
                let result = self.finish(&[rank], At::Target);
                control.unlock(kind, target);
                result
            }
            (Some(kind), By::Messages(messages)) => {
                self.finish_rdma(&[rank]);
                messages.unlock(kind, rank)
            }
        }
    }

    /// Waits until no rank is locked exclusively, and opens an epoch of access to all of them.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.epochs.lock_all(assertions)?;
        let locked = match self.by() {
            _ if assertions.no_check => Ok(()),
            By::Memory(control) => Module::settle_last().and_then(|()| control.lock_all()),
            By::Messages(messages) => Module::settle_last().and_then(|()| messages.lock_all()),
        };
        fence(SeqCst);
        locked.inspect_err(|_| drop(self.epochs.unlock_all()))
    }

    /// Completes all operations at their targets, and undoes [`lock_all`](Self::lock_all).
    pub fn unlock_all(&self) -> Result<()> {
        let was_locked = self.epochs.unlock_all()?;
        let result = self.finish_all(At::Target);
        match self.by() {
            _ if !was_locked => fence(SeqCst),
            By::Memory(control) => control.unlock_all(),
            By::Messages(messages) => messages.unlock_all(),
        }
        result
    }

    /// Completes the operations to the locked `rank`, there and here.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        self.flush_one(rank, At::Target)
    }

    /// Completes the operations to the locked `rank` here, so that their buffers are free.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        self.flush_one(rank, At::Origin)
    }

    /// The short way of [`flush`](Self::flush), or unless `is_remote` of the local one, when that is
    /// only a memory fence. After `false` nothing has happened.
    #[inline(always)]
    pub fn try_flush(&self, rank: usize, is_remote: bool) -> bool {
        // With messages the countdown is always 0.
        let Some(left) = self.countdown.load(Relaxed).checked_sub(1) else {
            return false;
        };
        if rank >= self.members.len() || !self.epochs.is_locked(rank) {
            return false;
        }
        self.countdown.store(left, Relaxed);
        if is_remote {
            fence(SeqCst);
        }
        true
    }

    /// Completes all operations under locks, at their targets and here.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.require_passive()?;
        self.flush_everything(At::Target)
    }

    /// Completes all operations under locks here.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.require_passive()?;
        self.flush_everything(At::Origin)
    }

    /// Completes the operations so far in an epoch of any kind: here, and if `is_remote`, at their targets.
    pub fn drain(&self, is_remote: bool) -> Result<()> {
        self.flush_everything(if is_remote { At::Target } else { At::Origin })
    }

    /// Orders this process's own loads and stores of the window with the operations of others.
    #[inline]
    pub fn sync(&self) {
        self.keep_progress();
        fence(SeqCst);
    }

    /// Waits until all processes have called it, and stops serving them. No epoch may be open.
    /// Memory that the window owns goes when the window is dropped.
    pub fn free(&self) -> Result<()> {
        self.epochs.free()?;
        let result = self.finish_all(At::Target).and(self.barrier());
        self.close();
        result
    }

    /// [`free`](Self::free) in a fault-tolerant job, where a survivor may use this process's memory
    /// until the survivors' own `barrier`. A failure may have left epochs open, and operations undone.
    pub fn free_among_survivors(&self, barrier: impl FnOnce()) -> Result<()> {
        let freed = self.epochs.free().map(|()| self.finish_all(At::Target));
        let has_lost = || (self.peers.iter()).any(|&it| self.engine.loss_of(it).is_some());
        let result = match freed {
            Ok(result) => result,
            Err(_) if has_lost() => self.finish_all(At::Target),
            Err(misuse) => return Err(misuse),
        };
        barrier();
        self.close();
        if has_lost() { Ok(()) } else { result }
    }

    fn close(&self) {
        self.messages.as_ref().inspect(|it| it.close());
        self.rdma.as_ref().inspect(|it| it.close());
        self.exposure.wait_for_readers();
    }

    #[inline(always)]
    fn flush_one(&self, rank: Rank, at: At) -> Result<()> {
        #[cold]
        fn refuse(window: &Window, rank: Rank) -> Result<()> {
            if rank == PROC_NULL {
                return Ok(());
            }
            window.index("rank", rank)?;
            Err(error!(
                RmaSync,
                "a flush needs a lock on rank {rank} of the window"
            ))
        }
        match (rank as usize) < self.members.len() && self.epochs.is_locked(rank as usize) {
            true => self.flush_to(rank, at),
            false => refuse(self, rank),
        }
    }

    #[inline(always)]
    fn flush_to(&self, rank: Rank, at: At) -> Result<()> {
        if at == At::Target {
            fence(SeqCst);
        }
        if self.messages.is_none() || rank as usize == self.exposure.rank {
            self.keep_progress();
        }
        self.finish(&[rank], at)
    }

    #[inline]
    fn flush_everything(&self, at: At) -> Result<()> {
        if at == At::Target {
            fence(SeqCst);
        }
        self.keep_progress();
        self.finish_all(at)
    }

    #[inline]
    fn require_passive(&self) -> Result<()> {
        match self.epochs.is_passive() {
            true => Ok(()),
            false => Err(error!(RmaSync, "a flush needs a lock on the window")),
        }
    }

    /// A program may poll mapped memory with calls that wait for nothing. What it is waiting for may
    /// be a request to this process, another message, or a rank that needs this core.
    #[inline(always)]
    fn keep_progress(&self) {
        #[cold]
        fn progress(window: &Window) {
            window
                .countdown
                .store(window.progress_interval - 1, Relaxed);
            window.engine.progress();
        }
        match self.countdown.load(Relaxed) {
            0 => progress(self),
            left => self.countdown.store(left - 1, Relaxed),
        }
    }

    /// Waits for the operations to `targets` that did not go through mapped memory.
    #[inline(always)]
    fn finish(&self, targets: &[Rank], at: At) -> Result<()> {
        #[inline(never)]
        fn wait(window: &Window, messages: &Module, targets: &[Rank], at: At) -> Result<()> {
            match &window.rdma {
                Some(rdma) => rdma.flush(targets, at == At::Target),
                None => messages.flush(targets, at == At::Target),
            }
        }
        (self.messages.as_ref()).map_or(Ok(()), |messages| wait(self, messages, targets, at))
    }

    #[inline]
    fn finish_all(&self, at: At) -> Result<()> {
        (self.messages.as_ref()).map_or(Ok(()), |messages| self.finish(&messages.origin.busy(), at))
    }

    /// The mtl's puts and gets are not in line with requests, so they end before an epoch's last.
    fn finish_rdma(&self, targets: &[Rank]) {
        self.rdma
            .as_ref()
            .inspect(|it| it.finish_transfers(targets));
    }
}
