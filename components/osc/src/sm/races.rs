//! The control block under loom, one race to a test. Data lies in loom's cells, so a missing
//! exclusion or ordering is reported as a data race, and a missing wake-up as a deadlock.

use std::sync::Arc;
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use loom::sync::atomic::{AtomicU64, fence};
use loom::sync::{Condvar, Mutex};
use mica_datatype::Result;

use super::{Control, Layout, Memory};
use crate::operation::LockKind::{self, Exclusive, Shared};
use crate::word::Word;

/// Loom takes a sequentially consistent access for acquire-release, so the fence is spelled out.
impl Word for AtomicU64 {
    fn get(&self) -> u64 {
        self.load(SeqCst)
    }

    fn release(&self, value: u64) {
        self.store(value, Release);
    }

    fn add(&self, amount: u64) -> u64 {
        fenced(self.fetch_add(amount, SeqCst))
    }

    fn xor(&self, bits: u64) -> u64 {
        fenced(self.fetch_xor(bits, SeqCst))
    }

    fn replace(&self, expected: u64, new: u64) -> Result<u64, u64> {
        fenced(self.compare_exchange(expected, new, SeqCst, SeqCst))
    }
}

fn fenced<T>(value: T) -> T {
    fence(SeqCst);
    value
}

struct Host {
    words: Vec<AtomicU64>,
    /// Where each rank sleeps.
    beds: Vec<(Mutex<()>, Condvar)>,
    data: [UnsafeCell<u64>; 2],
    counter: AtomicU64,
}

// SAFETY: loom checks every access to the cells.
unsafe impl Sync for Host {}

impl Host {
    fn read(&self, cell: usize) -> u64 {
        // SAFETY: loom checks it.
        self.data[cell].with(|it| unsafe { *it })
    }

    fn increment(&self, cell: usize) {
        // SAFETY: loom checks it.
        self.data[cell].with_mut(|it| unsafe { *it += 1 });
    }
}

/// A rank's view. No time passes in it, so nothing may rest on a time limit.
struct View(Arc<Host>, usize);

impl Memory for View {
    type Word = AtomicU64;

    fn words(&self) -> &[AtomicU64] {
        &self.0.words
    }

    fn wait(
        &self,
        word: &AtomicU64,
        _: Option<Duration>,
        condition: impl Fn(u64) -> bool,
    ) -> Result<bool> {
        let (mutex, bell) = &self.0.beds[self.1];
        let mut guard = mutex.lock().unwrap();
        while !condition(word.get()) {
            guard = bell.wait(guard).unwrap();
        }
        Ok(true)
    }

    fn wake(&self, member: Option<usize>) {
        for (rank, (mutex, bell)) in self.0.beds.iter().enumerate() {
            if rank != self.1 && member.is_none_or(|it| it == rank) {
                drop(mutex.lock());
                bell.notify_all();
            }
        }
    }
}

type Rank = fn(&Control<View>, &Host);

/// Runs each function as one rank, and then `check`.
fn model(ranks: &'static [Rank], check: fn(&Host)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(if ranks.len() > 2 { 1 } else { 3 });
    builder.check(move || {
        let layout = Layout::new(ranks.len(), 0);
        let host = Arc::new(Host {
            words: (0..layout.bytes() / 8).map(|_| AtomicU64::new(0)).collect(),
            beds: ranks.iter().map(|_| Default::default()).collect(),
            data: [0, 0].map(UnsafeCell::new),
            counter: AtomicU64::new(0),
        });
        let start = |(rank, &body): (usize, &Rank)| {
            let control = Control::new(View(host.clone(), rank), layout, rank, Duration::ZERO);
            loom::thread::spawn(move || body(&control, &control.memory.0))
        };
        let threads = Vec::from_iter(ranks.iter().enumerate().map(start));
        threads.into_iter().for_each(|it| it.join().unwrap());
        check(&host);
    });
}

fn under(control: &Control<View>, kind: LockKind, target: usize, body: impl FnOnce()) {
    control.lock(kind, target, || false).unwrap();
    body();
    control.unlock(kind, target);
}

const WRITER: Rank = |control, host| under(control, Exclusive, 0, || host.increment(0));
const READER: Rank = |control, host| under(control, Shared, 0, || _ = host.read(0));
const READER_OF_ALL: Rank = |control, host| {
    control.lock_all().unwrap();
    host.read(0);
    control.unlock_all();
};

#[test]
fn writers_exclude_each_other() {
    model(&[WRITER, WRITER], |host| assert_eq!(host.read(0), 2));
}

#[test]
fn a_writer_excludes_readers_of_both_kinds() {
    let check = |host: &Host| assert_eq!(host.read(0), 1);
    model(&[WRITER, READER], check);
    model(&[WRITER, READER_OF_ALL], check);
    model(&[WRITER, READER, READER_OF_ALL], check);
}

#[test]
fn locking_all_does_not_deadlock_with_a_writer_of_two_targets() {
    const WRITER_OF_TWO: Rank = |control, host| {
        under(control, Exclusive, 1, || {
            host.increment(1);
            control.lock(Exclusive, 0, || true).unwrap();
            host.increment(0);
            control.unlock(Exclusive, 0);
        });
    };
    const CHECKER: Rank = |control, host| {
        control.lock_all().unwrap();
        assert_eq!(host.read(0), host.read(1));
        control.unlock_all();
    };
    model(&[WRITER_OF_TWO, CHECKER], |host| {
        assert_eq!(host.read(1), 1)
    });
}

#[test]
fn fences_separate_their_epochs() {
    const RANK: Rank = |control, host| {
        for round in 0..2 {
            host.increment((control.rank + round) % 2);
            control.barrier().unwrap();
        }
        assert_eq!([host.read(0), host.read(1)], [2, 2]);
    };
    model(&[RANK, RANK], |_| {});
}

#[test]
fn pscw_hands_the_memory_over_and_back_twice() {
    const TARGET: Rank = |control, host| {
        for round in 1..=2 {
            host.increment(0);
            control.post(1);
            control.wait_for_completions(round).unwrap();
        }
    };
    const ORIGIN: Rank = |control, host| {
        for _ in 0..2 {
            control.start(0).unwrap();
            host.increment(0);
            control.complete(0);
        }
    };
    model(&[TARGET, ORIGIN], |host| assert_eq!(host.read(0), 4));
}

#[test]
fn an_atomic_without_the_lock_loses_nothing_to_a_long_accumulate() {
    const POSITION: usize = 64;
    fn locked(
        control: &Control<View>,
        body: impl FnOnce(&crate::accumulate::lock::Guard<AtomicU64>),
    ) {
        loop {
            match control.accumulate_lock(0).try_lock(control.rank) {
                Ok(guard) => return body(&guard),
                Err(_) => loom::thread::yield_now(),
            }
        }
    }
    const SINGLE: Rank = |control, host| {
        for _ in 0..2 {
            match control.accumulate_lock(0).is_lock_free(POSITION) {
                true => _ = host.counter.fetch_add(1, Relaxed),
                false => locked(control, |guard| {
                    guard.widen(POSITION, 8);
                    host.counter.fetch_add(1, Relaxed);
                }),
            }
        }
    };
    const LONG: Rank = |control, host| {
        locked(control, |guard| {
            guard.note_long_accumulate();
            match guard.span().contains(&POSITION) {
                true => _ = host.counter.fetch_add(1, Relaxed),
                false => host.counter.store(host.counter.load(Relaxed) + 1, Relaxed),
            }
        });
    };
    model(&[SINGLE, LONG], |host| assert_eq!(host.counter.get(), 3));
}
