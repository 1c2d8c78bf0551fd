//! Two buffers that the two directions of a pair pass back and forth.
//!
//! A line of the ring is always written by one side and read by the other, so the writer must first
//! take it back from the reader's cache, which costs as much as the delivery. A *tray* belongs to
//! whoever received the last entry in it. That side has its lines already, and puts its answer there.
//! With two trays, this also works where both sides send at once.
//!
//! Polling a tray would take its first line away again while the answer is being made. So each entry
//! says how long its sender had the tray, and the other side leaves it alone for as long next time.

use std::ops::RangeInclusive;

use mica_framework::btl::Header;
use mica_framework::fifo::Pairing;

use crate::layout::{self, HEADER, INLINE, LINE, MAX_INLINE, Position};
use crate::memory::{Inbound, Outbound};

/// Longer payloads gain nothing from lying beside their stamp, and go on [pallets](crate::pallet).
pub const MAX_PAYLOAD: usize = 4 << 10;
const TRAYS: usize = 2;
/// Where a payload that does not fit the first line begins. CPUs fetch cache lines in pairs.
const BULK: usize = 2 * LINE;
/// Between parts that are used by different sides, so that no prefetcher runs from one into the next.
const GAP: usize = 1 << 10;
/// The memory holds a ledger for each side, and then the trays.
const FIRST_TRAY: usize = 2 * GAP;
const TRAY_SIZE: usize = MAX_PAYLOAD + GAP;
pub const SIZE: usize = FIRST_TRAY + TRAYS * TRAY_SIZE;

/// In a stamp, the length has these low bits, and the sender's *turn* lies above them: the time from
/// its look at a tray to its answer.
const LEN_BITS: u32 = MAX_PAYLOAD.ilog2() + 1;
/// The turns that are waited out, in ticks: about 0.1 to 0.5 µs. A shorter one shows a shared cache,
/// where reading the clock costs more than it saves. A wrong guess delays an entry by one turn.
const TURNS: RangeInclusive<u64> = 300..=1500;
/// While no turn is waited out, two entries in this many are timed to see whether that should change.
const ENTRIES_PER_SAMPLE: u32 = 64;

/// A side's *ledger* has a word for each tray: this bit, above the time at which it came or left.
const HERE: u64 = 1 << 63;
const UNTIMED: u64 = 0;
/// It came unwatched, but its absence is to be timed.
const TIMED_FROM_NOW: u64 = 1;

/// One end's view of the trays. A side's reader and writer tell each other through its ledger.
pub struct Trays<In, Out> {
    read: In,
    write: Out,
    side: usize,
    /// A writer's own average turn. For a reader it is the other side's, or 0 if not in `TURNS`.
    turn: u64,
    /// For a tray that has not been looked at since it left, the length with which it had come.
    expected: [Option<usize>; TRAYS],
    taken: u32,
}

/// An entry that waits in a tray.
#[derive(Clone, Copy)]
pub struct Served {
    tray: usize,
    pub len: usize,
    turn: u64,
    seen_at: Option<u64>,
}

impl<In: Inbound, Out: Outbound> Trays<In, Out> {
    pub fn new(read: In, write: Out, is_first: bool) -> Self {
        Self {
            read,
            write,
            side: usize::from(!is_first),
            turn: 0,
            expected: [None; TRAYS],
            taken: 0,
        }
    }

    pub fn from_pairing(
        Pairing {
            read,
            write,
            is_first,
            ..
        }: Pairing,
    ) -> Option<Self> {
        Some(Self::new(In::adopt(read)?, Out::adopt(write)?, is_first))
    }

    /// Each side begins with one tray. Its writer calls this once.
    pub fn take_first(&mut self) {
        self.write.store(self.ledger(self.side), HERE);
    }

    #[inline(always)]
    fn ledger(&self, tray: usize) -> usize {
        self.side * GAP + tray * 8
    }

    /// Puts the entry for `at` in a tray, if this side holds one and it fits.
    #[inline(always)]
    pub fn put(&mut self, at: Position, header: Header, payload: &[u8]) -> bool {
        let came_at = |tray| Some((tray, self.read.load(self.ledger(tray)).checked_sub(HERE)?));
        let held = came_at(0).or_else(|| came_at(1));
        let Some((tray, came)) = held.filter(|_| payload.len() <= MAX_PAYLOAD) else {
            return false;
        };
        self.write.write(payload_of(tray, payload.len()), payload);
        self.write
            .write(start_of(tray) + HEADER, &header.to_bytes());
        let stamp = layout::stamp(at, signature(self.side), payload.len());
        self.write
            .store(start_of(tray), stamp | self.turn << LEN_BITS);
        let left = if came == UNTIMED { UNTIMED } else { ticks() };
        if came > TIMED_FROM_NOW {
            let turn = Some(left.wrapping_sub(came)).filter(|turn| turn <= TURNS.end());
            self.turn = (3 * self.turn + turn.unwrap_or(0)) / 4;
        }
        self.write.store(self.ledger(tray), left);
        true
    }

