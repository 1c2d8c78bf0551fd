//! Which epochs are open at an origin, and so which calls it may make (MPI 5.0, section 12.5).
//!
//! The state is plain loads and stores. Threads may lock different targets at once; calls that MPI
//! forbids them to overlap can confuse it, but cause nothing worse than a wrong answer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use mica_datatype::{Error, Result, error};

use crate::operation::LockKind;

/// What the program promises in a synchronising call. MPI's other assertions gain Mica nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Assertions {
    /// For a lock: nobody holds or will ask for one that conflicts, so none is taken.
    pub no_check: bool,
    /// For a fence: it opens no epoch.
    pub no_succeed: bool,
}

// The states of the whole window. From `FENCE_USED` on, every target may be accessed.
const CLOSED: u8 = 0;
const FREED: u8 = 1;
/// A PSCW access epoch.
const STARTED: u8 = 2;
/// A fence opens an epoch only if an access follows it.
const FENCE: u8 = 3;
const FENCE_USED: u8 = 4;
const ALL_LOCKED: u8 = 5;
const ALL_UNCHECKED: u8 = 6;

// The states of one target, beside `CLOSED` and `STARTED`.
const SHARED: u8 = 3;
const EXCLUSIVE: u8 = 4;
const UNCHECKED: u8 = 5;

pub struct Epochs {
    all: AtomicU8,
    /// Whether a PSCW exposure epoch is open.
    is_posted: AtomicBool,
    targets: Box<[AtomicU8]>,
}

impl Epochs {
    pub fn new(ranks: usize) -> Self {
        Self {
            all: CLOSED.into(),
            is_posted: false.into(),
            targets: (0..ranks).map(|_| CLOSED.into()).collect(),
        }
    }

    /// Whether an epoch covers an access to `target`, which is about to be made.
    #[inline(always)]
    pub fn admit(&self, target: usize) -> bool {
        match self.all.load(Relaxed) {
            FENCE_USED.. => true,
            FENCE => {
                self.all.store(FENCE_USED, Relaxed);
                true
            }
            _ => self.state_of(target) != CLOSED,
        }
    }

    #[inline(always)]
    fn state_of(&self, target: usize) -> u8 {
        self.targets
            .get(target)
            .map_or(CLOSED, |it| it.load(Relaxed))
    }

    /// Whether a passive-target epoch covers `target`.
    #[inline(always)]
    pub fn is_locked(&self, target: usize) -> bool {
        self.all.load(Relaxed) >= ALL_LOCKED || self.state_of(target) >= SHARED
    }

    /// How many targets are locked one by one.
    pub fn locks(&self) -> usize {
        let is_locked = |state: &&AtomicU8| state.load(Relaxed) >= SHARED;
        self.targets.iter().filter(is_locked).count()
    }

    #[inline]
    pub fn is_passive(&self) -> bool {
        self.all.load(Relaxed) >= ALL_LOCKED || self.locks() > 0
    }

    /// Refuses `call` while an access epoch is open, other than a fence's that is `allowed`.
    #[inline]
    fn require_closed(&self, call: &str, allowed: u8) -> Result<()> {
        let all = self.all.load(Relaxed);
        match all {
            // No target is locked while a fence's state stands.
            FENCE => Ok(()),
            CLOSED if self.locks() == 0 => Ok(()),
            _ if all == allowed => Ok(()),
            _ => Err(refuse(call, all)),
        }
    }

    #[inline]
    fn require_unposted(&self, call: &str) -> Result<()> {
        match self.is_posted.load(Relaxed) {
            true => Err(error!(
                RmaSync,
                "cannot {call} the window while it is posted; wait first"
            )),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        self.require_unposted("fence")?;
        self.require_closed("fence", FENCE_USED)?;
        self.all
            .store(if assertions.no_succeed { CLOSED } else { FENCE }, Relaxed);
        Ok(())
    }

    /// Notes a lock on a valid `target`; with `None`, one that is only asserted.
    #[inline(always)]
    pub fn lock(&self, target: usize, kind: Option<LockKind>) -> Result<()> {
        match self.all.load(Relaxed) {
            CLOSED => {}
            FENCE => self.all.store(CLOSED, Relaxed),
            all => return Err(refuse("lock", all)),
        }
        if self.state_of(target) != CLOSED {
            return Err(mistake(target, "is locked already"));
        }
        let state = match kind {
            Some(LockKind::Shared) => SHARED,
            Some(LockKind::Exclusive) => EXCLUSIVE,
            None => UNCHECKED,
        };
        self.targets[target].store(state, Relaxed);
        Ok(())
    }

    /// Undoes [`lock`](Self::lock), and gives its kind.
    #[inline(always)]
    pub fn unlock(&self, target: usize) -> Result<Option<LockKind>> {
        let kind = match self.state_of(target) {
            SHARED => Some(LockKind::Shared),
            EXCLUSIVE => Some(LockKind::Exclusive),
            UNCHECKED => None,
            _ => return Err(mistake(target, "has not been locked by itself")),
        };
        self.targets[target].store(CLOSED, Relaxed);
        Ok(kind)
    }

    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.require_closed("lock", FENCE)?;
        self.all.store(
            if assertions.no_check {
                ALL_UNCHECKED
            } else {
                ALL_LOCKED
            },
            Relaxed,
        );
        Ok(())
    }

    /// Says whether a lock had been taken.
    pub fn unlock_all(&self) -> Result<bool> {
        let all = self.all.load(Relaxed);
        if all < ALL_LOCKED {
            return Err(error!(
                RmaSync,
                "not all ranks of the window have been locked"
            ));
        }
        self.all.store(CLOSED, Relaxed);
        Ok(all == ALL_LOCKED)
    }

    pub fn start(&self, targets: impl Iterator<Item = usize>) -> Result<()> {
        self.require_closed("start access to", FENCE)?;
        self.all.store(STARTED, Relaxed);
        targets.for_each(|target| self.targets[target].store(STARTED, Relaxed));
        Ok(())
    }

    pub fn complete(&self, targets: impl Iterator<Item = usize>) -> Result<()> {
        if self.all.load(Relaxed) != STARTED {
            return Err(error!(RmaSync, "no access epoch has been started"));
        }
        targets.for_each(|target| self.targets[target].store(CLOSED, Relaxed));
        self.all.store(CLOSED, Relaxed);
        Ok(())
    }

    /// Opens or closes the exposure epoch.
    pub fn set_posted(&self, is_posted: bool) {
        self.is_posted.store(is_posted, Relaxed);
    }

    pub fn is_posted(&self) -> bool {
        self.is_posted.load(Relaxed)
    }

    pub fn require_unfreed(&self) -> Result<()> {
        match self.all.load(Relaxed) {
            FREED => Err(refuse("use", FREED)),
            _ => Ok(()),
        }
    }

    pub fn free(&self) -> Result<()> {
        self.require_unposted("free")?;
        self.require_closed("free", FENCE)?;
        match self.all.swap(FREED, Relaxed) {
            FREED => Err(refuse("free", FREED)),
            _ => Ok(()),
        }
    }
}

#[cold]
fn refuse(call: &str, all: u8) -> Error {
    let open = match all {
        FREED => return error!(Win, "the window has been freed already"),
        STARTED => "an access epoch has been started; complete it",
        FENCE_USED => "accesses have followed a fence; end them with another",
        CLOSED => "a rank is locked; unlock it",
        _ => "all ranks are locked; unlock them",
    };
    error!(RmaSync, "cannot {call} the window while {open} first")
}

#[cold]
fn mistake(target: usize, problem: &str) -> Error {
    error!(RmaSync, "rank {target} of the window {problem}")
}
