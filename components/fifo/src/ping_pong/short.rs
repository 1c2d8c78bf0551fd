//! Two ping-pong buffers for short entries, which the reader polls as it does a cell. With two,
//! both sides can send at once.
//!
//! # Holding off
//!
//! Polling a buffer takes its first line away from the side that is making the answer there. So
//! each entry carries its sender's *turn*: the time from its look at a buffer to its answer. The
//! other side does not poll the buffer for that long next time.

use std::ops::RangeInclusive;

use mica_framework::btl::Header;

use crate::memory::{Inbound, Outbound, Payload};
use crate::ring::layout::{self, HEADER, INLINE, LINE, MAX_INLINE, Position};

/// Longer payloads gain nothing from lying beside their stamp.
pub const MAX_PAYLOAD: usize = 4 << 10;
const BUFFERS: usize = 2;
/// Where a payload that does not fit the first line begins. CPUs fetch cache lines in pairs.
const BULK: usize = 2 * LINE;
/// Between parts that are used by different sides, so that no prefetcher runs from one into the next.
const GAP: usize = 1 << 10;
/// The memory holds a ledger for each side, and then the buffers.
const FIRST_BUFFER: usize = 2 * GAP;
const BUFFER_SIZE: usize = MAX_PAYLOAD + GAP;
pub const SIZE: usize = FIRST_BUFFER + BUFFERS * BUFFER_SIZE;

/// In a stamp, the length has these low bits, and the sender's turn lies above them.
const LEN_BITS: u32 = MAX_PAYLOAD.ilog2() + 1;
/// The turns that are held off, in ticks: about 0.1 to 0.5 µs. A shorter one shows a shared cache,
/// where reading the clock costs more than it saves. A wrong guess delays an entry by one turn.
const TURNS: RangeInclusive<u64> = 300..=1500;
/// While no turn is held off, two entries in this many are timed to see whether that should change.
const ENTRIES_PER_SAMPLE: u32 = 64;

/// A side's ledger has a word for each buffer: this bit if it is here, and the time at which it came
/// or left. Two times are special.
const HERE: u64 = 1 << 63;
/// The clock was not read, and no time is wanted.
const UNTIMED: u64 = 0;
/// The clock was not read when the buffer came, but it is to be read when the buffer leaves.
const TIMED_FROM_NOW: u64 = 1;

/// One end's view of them.
pub struct ShortBuffers<In, Out> {
    read: In,
    write: Out,
    side: usize,
    /// A writer's own average turn. For a reader it is the other side's, or 0 if not in `TURNS`.
    turn: u64,
    /// For a buffer that has not been looked at since it left, the length with which it had come.
    expected: [Option<usize>; BUFFERS],
    taken: u32,
    holds_off: bool,
}

/// An entry that waits in a buffer.
#[derive(Clone, Copy)]
pub struct Entry {
    buffer: usize,
    pub len: usize,
    turn: u64,
    seen_at: Option<u64>,
}

impl<In: Inbound, Out: Outbound> ShortBuffers<In, Out> {
    pub fn new(read: In, write: Out, is_first: bool, holds_off: bool) -> Self {
        Self {
            read,
            write,
            side: usize::from(!is_first),
            turn: 0,
            expected: [None; BUFFERS],
            taken: 0,
            holds_off,
        }
    }

    pub fn take_half(&mut self) {
        self.write.store(self.ledger(self.side), HERE);
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        self.read.ticks() % HERE
    }

    #[inline(always)]
    fn ledger(&self, buffer: usize) -> usize {
        self.side * GAP + buffer * 8
    }

    /// Puts the entry for `at` in a buffer, if this side holds one and it fits.
    #[inline(always)]
    pub fn put(&mut self, at: Position, header: Header, payload: impl Payload) -> bool {
        let came_at = |buffer| {
            Some((
                buffer,
                self.read.load(self.ledger(buffer)).checked_sub(HERE)?,
            ))
        };
        let held = came_at(0).or_else(|| came_at(1));
        let Some((buffer, came)) = held.filter(|_| payload.size() <= MAX_PAYLOAD) else {
            return false;
        };
        payload.write_to(&mut self.write, payload_of(buffer, payload.size()));
        self.write
            .write(start_of(buffer) + HEADER, &header.to_bytes());
        let stamp = layout::stamp(at, signature(self.side), payload.size());
        self.write
            .store(start_of(buffer), stamp | self.turn << LEN_BITS);
        let left = if came == UNTIMED { UNTIMED } else { self.now() };
        if came > TIMED_FROM_NOW {
            let turn = Some(left.wrapping_sub(came)).filter(|turn| turn <= TURNS.end());
            self.turn = (3 * self.turn + turn.unwrap_or(0)) / 4;
        }
        self.write.store(self.ledger(buffer), left);
        true
    }

