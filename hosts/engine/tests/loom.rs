//! Every interleaving of the lock, the ready queue and both kinds of sleep. These are the shipped
//! files, over loom's atomics.

#![allow(dead_code, reason = "each model uses a part of its file")]

#[path = "../src/memory/flags.rs"]
mod flags;
#[path = "../src/lock.rs"]
mod lock;
#[path = "../src/ready.rs"]
mod ready;
#[path = "../src/sleepers.rs"]
mod sleepers;

mod sync {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    pub use loom::sync::atomic::*;

    pub fn this_thread() -> usize {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(loom::thread::current().id()) as usize
    }

    /// `membarrier` makes the pair act as two fences.
    pub fn light_fence() {
        fence(Ordering::SeqCst);
    }

    pub fn heavy_fence() {
        fence(Ordering::SeqCst);
    }

    pub fn spin_until(holds: impl Fn() -> bool) {
        while !holds() {
            loom::thread::yield_now();
        }
    }
}

use std::sync::Arc;

use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use loom::thread::{JoinHandle, spawn};

use flags::Flags;
use lock::Lock;
use ready::{Entry, Queue};
use sleepers::{Ring, Sleepers};
use sync::Ordering::{Acquire, Relaxed, Release};
use sync::{AtomicBool, AtomicU64};

fn model(body: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(body);
}

fn spawn_with<T: 'static, R: 'static>(shared: &Arc<T>, body: fn(&T) -> R) -> JoinHandle<R> {
    let shared = shared.clone();
    spawn(move || body(&shared))
}

/// Loom fails a model in which all threads block.
#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Ring for Bell {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    fn silence(&self) {
        *self.0.lock().unwrap() = false;
    }
}

impl Bell {
    fn wait(&self) {
        let mut has_rung = self.0.lock().unwrap();
        while !*has_rung {
            has_rung = self.1.wait(has_rung).unwrap();
        }
    }
}

#[test]
fn the_lock_excludes_while_its_bias_ends_and_returns() {
    fn add(count: &Lock<Cell<u32>, 1>) {
        let guard = count.lock();
        assert!(count.is_held_here());
        guard.set(guard.get() + 1);
    }
    model(|| {
        let count = Arc::new(Lock::new(Cell::new(0), true));
        add(&count);
        assert!(count.is_biased());
        let intruder = spawn_with(&count, add);
        add(&count);
        add(&count);
        intruder.join().unwrap();
        assert_eq!(count.lock().get(), 4);
    });
}

/// A task that notes the last value that it has seen.
struct Task {
    queue: Queue<(), Cell<u64>>,
    entry: Arc<Entry<(), Cell<u64>>>,
    value: AtomicU64,
}

impl Task {
    fn woken() -> Arc<Self> {
        let task = Self {
            queue: Queue::default(),
            entry: Entry::new((), Cell::new(0)),
            value: AtomicU64::new(0),
        };
        task.change();
        Arc::new(task)
    }

    fn change(&self) {
        self.value.fetch_add(1, Relaxed);
        self.queue.wake(&self.entry);
    }

    /// Gives the work if it was cancelled during its run.
    fn run(&self) -> Option<Cell<u64>> {
        let step = |_: &_, seen: &mut Cell<u64>| {
            seen.set(self.value.load(Relaxed));
            false
        };
        self.queue.take().find_map(|it| it.run(&self.queue, step))
    }
}

#[test]
fn a_wake_during_a_run_is_not_lost_and_runs_never_overlap() {
    model(|| {
        let task = Task::woken();
        let other = spawn_with(&task, |task| {
            task.change();
            task.run();
        });
        task.run();
        other.join().unwrap();
        task.run();
        assert!(task.queue.is_empty());
        assert_eq!(task.entry.cancel().unwrap().get(), 2);
    });
}

#[test]
fn work_that_is_cancelled_as_it_runs_is_given_up_once() {
    model(|| {
        let task = Task::woken();
        let runner = spawn_with(&task, Task::run);
        let cancelled = task.entry.cancel().map(|it| it.get());
        assert_ne!(cancelled.is_some(), runner.join().unwrap().is_some());
        task.change();
        assert!(task.queue.is_empty());
    });
}

#[test]
fn entries_that_are_woken_at_once_all_get_their_turns() {
    fn wake_one(queue: &Queue<(), ()>) {
        queue.wake(&Entry::new((), ()));
    }
    model(|| {
        let queue = Arc::new(Queue::default());
        let wakers = [(); 2].map(|()| spawn_with(&queue, wake_one));
        let early = queue.take().count();
        wakers.into_iter().for_each(|it| it.join().unwrap());
        assert_eq!(early + queue.take().count(), 2);
    });
}

#[test]
fn no_thread_sleeps_through_a_change() {
    type Engine = (Mutex<Sleepers<Bell>>, AtomicBool);
    fn wait((sleepers, is_done): &Engine) {
        let bell = sleepers.lock().unwrap().join(|| Some(Bell::default()));
        if !is_done.load(Relaxed) {
            bell.as_ref().unwrap().wait();
        }
        sleepers.lock().unwrap().leave(bell.unwrap());
        assert!(is_done.load(Relaxed), "an old ring has ended the sleep");
    }
    model(|| {
        let sleepers = Mutex::new(Sleepers::new(Bell::default()));
        let engine = Arc::new((sleepers, AtomicBool::new(false)));
        let waiters = [(); 2].map(|()| spawn_with(&engine, wait));
        engine.1.store(true, Relaxed);
        engine.0.lock().unwrap().wake_all();
        waiters.into_iter().for_each(|it| it.join().unwrap());
        assert!(engine.0.lock().unwrap().is_empty());
    });
}

/// The grace period has the effect of a fence at the writer, which is how it is modelled.
#[test]
fn no_rank_sleeps_through_a_word_of_shared_memory() {
    #[derive(Default)]
    struct Host {
        word: AtomicU64,
        flags: [AtomicU64; 1],
        doorbell: Bell,
    }
    model(|| {
        let host = Arc::<Host>::default();
        let one = spawn_with(&host, |host| {
            host.word.fetch_add(1, Release);
            if Flags(&host.flags).take(5) {
                host.doorbell.ring();
            }
        });
        let all = spawn_with(&host, |host| {
            host.word.fetch_add(1, Release);
            Flags(&host.flags).take_all(|member| {
                assert_eq!(member, 5);
                host.doorbell.ring();
            });
        });
        loop {
            host.doorbell.silence();
            Flags(&host.flags).announce(5);
            if host.word.load(Acquire) == 2 {
                break;
            }
            host.doorbell.wait();
        }
        [one, all].into_iter().for_each(|it| it.join().unwrap());
    });
}
