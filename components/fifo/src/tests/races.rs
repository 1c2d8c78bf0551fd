//! One race to a test. A lost wake-up shows as loom's deadlock.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64 as Counter;

use loom::sync::Notify;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use loom::sync::atomic::{AtomicU64, fence};
use mica_framework::fifo::prelude::*;
use mica_framework::fifo::{CREDITS_SIZE, PAIRING_SIZE};

use super::{config, drain};
use crate::blocking::{BlockingReader, BlockingWriter};
use crate::memory::{Inbound, Outbound};
use crate::ping_pong::{Shared, long, short};
use crate::ring::layout::{FIRST_CELL, LINE, Layout};
use crate::ring::{RingReader, RingWriter};

/// Four cells. The bulk ring only sets the limit on a payload, and is never used.
const LAYOUT: Layout = Layout {
    cells: 4,
    bulk: 32 << 10,
};
const LONG: usize = short::MAX_PAYLOAD + 8;
/// How far a side's clock moves at each reading: its turns are then of a length that is held off.
const TICKS_PER_READING: u64 = 700;

/// Bytes move as relaxed words, so a missing ordering shows as stale data. Only some words exist,
/// and the first of a long payload stands for all.
#[derive(Clone)]
struct Words {
    words: Arc<BTreeMap<usize, AtomicU64>>,
    /// One side's clock, which is no part of the model.
    clock: Arc<Counter>,
}

impl Words {
    fn new(offsets: impl Iterator<Item = usize>) -> Self {
        let words = offsets.map(|offset| (offset, AtomicU64::new(0))).collect();
        Self {
            words: Arc::new(words),
            clock: Arc::default(),
        }
    }
}

impl Inbound for Words {
    fn load(&self, offset: usize) -> u64 {
        self.words[&offset].load(Acquire)
    }

    fn bytes(&self, offset: usize, len: usize) -> impl Deref<Target = [u8]> {
        let word = |at: usize| self.words[&(offset + at)].load(Relaxed).to_le_bytes();
        match len {
            LONG => word(0).repeat(len / 8),
            _ => (0..len).step_by(8).flat_map(word).collect(),
        }
    }

    fn ticks(&self) -> u64 {
        self.clock.fetch_add(TICKS_PER_READING, Relaxed) + TICKS_PER_READING
    }
}

impl Outbound for Words {
    fn store(&mut self, offset: usize, value: u64) {
        self.words[&offset].store(value, Release);
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let bytes = if bytes.len() == LONG {
            &bytes[..8]
        } else {
            bytes
        };
        for (at, bytes) in (offset..).step_by(8).zip(bytes.as_chunks().0) {
            self.words[&at].store(u64::from_le_bytes(*bytes), Relaxed);
        }
    }

    fn pack(&mut self, _: usize, _: &Packer<'_>) {
        unreachable!("the races push slices");
    }

    fn fence(&self) {
        fence(SeqCst);
    }
}

/// One process: the ends of a fifo each way, its own doorbell and the other's.
struct Side {
    writer: Box<dyn Writer>,
    reader: Box<dyn Reader>,
    own: Arc<Notify>,
    other: Arc<Notify>,
    /// The length of its payloads.
    len: usize,
    clock: Arc<Counter>,
}

impl Side {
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

