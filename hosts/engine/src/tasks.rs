//! Tasks, which are futures that progress polls, and futures on other executors.
//!
//! Either is polled or woken only when what it awaits has happened, so an idle one costs nothing.
//! That is done without the engine's lock: a task uses the engine as any caller does.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::ready::Turn;
use crate::wakeup::{self, Entry, Header, Lane, Wakeup, Work, contain, is_spinning};
use crate::{Engine, Event, Operation};

/// Which threads poll a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drive {
    /// Only the program's own, inside its calls: for a task that runs the program's callbacks.
    InCalls,
    /// The service thread too, so that it goes on while the program computes.
    Always,
}

/// The ready queues.
pub struct Tasks {
    /// By [`Drive`].
    lanes: [Arc<Lane>; 2],
    /// Wakes futures on other executors when a task is ready that only their threads may poll.
    call_is_due: Event,
}

impl Tasks {
    pub fn new(notifier: &Waker) -> Self {
        Self {
            lanes: [(); 2].map(|()| Lane::new(notifier.clone())),
            call_is_due: Event::new(),
        }
    }

    #[inline(always)]
    fn lane(&self, drive: Drive) -> &Arc<Lane> {
        &self.lanes[drive as usize]
    }

    /// Whether there is work for the program's threads, or for the service thread.
    #[inline(always)]
    pub fn are_ready(&self, thread: Drive) -> bool {
        (self.lanes[thread as usize..].iter()).any(|lane| !lane.queue.is_empty())
    }

    /// Whether a task or a future is ready, or awaits an operation.
    #[inline]
    pub fn need_progress(&self) -> bool {
        self.lanes.iter().any(|lane| lane.needs_progress())
    }

    /// For the service thread, which has to leave some tasks to the program.
    pub fn ask_for_call(&self) {
        if !self.lane(Drive::InCalls).queue.is_empty() {
            self.call_is_due.notify();
        }
    }

    pub fn wakeup(&self, waker: &Waker) -> Wakeup {
        Wakeup::of_task(&self.lanes, waker).unwrap_or_else(|| self.later(Work::Wake(waker.clone())))
    }

    pub fn later(&self, work: Work) -> Wakeup {
        Wakeup::once(self.lane(Drive::Always), work)
    }
}

impl Engine {
    /// Runs a future as part of progress. It is first polled here, so its first messages leave now,
    /// and then whenever its waker is woken.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static, drive: Drive) {
        let lane = self.0.tasks.lane(drive);
        let task = Work::Task(Box::pin(task), None);
        self.run(Turn::first(lane.header(), task), lane);
        self.notify();
    }

    /// Ends when the operation is done.
    #[inline]
    pub fn completion(&self, operation: &Operation) -> impl Future<Output = ()> + Send {
        poll_fn(|context| self.poll_operation(operation, context))
    }

    /// Whether the operation is done. If not, its completion wakes the last caller, and no other.
    #[inline(always)]
    pub fn poll_operation(&self, operation: &Operation, context: &mut Context<'_>) -> Poll<()> {
        if operation.is_done() {
            Poll::Ready(())
        } else if is_spinning(context.waker()) {
            Poll::Pending
        } else {
            self.watch_operation(operation, context.waker())
        }
    }

    fn watch_operation(&self, operation: &Operation, waker: &Waker) -> Poll<()> {
        let wakeup = self.0.tasks.wakeup(waker);
        // Operations complete under the lock, so this one cannot between the look and the token.
        let core = self.0.core.lock();
        let (poll, _unused) = match operation.is_done() {
            true => (Poll::Ready(()), Some(wakeup)),
            false => (Poll::Pending, Wakeup::attach(Some(wakeup), operation)),
        };
        drop(core);
        poll
    }

    /// Polls a future of this engine for an executor that knows nothing of it: makes progress
    /// once, and leaves the rest to the service thread.
    pub fn poll_for_executor<T>(
        &self,
        context: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let tasks = &self.0.tasks;
        if tasks.lanes.iter().any(|lane| lane.owns(context.waker())) {
            return poll(context);
        }
        if let Poll::Ready(output) = poll(&mut Context::from_waker(wakeup::spinning())) {
            // Starting it may have completed another, as a send to this process does.
            self.run_tasks(Drive::InCalls);
            return Poll::Ready(output);
        }
        self.progress();
        let output = poll(context);
        if output.is_pending() && !is_spinning(context.waker()) {
            let in_calls = tasks.lane(Drive::InCalls);
            let is_due = || (!in_calls.queue.is_empty()).then_some(());
            if in_calls.is_in_use() && tasks.call_is_due.poll(context, is_due).is_ready() {
                context.waker().wake_by_ref();
            }
            self.progress_in_background();
        }
        output
    }

    /// Runs what is ready and is this thread's to run.
    #[inline(always)]
    pub(crate) fn run_tasks(&self, thread: Drive) {
        if self.0.tasks.are_ready(thread) {
            self.run_ready(thread);
        }
    }

    #[inline(never)]
    fn run_ready(&self, thread: Drive) {
        for lane in &self.0.tasks.lanes[thread as usize..] {
            if !lane.queue.is_empty() {
                lane.queue.take().for_each(|turn| self.run(turn, lane));
            }
        }
        // A task may have changed what another thread waits for.
        self.changed(&mut self.0.core.lock());
    }

    fn run(&self, turn: Turn<Header, Work>, lane: &Lane) {
        finish(turn.run(&lane.queue, |entry, work| self.step(entry, work)));
    }

    /// Polls a task, and says whether the work is ready to [`finish`].
    fn step(&self, entry: &Arc<Entry>, work: &mut Work) -> bool {
        let Work::Task(task, key) = work else {
            return true;
        };
        let poll = |waker: &Waker| task.as_mut().poll(&mut Context::from_waker(waker));
        let has_ended = contain(|| wakeup::with_waker(entry, poll)).is_none_or(|it| it.is_ready());
        match (has_ended, *key) {
            (false, None) => *key = Some(self.0.core.lock().suspended.insert(entry.clone())),
            (true, Some(key)) => drop(self.0.core.lock().suspended.try_remove(key)),
            _ => {}
        }
        has_ended
    }

    /// Drops the tasks once the mtl has closed. Other threads' futures are woken first, as dropping
    /// a task may wait for one.
    pub(crate) fn cancel_tasks(&self) {
        let wake_futures = || {
            for lane in &self.0.tasks.lanes {
                for turn in lane.queue.take() {
                    finish(turn.run(&lane.queue, |_, work| !matches!(work, Work::Task(..))));
                }
            }
        };
        wake_futures();
        let suspended = std::mem::take(&mut self.0.core.lock().suspended);
        for (_, task) in suspended {
            finish(task.cancel());
        }
        wake_futures();
    }
}

fn finish(work: Option<Work>) {
    contain(|| match work {
        Some(Work::Wake(waker)) => waker.wake(),
        other => drop(other),
    });
}
