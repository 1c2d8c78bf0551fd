//! How an origin gets a lock. See [`locks`](super::locks) for the two levels.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::locks::{LockKind, Mode, PATIENCE};
use super::wire::{self, Request};
use super::{Inner, Window};
use crate::raw::{self, Buffer};
use crate::{Rank, Result, lock};

/// The rank that keeps the global lock.
pub(super) const KEEPER: Rank = 0;
const LONGEST_BETWEEN_REMINDERS: Duration = Duration::from_secs(1);

/// This process's hold on the global lock. It keeps that between epochs until it is recalled, so a
/// program that does not mix exclusive locks with locking all asks only once.
#[derive(Default)]
pub(super) struct GlobalLock {
    /// Held by the thread that is asking for it.
    asking: Mutex<()>,
    hold: Mutex<Hold>,
}

#[derive(Default)]
struct Hold {
    kind: Option<LockKind>,
    /// The epochs that need it.
    epochs: usize,
    /// Those of them that have been granted an exclusive lock.
    writers: usize,
    is_recalled: bool,
}

impl Hold {
    /// Whether it keeps others from locking all ranks although nothing is locked exclusively yet.
    /// The readers that this process waits for may be waiting for those others.
    fn is_in_the_way(&self) -> bool {
        self.is_recalled && self.writers == 0 && self.kind == Some(LockKind::Exclusive)
    }
}

impl Inner {
    pub(super) fn tell(&self, to: Rank, request: &Request) {
        let mut message = [0; 16];
        let message =
            postcard::to_slice(request, &mut message).expect("a request about a lock is short");
        self.comm.post(to, wire::REQUEST, message);
    }

    /// An epoch that needed the global lock has ended.
    pub(super) fn leave_global(&self) {
        let mut hold = lock(&self.global.hold);
        hold.epochs -= 1;
        self.return_if_due(&mut hold);
    }

    pub(super) fn leave_exclusive(&self) {
        lock(&self.global.hold).writers -= 1;
        self.leave_global();
    }

    /// Another origin is waiting for the global lock.
    pub(super) fn on_recall(&self) {
        let mut hold = lock(&self.global.hold);
        hold.is_recalled = true;
        self.return_if_due(&mut hold);
    }

    fn return_if_due(&self, hold: &mut Hold) {
        if hold.epochs == 0 && std::mem::take(&mut hold.is_recalled) && hold.kind.take().is_some() {
            self.tell(KEEPER, &Request::Return);
        }
    }
}

impl Window {
    /// Waits for the lock on `rank`'s memory.
    pub(super) fn take_lock(&self, kind: LockKind, rank: Rank) -> Result<()> {
        if kind == LockKind::Shared {
            return self.acquire(rank, Mode::Local(kind)).map(drop);
        }
        loop {
            self.enter_global(kind)?;
            match self.acquire(rank, Mode::Local(kind)) {
                Ok(true) => break,
                outcome => {
                    self.0.leave_global();
                    outcome?;
                }
            }
        }
        lock(&self.0.global.hold).writers += 1;
        Ok(())
    }

    /// Waits for the global lock, for one more epoch. Open epochs all need the same kind.
    pub(super) fn enter_global(&self, kind: LockKind) -> Result<()> {
        let _asking = lock(&self.0.global.asking);
        // Other threads may be about to give it back.
        let engine = self.0.comm.engine();
        let is_settled = || !lock(&self.0.global.hold).is_in_the_way();
        while !engine.wait_at_most(Duration::from_millis(PATIENCE), is_settled) {}
        let mut hold = lock(&self.0.global.hold);
        hold.is_recalled |= hold.kind != Some(kind);
        self.0.return_if_due(&mut hold);
        hold.epochs += 1;
        if hold.kind.replace(kind).is_some() {
            return Ok(());
        }
        drop(hold);
        self.acquire(KEEPER, Mode::Global(kind))
            .map(drop)
            .inspect_err(|_| *lock(&self.0.global.hold) = Hold::default())
    }

    /// Waits for a lock that `keeper` keeps. After `false`, it has withdrawn.
    fn acquire(&self, keeper: Rank, mode: Mode) -> Result<bool> {
        let (comm, mut room, answer) = (&self.0.comm, 0u8, raw::Request::new());
        self.0.tell(keeper, &Request::Lock(mode));
        let room = Buffer::bytes(&raw mut room, 1);
        // SAFETY: the request is waited for.
        unsafe { answer.start_receive(comm, room, keeper, wire::grant_tag(mode)) }?;
        let (began, mut interval) = (Instant::now(), Duration::from_millis(PATIENCE));
        while !comm.engine().wait_at_most(interval, || answer.is_done()) {
            let waited = began.elapsed();
            if mode != Mode::Local(LockKind::Exclusive) {
                self.0
                    .tell(keeper, &Request::Insist(mode, waited.as_millis() as u64));
            } else if lock(&self.0.global.hold).is_in_the_way() {
                self.0.tell(keeper, &Request::Withdraw);
            }
            interval = waited.min(LONGEST_BETWEEN_REMINDERS);
        }
        Ok(answer.finish()?.bytes == 0)
    }
}
