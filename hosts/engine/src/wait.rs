//! Making progress until a condition holds.

use std::os::fd::BorrowedFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::patience::Patience;
use crate::sleep::Alarm;
use crate::{Core, Drive, Engine, Operation, Result, Status};

impl Engine {
    /// Does the work that is ready, without waiting. Says whether there was any.
    pub fn progress(&self) -> bool {
        let before = self.0.changes.get();
        self.0.tasks.make_due();
        self.drive();
        let was_idle = self.0.changes.get() == before;
        if was_idle {
            self.look_at_monitor();
            self.0.crowding.let_others_run();
        }
        !was_idle
    }

    /// Waits for an operation, and gives its outcome.
    #[inline(always)]
    pub fn wait(&self, operation: &Operation) -> Result<Status> {
        self.wait_until(|| operation.is_done());
        operation.outcome()
    }

    /// Makes progress until `condition` holds. It is asked without the lock, and may use the
    /// engine. If something other than an operation or a task makes it true, call
    /// [`notify`](Self::notify).
    #[inline]
    pub fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        if !condition() {
            self.keep_waiting(&mut condition, Alarm::default());
        }
    }

    /// Like [`wait_until`](Self::wait_until), but also ends if it `is_in_vain`. That is asked only
    /// before the thread sleeps, so it may take long.
    #[inline]
    pub fn wait_unless(&self, mut condition: impl FnMut() -> bool, is_in_vain: impl Fn() -> bool) {
        if !condition() {
            self.keep_waiting_unless(&mut condition, is_in_vain, Alarm::default());
        }
    }

    /// Like [`wait_until`](Self::wait_until), but gives up after `limit`. Says whether it held.
    pub fn wait_at_most(&self, limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let alarm = Alarm {
            fd: None,
            deadline: std::time::Instant::now().checked_add(limit),
        };
        let (mut holds, mut rounds) = (condition(), 0u32);
        if !holds {
            let mut is_over = || {
                (holds, rounds) = (condition(), rounds.wrapping_add(1));
                // Reading the clock takes as long as a round.
                holds || rounds.is_multiple_of(64) && alarm.has_rung()
            };
            self.keep_waiting_unless(&mut is_over, || alarm.has_rung(), alarm);
        }
        holds
    }

    /// Makes progress until `fd` can be read, or for `limit`. Says whether it can.
    pub(crate) fn wait_readable(&self, fd: BorrowedFd<'_>, limit: Option<Duration>) -> bool {
        let mut alarm = Alarm {
            fd: Some(fd),
            deadline: limit.map(|limit| std::time::Instant::now() + limit),
        };
        self.keep_waiting(&mut || alarm.has_rung(), alarm);
        alarm.deadline = None;
        alarm.has_rung()
    }

    /// Runs a future that waits only for this engine's operations and tasks.
    #[inline]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
        let mut output = Poll::Pending;
        self.wait_until(|| {
            output = future.as_mut().poll(&mut context);
            output.is_ready()
        });
        match output {
            Poll::Ready(output) => output,
            Poll::Pending => unreachable!("the wait ends only when the future is ready"),
        }
    }

    /// Makes waiting threads ask their conditions again, and tasks be polled.
    pub fn notify(&self) {
        self.with_mtl(|_| ());
    }

    /// `condition` is not asked again once it has held.
    #[inline]
    fn keep_waiting(&self, condition: &mut impl FnMut() -> bool, alarm: Alarm<'_>) {
        self.keep_waiting_unless(condition, || false, alarm);
    }

    #[inline]
    fn keep_waiting_unless(
        &self,
        condition: &mut impl FnMut() -> bool,
        is_in_vain: impl Fn() -> bool,
        alarm: Alarm<'_>,
    ) {
        let began = self.0.reporter.begin_wait();
        let mut patience = Patience::new(&self.0.crowding);
        let mut seen = self.0.changes.get();
        self.0.tasks.make_due();
        loop {
            self.drive();
            if condition() {
                break;
            }
            let changes = self.0.changes.get();
            if changes != seen {
                seen = changes;
                patience.renew();
            } else if patience.has_run_out()
                && self.sleep(
                    Drive::InCalls,
                    &mut || condition() || is_in_vain(),
                    alarm,
                    patience.next_nap(),
                )
            {
                break;
            }
        }
        self.0.reporter.end_wait(began);
        if patience.has_slept() {
            // The service thread stands down for a sleeper.
            self.engage_service(&mut self.0.core.lock());
        }
    }

    /// One round of progress on the program's own thread.
    #[inline(always)]
    fn drive(&self) {
        let mut core = self.0.core.lock();
        self.0.visits.bump();
        let happened = self.advance(&mut core);
        if happened {
            self.engage_service(&mut core);
        }
        drop(core);
        if happened {
            self.await_introductions();
        }
        self.run_tasks(Drive::InCalls);
    }

    /// Lets the mtl make progress, and says whether anything happened.
    #[inline(always)]
    pub(crate) fn advance(&self, core: &mut Core) -> bool {
        let happened = match core.mtl.as_mut().map(|mtl| mtl.progress()) {
            None => false,
            Some(Ok(events)) => events > 0,
            // The mtl has failed its operations with this error, which is how callers learn of it.
            Some(Err(_)) => !std::mem::replace(&mut core.has_failed, true),
        };
        if happened {
            if core.requeued.is_waiting()
                && let Some(mtl) = &mut core.mtl
            {
                core.requeued.settle(mtl);
            }
            self.changed(core);
        }
        happened
    }
}
