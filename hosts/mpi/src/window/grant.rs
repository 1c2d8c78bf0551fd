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
    is_recalled: bool,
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
    /// Waits for the global lock, for one more epoch. Open epochs all need the same kind.
    pub(super) fn enter_global(&self, kind: LockKind) -> Result<()> {
        let _asking = lock(&self.0.global.asking);
        let mut hold = lock(&self.0.global.hold);
        hold.is_recalled |= hold.kind != Some(kind);
        self.0.return_if_due(&mut hold);
        hold.epochs += 1;
        if hold.kind.replace(kind).is_some() {
            return Ok(());
        }
        drop(hold);
        self.acquire(KEEPER, Mode::Global(kind))
            .inspect_err(|_| *lock(&self.0.global.hold) = Hold::default())
    }

    /// Waits for a lock that `keeper` keeps.
    pub(super) fn acquire(&self, keeper: Rank, mode: Mode) -> Result<()> {
        let (comm, grant) = (&self.0.comm, raw::Request::new());
        self.0.tell(keeper, &Request::Lock(mode));
        let nothing = Buffer::bytes(std::ptr::null(), 0);
        // SAFETY: there are no bytes, and the request is waited for.
        unsafe { grant.start_receive(comm, nothing, keeper, wire::grant_tag(mode)) }?;
        let (began, mut interval) = (Instant::now(), Duration::from_millis(PATIENCE));
        while !comm.engine().wait_at_most(interval, || grant.is_done()) {
            self.0.tell(
                keeper,
                &Request::Insist(mode, began.elapsed().as_millis() as u64),
            );
            interval = began.elapsed().min(LONGEST_BETWEEN_REMINDERS);
        }
        grant.finish().map(drop)
    }
}
