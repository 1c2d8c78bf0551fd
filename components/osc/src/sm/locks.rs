//! Passive-target locks in shared memory.
//!
//! Each target has a reader-writer lock in one word, and the window has a count of the ranks that
//! have locked all targets. A writer takes its target's word and then reads the count; a rank that
//! locks all raises the count and then reads every word. One of the two sees the other, and steps
//! back. So nobody holds part of a lock while waiting, and locking all cannot deadlock with a writer
//! that holds some targets and wants others.
//!
//! For fairness, a rank that has had to wait *claims* the lock with a ticket, and later requests let
//! it go first. But the holders may be waiting for one of those, so they overtake after a while. Each
//! overtaking takes longer than the last, so the claimant's turn comes.

use std::time::Duration;

use mica_datatype::Result;

use super::{Control, LOCK, LOCK_ALL, Memory, TICKETS};
use crate::operation::LockKind;
use crate::word::Word;

/// A lock is its state, the oldest ticket that claims it or 0, and how often that was overtaken.
type Lock<W> = [W; 3];
const STATE: usize = 0;
const CLAIM: usize = 1;
const OVERTAKEN: usize = 2;

/// The state of a target's lock while a writer has it. Any other state counts readers.
const WRITER: u64 = 1 << 63;
/// The ticket of a request that has not waited, which every claim is older than.
const NEWCOMER: u64 = u64::MAX;
/// Until it has waited this long, or lost the lock to another once, a rank makes no claim.
const FIRST_WAIT: Duration = Duration::from_millis(1);
/// A claim that an older one has displaced is renewed at least this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Why a lock was not taken: this word has this value.
struct Busy<'a, W>(&'a W, u64);

#[derive(Clone, Copy)]
enum Request {
    One(LockKind, usize),
    All,
}

impl<M: Memory> Control<M> {
    /// Waits for the lock on `target`. A rank that `holds_others` lets no claimant go first, as that
    /// may be waiting for those.
    #[inline(always)]
    pub fn lock(
        &self,
        kind: LockKind,
        target: usize,
        holds_others: impl Fn() -> bool,
    ) -> Result<()> {
        let request = Request::One(kind, target);
        match self.older_claim(request, NEWCOMER).is_none() && self.try_lock(request).is_ok() {
            true => Ok(()),
            false => self.wait_for(request, holds_others()),
        }
    }

    #[inline(always)]
    pub fn unlock(&self, kind: LockKind, target: usize) {
        self.lock_of(target)[STATE].add(match kind {
            LockKind::Shared => 1u64.wrapping_neg(),
            LockKind::Exclusive => WRITER.wrapping_neg(),
        });
        self.memory.wake(None);
    }

    pub fn lock_all(&self) -> Result<()> {
        self.wait_for(Request::All, false)
    }

    pub fn unlock_all(&self) {
        self.lock_of_all()[STATE].add(1u64.wrapping_neg());
        self.memory.wake(None);
    }

    #[inline(always)]
    fn lock_of(&self, target: usize) -> &Lock<M::Word> {
        self.words_of(target, LOCK)
    }

    #[inline(always)]
    fn lock_of_all(&self) -> &Lock<M::Word> {
        self.words_at(LOCK_ALL)
    }

    #[inline(always)]
    fn try_lock(&self, request: Request) -> Result<(), Busy<'_, M::Word>> {
        let all = &self.lock_of_all()[STATE];
        let none_has_all = || match all.get() {
            0 => Ok(()),
            count => Err(Busy(all, count)),
        };
        let no_writer = || {
            let mut states = (0..self.layout.ranks).map(|it| &self.lock_of(it)[STATE]);
            let written = states.find(|state| state.get() == WRITER);
            written.map_or(Ok(()), |state| Err(Busy(state, WRITER)))
        };
        // Each looks before it takes, so that a waiter does not disturb the other kind.
        match request {
            Request::One(LockKind::Shared, target) => {
                let (state, mut readers) = (&self.lock_of(target)[STATE], 0);
                loop {
                    match state.replace(readers, readers + 1) {
                        Ok(_) => return Ok(()),
                        Err(WRITER) => return Err(Busy(state, WRITER)),
                        Err(now) => readers = now,
                    }
                }
            }
            Request::One(kind, target) => {
                let state = &self.lock_of(target)[STATE];
                none_has_all()?;
                state.replace(0, WRITER).map_err(|now| Busy(state, now))?;
                none_has_all().inspect_err(|_| self.unlock(kind, target))
            }
            Request::All => {
                no_writer()?;
                all.add(1);
                no_writer().inspect_err(|_| self.unlock_all())
            }
        }
    }

    /// A lock that `request` conflicts with and that a ticket before `ticket` claims, and that ticket.
    #[inline(always)]
    fn older_claim(&self, request: Request, ticket: u64) -> Option<(&Lock<M::Word>, u64)> {
        let older = |lock| {
            let claim = Lock::<M::Word>::as_slice(lock)[CLAIM].get();
            (claim != 0 && claim < ticket).then_some((lock, claim))
        };
        match request {
            Request::One(LockKind::Shared, target) => older(self.lock_of(target)),
            Request::One(_, target) => older(self.lock_of(target)).or(older(self.lock_of_all())),
            Request::All => (0..self.layout.ranks).find_map(|it| older(self.lock_of(it))),
        }
    }

    #[inline(never)]
    fn wait_for(&self, request: Request, holds_others: bool) -> Result<()> {
        let own = match request {
            Request::One(_, target) => self.lock_of(target),
            Request::All => self.lock_of_all(),
        };
        let (mut ticket, mut limit, mut deferrals) = (NEWCOMER, FIRST_WAIT, 0);
        let outcome = loop {
            let claim = self.older_claim(request, ticket).filter(|_| !holds_others);
            let waited = match claim {
                Some((lock, claim)) if deferrals <= lock[OVERTAKEN].get() => {
                    let limit = Some(self.overtake_after);
                    let waited = self.memory.wait(&lock[CLAIM], limit, |it| it != claim);
                    waited.inspect(|&has_gone| deferrals += u64::from(!has_gone))
                }
                _ => match self.try_lock(request) {
                    Ok(()) => {
                        claim.inspect(|(lock, _)| _ = lock[OVERTAKEN].add(1));
                        break Ok(());
                    }
                    Err(Busy(word, value)) => {
                        let waited = self.memory.wait(word, Some(limit), |it| it != value);
                        limit = LONGEST_WAIT.min(2 * limit);
                        waited
                    }
                },
            };
            match waited {
                Err(error) => break Err(error),
                Ok(_) if ticket == NEWCOMER => ticket = self.words_at::<1>(TICKETS)[0].add(1) + 1,
                Ok(_) => {}
            }
            let mut claim = own[CLAIM].get();
            while (claim == 0 || claim > ticket)
                && let Err(now) = own[CLAIM].replace(claim, ticket)
            {
                claim = now;
            }
        };
        if ticket != NEWCOMER && own[CLAIM].replace(ticket, 0).is_ok() {
            own[OVERTAKEN].release(0);
            self.memory.wake(None);
        }
        outcome
    }
}