    /// False if the reader has closed.
    fn send(&mut self, value: u64) -> bool {
        loop {
            match (self.writer).push(Header(value, 0), &value.to_le_bytes().repeat(self.len / 8)) {
                Pushed::Closed => return false,
                Pushed::Full => {
                    let armed = self.writer.arm();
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

    /// One entry at a time, as a ring of four cells returns credit for each. `None` at the end.
    fn receive(&mut self) -> Option<u64> {
        loop {
            let (drained, entries) = drain(&mut *self.reader);
            self.ring_if(drained.wake_peer);
            if let Some((Header(value, _), payload)) = entries.first() {
                assert!(*payload == value.to_le_bytes().repeat(self.len / 8));
                return Some(*value);
            }
            let armed = self.reader.arm();
            if !self.sleep(armed) {
                return None;
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Design {
    Polled,
    Blocking,
    /// `Blocking`, with ping-pong buffers.
    Paired,
}

fn sides(design: Design) -> [Side; 2] {
    let regions = [(); 2].map(|()| {
        let entries = Words::new((0..FIRST_CELL + 4 * LINE).step_by(8));
        (entries, Words::new((0..CREDITS_SIZE).step_by(8)))
    });
    let size = PAIRING_SIZE + 2 * long::MAX_PAYLOAD;
    let short = (0..PAIRING_SIZE)
        .step_by(8)
        .filter(|offset| offset % 1024 < 32);
    let shared = Words::new(short.chain((PAIRING_SIZE..size).step_by(long::MAX_PAYLOAD)));
    let bells = [(); 2].map(|()| Arc::new(Notify::new()));
    [0, 1].map(|side| {
        let ((written, credits), (read, credited)) =
            (regions[side].clone(), regions[1 - side].clone());
        let writer = RingWriter::new(LAYOUT, written, credits);
        let reader = RingReader::new(LAYOUT, read, credited);
        let clock = Arc::new(Counter::new(1 << 30));
        let (writer, reader): (Box<dyn Writer>, Box<dyn Reader>) = if design == Design::Polled {
            (Box::new(writer), Box::new(reader))
        } else {
            let mut writer = BlockingWriter::new(&config(), writer);
            let mut reader = BlockingReader::new(&config(), reader);
            if design == Design::Paired {
                let words = Words {
                    clock: clock.clone(),
                    ..shared.clone()
                };
                let memory = Shared {
                    read: words.clone(),
                    write: words,
                    size,
                    is_first: side == 0,
                };
                writer.share(memory.clone());
                reader.share(memory);
            }
            (Box::new(writer), Box::new(reader))
        };
        let (own, other) = (bells[side].clone(), bells[1 - side].clone());
        Side {
            writer,
            reader,
            own,
            other,
            len: 8,
            clock,
        }
    })
}

/// Runs the two sides against each other, after `prepare` has run them in turns.
fn race(design: Design, prepare: fn(&mut [Side; 2]), first: fn(&mut Side), second: fn(&mut Side)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.max_branches = 20_000;
    model.check(move || {
        let mut sides = sides(design);
        prepare(&mut sides);
        let [mut one, mut other] = sides;
        let thread = loom::thread::spawn(move || first(&mut one));
        second(&mut other);
        thread.join().unwrap();
    });
}

fn for_both_fifos(prepare: fn(&mut [Side; 2]), first: fn(&mut Side), second: fn(&mut Side)) {
    race(Design::Blocking, prepare, first, second);
    race(Design::Polled, prepare, first, second);
}

fn fill([writing, _]: &mut [Side; 2]) {
    (1..=4).for_each(|value| assert!(writing.send(value)));
}

fn ask(side: &mut Side) {
    assert!(side.send(7));
    assert_eq!(side.receive(), Some(8));
}

fn answer(side: &mut Side) {
    assert_eq!(side.receive(), Some(7));
    assert!(side.send(8));
}

#[test]
fn an_entry_wakes_the_reader() {
    for_both_fifos(
        |_| (),
        |side| assert!(side.send(7)),
        |side| assert_eq!(side.receive(), Some(7)),
    );
}

#[test]
fn credit_wakes_the_writer_and_nothing_unread_is_overwritten() {
    for_both_fifos(
        fill,
        |side| assert!(side.send(5)),
        |side| assert_eq!(side.receive(), Some(1)),
    );
}

#[test]
fn closing_wakes_the_reader_after_the_last_entry() {
    let close = |side: &mut Side| {
        assert!(side.send(7));
        let wake = side.writer.close();
        side.ring_if(wake);
    };
    for_both_fifos(
        |_| (),
        close,
        |side| assert_eq!([side.receive(), side.receive()], [Some(7), None]),
    );
}

#[test]
fn closing_wakes_the_writer() {
    let close = |side: &mut Side| {
        let wake = side.reader.close();
        side.ring_if(wake);
    };
    for_both_fifos(fill, |side| assert!(!side.send(5)), close);
}

#[test]
fn an_entry_in_a_short_buffer_wakes_the_reader_before_the_one_in_a_cell() {
    race(
        Design::Paired,
        |_| (),
        |side| assert!(side.send(7) && side.send(8)),
        |side| assert_eq!([side.receive(), side.receive()], [Some(7), Some(8)]),
    );
}

#[test]
fn an_answer_in_the_question_s_long_buffer_overwrites_nothing_unread() {
    race(
        Design::Paired,
        |sides| sides.iter_mut().for_each(|side| side.len = LONG),
        ask,
        answer,
    );
}

/// Exchanges entries in turns until the first side holds off from an answer that has come.
fn start_holding_off([first, second]: &mut [Side; 2]) {
    let is_held_off = (0..200).any(|_| {
        assert!(first.send(1));
        assert_eq!(second.receive(), Some(1));
        assert!(second.send(2));
        // No time passes between its send and its first look.
        first.clock.fetch_sub(TICKS_PER_READING, Relaxed);
        let is_held_off = drain(&mut *first.reader).1.is_empty();
        assert!(!is_held_off || first.receive() == Some(2));
        is_held_off
    });
    assert!(is_held_off, "the timing never came on");
}

#[test]
fn a_reader_that_holds_off_misses_no_answer() {
    let ask_and_look_too_soon = |side: &mut Side| {
        assert!(side.send(7));
        side.clock.fetch_sub(TICKS_PER_READING, Relaxed);
        assert_eq!(side.receive(), Some(8));
    };
    race(
        Design::Paired,
        start_holding_off,
        ask_and_look_too_soon,
        answer,
    );
}
