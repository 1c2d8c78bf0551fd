//! Loom runs the protocol in every order, and reports a payload that is touched out of turn.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::sync::{Condvar, Mutex};

use super::*;

struct Memory {
    words: BTreeMap<usize, AtomicU64>,
    /// The payloads that are longer than a word, as plain memory.
    payloads: BTreeMap<usize, UnsafeCell<u64>>,
    /// Where more than two ranks sleep. Loom would let two of them spin in turns for ever.
    sleepers: Option<(Mutex<()>, Condvar)>,
}

// SAFETY: loom checks every access to a payload.
unsafe impl Sync for Memory {}

/// A rank's way to the memory. With a `DEPTH` of 2, few steps go right round the slots.
#[derive(Clone)]
struct Model<const DEPTH: u64>(Arc<Memory>);

impl<const DEPTH: u64> Words for Model<DEPTH> {
    const DEPTH: u64 = DEPTH;

    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.0.words[&offset].load(order)
    }

    fn spin(&self, offset: usize, least: u64) -> Option<u64> {
        Some(self.load(offset, Acquire)).filter(|&value| value >= least)
    }

    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.0.words[&offset].store(value, order);
    }

    async fn until(&self, _: usize, offset: usize, least: u64) -> Result<u64> {
        let mut asleep =
            (self.0.sleepers.as_ref()).map(|(lock, bell)| (lock.lock().unwrap(), bell));
        loop {
            if let Some(value) = self.spin(offset, least) {
                return Ok(value);
            }
            match asleep.take() {
                Some((guard, bell)) => asleep = Some((bell.wait(guard).unwrap(), bell)),
                None => loom::thread::yield_now(),
            }
        }
    }

    fn wake(&self) {
        if let Some((lock, bell)) = &self.0.sleepers {
            drop(lock.lock());
            bell.notify_all();
        }
    }
}

/// One step: who writes, how many bytes, and how many its readers expect.
#[derive(Clone, Copy)]
struct Plan {
    writers: &'static [usize],
    len: usize,
    expected: usize,
}

const fn step(writers: &'static [usize], len: usize) -> Plan {
    Plan {
        writers,
        len,
        expected: len,
    }
}

async fn run<const DEPTH: u64>(ring: Ring<Model<DEPTH>>, plans: &[Plan]) -> Result<()> {
    let memory = &ring.words.0;
    let value = |step: &Step, rank: usize| step.number * 10 + rank as u64;
    for plan in plans {
        let writes = plan.writers.contains(&ring.rank);
        let step = ring
            .begin(Label::of(if writes { plan.len } else { 0 }), 0)
            .await?;
        let own = value(&step, ring.rank);
        match plan.len {
            _ if !writes => {}
            ..=WORD => ring.words.store(step.room, own, Relaxed),
            // SAFETY: loom checks it.
            _ => memory.payloads[&step.room].with_mut(|it| unsafe { *it = own }),
        }
        ring.post(&step, writes);
        for &writer in plan.writers.iter().filter(|&&it| it != ring.rank) {
            let (label, offset) = ring.wait(&step, writer, plan.expected).await?;
            let found = match label.len() {
                ..=WORD => ring.words.load(offset, Relaxed),
                // SAFETY: loom checks it.
                _ => memory.payloads[&offset].with(|it| unsafe { *it }),
            };
            assert_eq!((label.len(), found), (plan.len, value(&step, writer)));
        }
    }
    Ok(())
}

fn check<const DEPTH: u64>(ranks: usize, preemptions: usize, plans: &'static [Plan]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let layout = Layout::new::<Model<DEPTH>>(ranks, PAGE, true);
        let slots = || (0..DEPTH as usize * ranks).map(|slot| layout.slots + slot * SLOT);
        let headers = (0..layout.slots).step_by(WORD);
        let words = headers.chain(slots().flat_map(|slot| [slot, slot + WORD, slot + 2 * WORD]));
        let buffers = (layout.buffers..layout.size()).step_by(PAGE);
        let payloads = slots()
            .flat_map(|slot| [slot + 2 * WORD, slot + LINE])
            .chain(buffers);
        let memory = Model::<DEPTH>(Arc::new(Memory {
            words: words.map(|offset| (offset, AtomicU64::new(0))).collect(),
            payloads: payloads.map(|it| (it, UnsafeCell::new(0))).collect(),
            sleepers: (ranks > 2).then(Default::default),
        }));
        let rank = |rank| {
            let ring = Ring::new(memory.clone(), layout, rank);
            move || {
                let ended = pin!(run(ring, plans)).poll(&mut Context::from_waker(Waker::noop()));
                assert_eq!(ended, Poll::Ready(Ok(())));
            }
        };
        let others = Vec::from_iter((1..ranks).map(|it| loom::thread::spawn(rank(it))));
        rank(0)();
        others.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn a_writer_that_runs_ahead_waits_for_its_slots() {
    check::<2>(
        2,
        3,
        &const { [step(&[0], 8), step(&[0], 64), step(&[0], 8), step(&[0], 64)] },
    );
}

#[test]
fn a_writer_that_runs_ahead_waits_for_its_buffers() {
    // With slots to spare, only the buffers hold the writer back.
    check::<4>(2, 3, &const { [step(&[0], 1000); 3] });
}

#[test]
fn two_ranks_swap_their_buffers() {
    const BOTH: Plan = step(&[0, 1], 1000);
    check::<2>(
        2,
        2,
        &const { [BOTH, BOTH, step(&[1], 1000), step(&[0], 1000)] },
    );
}

#[test]
fn a_reader_that_expects_another_length_finds_the_post() {
    const fn surprise(len: usize, expected: usize) -> Plan {
        Plan {
            expected,
            ..step(&[0], len)
        }
    }
    check::<2>(
        2,
        2,
        &const { [surprise(8, 64), surprise(64, 8), surprise(1000, 64)] },
    );
}

#[test]
fn the_slowest_of_three_ranks_holds_a_slot() {
    check::<2>(3, 1, &const { [step(&[0], 64); 3] });
}