    /// The entry for `at`, if it has come in a buffer that is not being held off.
    #[inline(always)]
    pub fn poll(&mut self, at: Position) -> Option<Entry> {
        let mut now = None;
        for buffer in 0..BUFFERS {
            let may_look = match self.read.load(self.ledger(buffer)) {
                HERE.. => false,
                UNTIMED => true,
                left => {
                    let away = now.get_or_insert_with(|| self.now()).wrapping_sub(left);
                    self.has_had_its_turn(buffer, away)
                }
            };
            if may_look && let Some(rest) = self.look(buffer, at) {
                return Some(Entry {
                    buffer,
                    len: rest % (1 << LEN_BITS),
                    turn: rest as u64 >> LEN_BITS,
                    seen_at: now,
                });
            }
        }
        None
    }

    /// Whether a buffer that has been `away` for so long may be polled.
    #[inline(always)]
    fn has_had_its_turn(&mut self, buffer: usize, away: u64) -> bool {
        if away < self.turn {
            return false;
        }
        if let Some(len) = self.expected[buffer].take() {
            // The answer should be there, and as long as the last: fetch all of it at once.
            self.write.prepare(start_of(buffer));
            self.fetch_payload(buffer, len);
        } else if away > 4 * TURNS.end() {
            self.write.store(self.ledger(buffer), UNTIMED);
        }
        true
    }

    /// Whether the entry for `at` has come in any buffer.
    pub fn has(&self, at: Position) -> bool {
        // A buffer that is here still has the stamp with which it came.
        (0..BUFFERS).any(|buffer| {
            self.read.load(self.ledger(buffer)) < HERE && self.look(buffer, at).is_some()
        })
    }

    #[inline(always)]
    fn look(&self, buffer: usize, at: Position) -> Option<usize> {
        layout::stamped_len(
            self.read.load(start_of(buffer)),
            at,
            signature(1 - self.side),
        )
    }

    /// Fetching the lines for writing costs no more than for reading, and the answer needs that.
    #[inline(always)]
    fn fetch_payload(&self, buffer: usize, len: usize) {
        if len > MAX_INLINE {
            for line in 0..len.div_ceil(LINE) {
                self.write.prepare(payload_of(buffer, len) + line * LINE);
            }
        }
    }

    /// Passes the entry to `deliver`, and keeps its buffer. Its length is at most [`MAX_PAYLOAD`].
    #[inline(always)]
    pub fn take(&mut self, entry: Entry, deliver: impl FnOnce(Header, &[u8])) {
        let Entry { buffer, len, .. } = entry;
        self.fetch_payload(buffer, len);
        deliver(
            self.read.header(start_of(buffer)),
            &self.read.bytes(payload_of(buffer, len), len),
        );
        // Fetched any sooner, the line would more often be taken back by the other side's polling.
        self.write.prepare(start_of(buffer));
        self.turn = Some(entry.turn)
            .filter(|turn| self.holds_off && TURNS.contains(turn))
            .unwrap_or(0);
        self.taken = self.taken.wrapping_add(1);
        self.expected[buffer] = (self.turn > 0).then_some(len);
        let came = match self.turn > 0 || self.holds_off && self.taken % ENTRIES_PER_SAMPLE < 2 {
            true => entry.seen_at.unwrap_or(TIMED_FROM_NOW),
            false => UNTIMED,
        };
        self.write.store(self.ledger(buffer), HERE | came);
    }
}

/// A word in a side's ledger that these buffers do not use.
pub fn spare_word(is_first: bool) -> usize {
    usize::from(!is_first) * GAP + BUFFERS * 8
}

#[inline(always)]
fn start_of(buffer: usize) -> usize {
    FIRST_BUFFER + buffer * BUFFER_SIZE
}

#[inline(always)]
fn payload_of(buffer: usize, len: usize) -> usize {
    start_of(buffer) + if len <= MAX_INLINE { INLINE } else { BULK }
}

/// Tells the two sides' stamps from each other, and from fresh memory.
#[inline(always)]
fn signature(side: usize) -> u32 {
    side as u32 + 1
}
