//! How an origin gets a lock by messages. See [`lock_queue`](super::lock_queue) for the two levels.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mica_datatype::{Rank, Result, lock};

use super::lock_queue::Mode;
use super::origin::Origin;
use super::wire::{Class, Request, Signal};
use crate::operation::LockKind;

/// The rank that keeps the global lock.
const LOCK_HOME: Rank = 0;
const LONGEST_BETWEEN_REMINDERS: Duration = Duration::from_secs(1);

/// This process's hold on the global lock. It keeps that between epochs until it is recalled, so a
/// program that does not mix exclusive locks with locking all asks only once.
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

pub struct Locker {
    origin: Arc<Origin>,
    /// See `osc_pt2pt_overtake_after`.
    period: Duration,
    /// Held by the thread that is asking for the global lock.
    asking: Mutex<()>,
    hold: Mutex<Hold>,
}

impl Locker {
    pub fn new(origin: Arc<Origin>, period: Duration) -> Self {
        Self {
            origin,
            period,
            asking: Mutex::default(),
            hold: Mutex::default(),
        }
    }

    /// Waits for the lock on `target`'s memory.
    pub fn lock(&self, kind: LockKind, target: Rank) -> Result<()> {
        while !self.attempt(kind, || self.acquire(target, Mode::Local(kind)))? {}
        Ok(())
    }

    /// Gets the lazy lock on `target`, if there is one, and sends the operations that wait for it,
    /// and then `last`. If the lock is free, all that is one message. Says whether there was one.
    pub fn settle(&self, target: Rank, last: Option<&Request>) -> Result<bool> {
        let (origin, mut kind) = (&self.origin, None);
        origin.channel.engine().wait_until(|| {
            origin.link(target, |link| {
                kind = link.lazy_lock;
                kind.is_none() || !std::mem::replace(&mut link.is_locking, true)
            })
        });
        let Some(kind) = kind else { return Ok(false) };
        let mut sent = 0;
        let try_lock = || {
            origin.link(target, |link| {
                match last {
                    Some(last) => link.confirm(last),
                    None if link.is_unconfirmed => link.confirm(&Request::Confirm),
                    None => {}
                }
                link.send_copy(
                    &origin.channel,
                    Class::Requests,
                    Some(&Request::TryLock(kind)),
                );
                sent = link.batch.len();
            });
            let mut answer = None;
            origin.wait_for_members(|| {
                answer = origin.link(target, |link| link.grants[0].take());
                answer.is_some()
            })?;
            Ok(answer == Some(true))
        };
        let outcome = self
            .attempt(kind, try_lock)
            .and_then(|is_granted| match is_granted {
                true => Ok(sent),
                false => self.lock(kind, target).map(|()| 0),
            });
        origin.link(target, |link| {
            (link.lazy_lock, link.is_locking) = (None, false);
            match &outcome {
                Ok(served) => drop(link.batch.drain(..link.batch.len().min(*served))),
                Err(cause) => link.fail(cause),
            }
            link.is_due = false;
            link.send(&origin.channel);
        });
        outcome.map(|_| true)
    }

    /// Lets `ask` try for a lock on one target, under the global lock if it is exclusive.
    fn attempt(&self, kind: LockKind, ask: impl FnOnce() -> Result<bool>) -> Result<bool> {
        if kind == LockKind::Shared {
            return ask();
        }
        self.enter_global(kind)?;
        let outcome = ask();
        match outcome {
            Ok(true) => lock(&self.hold).writers += 1,
            _ => self.leave_global(),
        }
        outcome
    }

    /// Waits for the global lock, for one more epoch. Open epochs all need the same kind.
    pub fn enter_global(&self, kind: LockKind) -> Result<()> {
        let _asking = lock(&self.asking);
        // Other threads may be about to give it back.
        let is_settled = || !lock(&self.hold).is_in_the_way();
        while !is_settled()
            && !self
                .origin
                .channel
                .engine()
                .wait_at_most(self.period, is_settled)
        {
            self.origin.check_members()?;
        }
        let mut hold = lock(&self.hold);
        hold.is_recalled |= hold.kind != Some(kind);
        self.return_if_due(&mut hold);
        hold.epochs += 1;
        if hold.kind.replace(kind).is_some() {
            return Ok(());
        }
        drop(hold);
        let acquired = self.acquire(LOCK_HOME, Mode::Global(kind));
        acquired
            .map(drop)
            .inspect_err(|_| *lock(&self.hold) = Hold::default())
    }

    /// An epoch that needed the global lock has ended.
    pub fn leave_global(&self) {
        let mut hold = lock(&self.hold);
        hold.epochs = hold.epochs.saturating_sub(1);
        self.return_if_due(&mut hold);
    }

    /// An epoch under an exclusive lock has ended.
    pub fn leave_exclusive(&self) {
        let mut hold = lock(&self.hold);
        hold.writers = hold.writers.saturating_sub(1);
        drop(hold);
        self.leave_global();
    }

    /// Another origin is waiting for the global lock.
    pub fn on_recall(&self) {
        let mut hold = lock(&self.hold);
        hold.is_recalled = true;
        self.return_if_due(&mut hold);
    }

    pub fn on_granted(&self, home: Rank, mode: Mode, is_granted: bool) {
        self.origin
            .link(home, |link| link.grants[level(mode)] = Some(is_granted));
    }

    fn return_if_due(&self, hold: &mut Hold) {
        if hold.epochs == 0 && std::mem::take(&mut hold.is_recalled) && hold.kind.take().is_some() {
            self.origin.channel.signal(LOCK_HOME, Signal::Return);
        }
    }

    /// Waits for a lock that `home` keeps. After `false`, it has withdrawn.
    fn acquire(&self, home: Rank, mode: Mode) -> Result<bool> {
        let (channel, began, mut interval) = (&self.origin.channel, Instant::now(), self.period);
        channel.signal(home, Signal::Lock(mode));
        loop {
            let mut answer = None;
            channel.engine().wait_at_most(interval, || {
                answer =
                    answer.or_else(|| self.origin.link(home, |it| it.grants[level(mode)].take()));
                answer.is_some()
            });
            if let Some(answer) = answer {
                return Ok(answer);
            }
            self.origin.check_members()?;
            let waited = began.elapsed();
            if mode != Mode::Local(LockKind::Exclusive) {
                let periods = waited.div_duration_f64(self.period) as u64;
                channel.signal(home, Signal::Insist(mode, periods));
            } else if lock(&self.hold).is_in_the_way() {
                channel.signal(home, Signal::Withdraw);
            }
            interval = waited.min(LONGEST_BETWEEN_REMINDERS);
        }
    }
}

fn level(mode: Mode) -> usize {
    usize::from(matches!(mode, Mode::Global(_)))
}
