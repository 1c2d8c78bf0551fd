//! Futures that are polled as part of progress.
//!
//! They need no wakers: all are polled whenever the engine has changed. That happens without the
//! engine's lock, so they use the engine as any caller does.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::Engine;

/// Which threads poll a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drive {
    /// Only the program's own, inside its calls: for a task that runs the program's callbacks.
    InCalls,
    /// The service thread too, so that it goes on while the program computes.
    Always,
}

/// Where a future keeps its waker, so that the waker goes when the future does.
#[derive(Default)]
pub struct WakerSlot(Option<Arc<Mutex<Waker>>>);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// No count of changes, so a list that has it is due.
const NEVER: u64 = u64::MAX;

#[derive(Default)]
struct List {
    /// Of both vectors together.
    len: AtomicUsize,
    /// The engine's count of changes when the last whole round of polling began.
    polled_at: AtomicU64,
    /// Locked for a whole round, so new tasks wait in `added`.
    running: Mutex<Vec<Task>>,
    added: Mutex<Vec<Task>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends once `condition` holds. It wakes nobody, so it is for the engine's tasks.
pub fn until(mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
    poll_fn(move |_| match condition() {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

/// Runs code that is not Mica's during progress; `None` if it panics. Unwinding further would free
/// the stack of an unrelated waiter, whose operation is in flight.
fn contain<R>(foreign: impl FnOnce() -> R) -> Option<R> {
    // Dropping the payload could panic again.
    catch_unwind(AssertUnwindSafe(foreign))
        .map_err(std::mem::forget)
        .ok()
}

impl List {
    #[inline]
    fn is_due(&self, changes: u64) -> bool {
        self.len.load(Relaxed) > 0 && self.polled_at.load(Acquire) != changes
    }

    /// Polls every task and says whether one ended, unless a round is under way already.
    fn poll(&self, changes: u64) -> Option<bool> {
        let mut running = self.running.try_lock().ok()?;
        running.append(&mut locked(&self.added));
        let before = running.len();
        let has_ended = |task: &mut Task| {
            let poll = || task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            contain(poll).is_none_or(|poll| poll.is_ready())
        };
        for task in running.extract_if(.., has_ended) {
            contain(|| drop(task));
        }
        self.len.fetch_sub(before - running.len(), Relaxed);
        self.polled_at.store(changes, Release);
        Some(running.len() < before)
    }
}

/// The tasks, by who drives them.
#[derive(Default)]
pub struct Tasks {
    lists: [List; 2],
    /// Whether the core holds wakers, readable without its lock.
    has_wakers: AtomicBool,
}

impl Tasks {
    #[inline]
    fn run_by(&self, thread: Drive) -> &[List] {
        &self.lists[thread as usize..]
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        (self.lists[0].len.load(Relaxed)
            | self.lists[1].len.load(Relaxed)
            | usize::from(self.has_wakers.load(Relaxed)))
            == 0
    }

    pub fn are_due(&self, thread: Drive, changes: u64) -> bool {
        self.run_by(thread).iter().any(|list| list.is_due(changes))
    }

    #[inline]
    pub fn need_service(&self) -> bool {
        self.lists[Drive::Always as usize].len.load(Relaxed) > 0 || self.has_wakers.load(Relaxed)
    }

    /// The program has been outside the engine, and may have changed what its tasks look at.
    #[inline]
    pub fn make_due(&self) {
        self.lists
            .iter()
            .for_each(|list| list.polled_at.store(NEVER, Relaxed));
    }

    pub fn clear(&self) {
        for list in &self.lists {
            let mut tasks = std::mem::take(&mut *locked(&list.added));
            // A task may itself be closing the engine. Those of that round end by their errors.
            if let Ok(mut running) = list.running.try_lock() {
                tasks.append(&mut running);
            }
            list.len.fetch_sub(tasks.len(), Relaxed);
            tasks
                .into_iter()
                .for_each(|task| _ = contain(|| drop(task)));
        }
    }
}

impl Engine {
    /// Runs a future as part of progress. It is first polled here, so its first messages leave now.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static, drive: Drive) {
        let mut task: Task = Box::pin(task);
        if task
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
        {
            let list = &self.0.tasks.lists[drive as usize];
            list.len.fetch_add(1, Relaxed);
            locked(&list.added).push(task);
        }
        self.notify();
    }

    /// Has `waker` woken once something may have completed, by the service thread if need be. For
    /// a future on another executor: call this, then look once more at what it waits for.
    pub fn wake_on_change(&self, slot: &mut WakerSlot, waker: &Waker) {
        // Cloned and dropped outside the engine's lock, as both run the executor's code.
        let slot = slot
            .0
            .get_or_insert_with(|| Arc::new(Mutex::new(waker.clone())));
        locked(slot).clone_from(waker);
        let mut core = self.0.core.lock();
        if Arc::weak_count(slot) == 0 {
            if core.wakers.len() == core.wakers.capacity() {
                core.wakers.retain(|it| it.strong_count() > 0);
                // With room for as many again, a sweep that frees little is not soon repeated.
                let alive = core.wakers.len();
                core.wakers.reserve(alive);
            }
            core.wakers.push(Arc::downgrade(slot));
        }
        self.0.tasks.has_wakers.store(true, Relaxed);
        self.hurry_service(&mut core);
    }

    /// Outside the lock, as a waker may run anything.
    #[cold]
    pub(crate) fn wake_futures(&self) {
        let mut core = self.0.core.lock();
        if std::mem::take(&mut core.wakers_are_due) {
            let wakers = std::mem::take(&mut core.wakers);
            self.0.tasks.has_wakers.store(false, Relaxed);
            drop(core);
            // Each is off the list before it is woken, so that it can go on it again.
            for slot in wakers.into_iter().filter_map(|it| it.upgrade()) {
                contain(move || {
                    let waker = locked(&slot).clone();
                    waker.wake();
                });
            }
        }
    }

    /// Polls the tasks that are due and that this thread runs.
    #[inline(always)]
    pub(crate) fn run_tasks(&self, thread: Drive) {
        if !self.0.tasks.is_empty() {
            self.run_due_tasks(thread);
        }
    }

    #[inline(never)]
    fn run_due_tasks(&self, thread: Drive) {
        for list in self.0.tasks.run_by(thread) {
            if list.is_due(self.0.changes.get()) {
                self.poll_list(list);
            }
        }
        if self.0.tasks.has_wakers.load(Relaxed) {
            self.wake_futures();
        }
    }

    #[inline(never)]
    fn poll_list(&self, list: &List) {
        // Read under the lock, so that the tasks see every completion that it counts.
        let changes = {
            let _core = self.0.core.lock();
            self.0.changes.get()
        };
        if let Some(one_ended) = list.poll(changes) {
            let mut core = self.0.core.lock();
            match one_ended {
                true => self.changed(&mut core),
                // Even so, a task may have changed what a sleeper waits for.
                false => core.wake_sleepers(),
            }
        }
    }
}
