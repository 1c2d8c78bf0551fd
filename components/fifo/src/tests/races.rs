//! One race to a test, for both fifos. A lost wake-up shows as loom's deadlock.

use std::ops::Deref;
use std::sync::Arc;

use loom::sync::Notify;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use loom::sync::atomic::{AtomicU64, fence};
use mica_framework::fifo::CREDITS_SIZE;
use mica_framework::fifo::prelude::*;

use super::drain;
use crate::layout::Layout;
use crate::memory::{Inbound, Outbound};
use crate::reader::RingReader;
use crate::tray::{self, Trays};
use crate::writer::RingWriter;

/// The smallest ring: four cells.
const SIZE: usize = 640;

/// Bytes move as relaxed words, so a missing ordering shows as stale data.
#[derive(Clone)]
struct Words(Arc<Vec<AtomicU64>>);

impl Words {
    fn new(size: usize) -> Self {
        Self(Arc::new((0..size / 8).map(|_| AtomicU64::new(0)).collect()))
    }
}

impl Inbound for Words {
    fn load(&self, offset: usize) -> u64 {
        self.0[offset / 8].load(Acquire)
    }

    fn bytes(&self, offset: usize, len: usize) -> impl Deref<Target = [u8]> {
        let words = self.0[offset / 8..][..len / 8].iter();
        words
            .flat_map(|word| word.load(Relaxed).to_le_bytes())
            .collect::<Vec<_>>()
    }
}

impl Outbound for Words {
    fn store(&mut self, offset: usize, value: u64) {
        self.0[offset / 8].store(value, Release);
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        for (word, bytes) in self.0[offset / 8..].iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
    }

    fn fence(&self) {
        fence(SeqCst);
    }
}

/// One end of the ring, its own doorbell and the other's.
struct Side<End> {
    end: End,
    own: Arc<Notify>,
    other: Arc<Notify>,
}

type Writing<const WAKES: bool> = Side<RingWriter<Words, Words, WAKES>>;
type Reading<const WAKES: bool> = Side<RingReader<Words, Words, WAKES>>;

impl<End> Side<End> {
    fn ring_if(&self, needed: bool) {
        if needed {
            self.other.notify();
        }
    }

    /// False if the other side has closed.
    fn sleep(&self, armed: Armed) -> bool {
        match armed {
            Armed::Doorbell => self.own.wait(),
            Armed::Polled => loom::thread::yield_now(),
            Armed::Ready | Armed::Closed => {}
        }
        armed != Armed::Closed
    }
}

impl<const WAKES: bool> Writing<WAKES> {
    /// False if the reader has closed.
    fn send(&mut self, value: u64) -> bool {
        loop {
            match self.end.push(Header(value, 0), &value.to_le_bytes()) {
                Pushed::Closed => return false,
                Pushed::Full => {
                    let armed = self.end.arm();
                    if !self.sleep(armed) {
                        return false;
                    }
                }
                pushed => {
                    self.ring_if(pushed == Pushed::WakePeer);
                    return true;
                }
            }
        }
    }
}

impl<const WAKES: bool> Reading<WAKES> {
    /// One entry at a time, as a ring of four cells returns credit for each. `None` at the end.
    fn receive(&mut self) -> Option<u64> {
        loop {
            let (drained, entries) = drain(&mut self.end);
            self.ring_if(drained.wake_peer);
            if let Some((Header(value, _), payload)) = entries.first() {
                assert_eq!(payload, &value.to_le_bytes());
                return Some(*value);
            }
            let armed = self.end.arm();
            if !self.sleep(armed) {
                return None;
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Start {
    /// With the values from 1 to this one in the ring.
    Queued(u64),
    Paired,
}

/// Runs the two sides against each other.
fn race<const WAKES: bool>(
    start: Start,
    write: fn(&mut Writing<WAKES>),
    read: fn(&mut Reading<WAKES>),
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let layout = Layout::new(Capacity::round(4, 0).unwrap(), SIZE, CREDITS_SIZE).unwrap();
        let (entries, credits) = (Words::new(SIZE), Words::new(CREDITS_SIZE));
        let (first, second) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let end = RingWriter::new(layout, entries.clone(), credits.clone());
        let mut writing = Side {
            end,
            own: first.clone(),
            other: second.clone(),
        };
        let mut reading = Side {
            end: RingReader::new(layout, entries, credits),
            own: second,
            other: first,
        };
        match start {
            Start::Queued(last) => (1..=last).for_each(|value| assert!(writing.send(value))),
            Start::Paired => {
                let memory = Words::new(tray::SIZE);
                let trays = |is_first| Trays::new(memory.clone(), memory.clone(), is_first);
                writing.end.trays.insert(trays(true)).take_first();
                reading.end.trays = Some(trays(false));
            }
        }
        let writer = loom::thread::spawn(move || write(&mut writing));
        read(&mut reading);
        writer.join().unwrap();
    });
}

#[test]
fn an_entry_in_a_tray_wakes_the_reader_before_the_one_in_a_cell() {
    race::<true>(
        Start::Paired,
        |side| assert!(side.send(7) && side.send(8)),
        |side| {
            assert_eq!([side.receive(), side.receive()], [Some(7), Some(8)]);
            assert_eq!(side.end.at.trays, 1);
        },
    );
}

macro_rules! for_both_fifos {
    ($name:ident, $queued:literal, $write:expr, $read:expr) => {
        #[test]
        fn $name() {
            race::<true>(Start::Queued($queued), $write, $read);
            race::<false>(Start::Queued($queued), $write, $read);
        }
    };
}

for_both_fifos!(
    an_entry_wakes_the_reader,
    0,
    |side| assert!(side.send(7)),
    |side| {
        assert_eq!(side.receive(), Some(7));
    }
);

for_both_fifos!(
    credit_wakes_the_writer_and_nothing_unread_is_overwritten,
    4,
    |side| assert!(side.send(5)),
    |side| {
        assert_eq!(side.receive(), Some(1));
    }
);

for_both_fifos!(
    closing_wakes_the_reader_after_the_last_entry,
    0,
    |side| {
        assert!(side.send(7));
        let wake = side.end.close();
        side.ring_if(wake);
    },
    |side| assert_eq!([side.receive(), side.receive()], [Some(7), None])
);

for_both_fifos!(
    closing_wakes_the_writer,
    4,
    |side| assert!(!side.send(5)),
    |side| {
        let wake = side.end.close();
        side.ring_if(wake);
    }
);