    /// The entry for `at`, if it has come in a tray that is not being left alone.
    #[inline(always)]
    pub fn poll(&mut self, at: Position) -> Option<Served> {
        let mut now = None;
        for tray in 0..TRAYS {
            let may_look = match self.read.load(self.ledger(tray)) {
                HERE.. => false,
                UNTIMED => true,
                left => {
                    self.has_had_its_turn(tray, now.get_or_insert_with(ticks).wrapping_sub(left))
                }
            };
            if may_look && let Some(rest) = self.look(tray, at) {
                return Some(Served {
                    tray,
                    len: rest % (1 << LEN_BITS),
                    turn: rest as u64 >> LEN_BITS,
                    seen_at: now,
                });
            }
        }
        None
    }

    #[inline(always)]
    fn has_had_its_turn(&mut self, tray: usize, away: u64) -> bool {
        if away < self.turn {
            return false;
        }
        if let Some(len) = self.expected[tray].take() {
            // The answer should be there, and as long as the last: fetch all of it at once.
            self.write.prepare(start_of(tray));
            self.fetch_payload(tray, len);
        } else if away > 4 * TURNS.end() {
            self.write.store(self.ledger(tray), UNTIMED);
        }
        true
    }

    /// Whether the entry for `at` has come in any tray.
    pub fn have(&self, at: Position) -> bool {
        // A tray that is here still has the stamp with which it came.
        (0..TRAYS)
            .any(|tray| self.read.load(self.ledger(tray)) < HERE && self.look(tray, at).is_some())
    }

    #[inline(always)]
    fn look(&self, tray: usize, at: Position) -> Option<usize> {
        layout::stamped_len(self.read.load(start_of(tray)), at, signature(1 - self.side))
    }

    /// Fetching the lines for writing costs no more than for reading, and the answer needs that.
    #[inline(always)]
    fn fetch_payload(&self, tray: usize, len: usize) {
        if len > MAX_INLINE {
            for line in 0..len.div_ceil(LINE) {
                self.write.prepare(payload_of(tray, len) + line * LINE);
            }
        }
    }

    /// Lends the entry to `deliver`, and keeps its tray. Its length is at most [`MAX_PAYLOAD`].
    #[inline(always)]
    pub fn take(&mut self, served: Served, deliver: impl FnOnce(Header, &[u8])) {
        let Served { tray, len, .. } = served;
        self.fetch_payload(tray, len);
        deliver(
            self.read.header(start_of(tray)),
            &self.read.bytes(payload_of(tray, len), len),
        );
        // Any sooner, and the other side's polling would more often take the line back.
        self.write.prepare(start_of(tray));
        self.turn = Some(served.turn)
            .filter(|turn| TURNS.contains(turn))
            .unwrap_or(0);
        self.taken = self.taken.wrapping_add(1);
        self.expected[tray] = (self.turn > 0).then_some(len);
        let came = match self.turn > 0 || self.taken % ENTRIES_PER_SAMPLE < 2 {
            true => served.seen_at.unwrap_or(TIMED_FROM_NOW),
            false => UNTIMED,
        };
        self.write.store(self.ledger(tray), HERE | came);
    }
}

/// A word in a side's ledger that the trays do not use.
pub fn spare_word(is_first: bool) -> usize {
    usize::from(!is_first) * GAP + TRAYS * 8
}

/// A clock of a few gigahertz that is far cheaper than `Instant`. Where there is none it stands
/// still, so no tray is left alone; so it does under loom, whose runs must repeat.
#[inline(always)]
fn ticks() -> u64 {
    cfg_select! {
        // SAFETY: this only reads a counter.
        all(target_arch = "x86_64", not(test)) => (unsafe { std::arch::x86_64::_rdtsc() }) % HERE,
        _ => 0,
    }
}

#[inline(always)]
fn start_of(tray: usize) -> usize {
    FIRST_TRAY + tray * TRAY_SIZE
}

#[inline(always)]
fn payload_of(tray: usize, len: usize) -> usize {
    start_of(tray) + if len <= MAX_INLINE { INLINE } else { BULK }
}

/// Tells the two sides' stamps from each other, and from fresh memory.
#[inline(always)]
fn signature(side: usize) -> u32 {
    side as u32 + 1
}
