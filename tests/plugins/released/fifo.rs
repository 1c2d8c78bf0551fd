//! The fifo `demo`: a ring of equal slots, and a count that each end publishes.
//!
//! Change the ring, and keep `mica plugin check` passing.
//! `cargo doc --open -p mica-framework` describes the interface.

use std::sync::atomic::{Ordering, fence};

use mica_framework::fifo::prelude::*;

// Each end writes these three words at the start of its own region.
/// How many entries it has pushed, or read.
const COUNT: usize = 0;
/// The number of its present sleep; 0 while it is awake.
const SLEEP: usize = 8;
/// Not 0 once it has closed.
const CLOSED: usize = 16;

/// The writer's slots follow its words. Each holds a header, a length and a payload.
const SLOTS: usize = 64;
const SLOT_OVERHEAD: usize = 24;

/// Each field is a parameter, which `mica info` lists: `--mca fifo_demo_slots 8`.
#[derive(Params)]
pub struct Config {
    /// Entries that the ring holds. More slots are smaller slots.
    #[param(default = 4, range = 1..=1024, level = 1)]
    slots: usize,
}

/// The component.
pub struct Ring;

/// Either end: it writes only `mine` and reads only `theirs`.
pub struct End {
    mine: WriteRegion,
    theirs: ReadRegion,
    slots: usize,
    slot_size: usize,
    count: u64,
    sleeps: u64,
    /// The other end's last sleep that this end has woken.
    woken: u64,
    /// The entry that is being delivered.
    payload: Vec<u8>,
}

impl Fifo for Ring {
    type Params = Config;
    type Writer = End;
    type Reader = End;

    fn writer(config: &Config, entries: WriteRegion, credits: ReadRegion) -> Result<End> {
        End::new(config.slots, entries.size(), entries, credits)
    }

    fn reader(config: &Config, entries: ReadRegion, credits: WriteRegion) -> Result<End> {
        End::new(config.slots, entries.size(), credits, entries)
    }
}

impl Writer for End {
    fn max_payload(&self) -> usize {
        self.slot_size - SLOT_OVERHEAD
    }

    fn push(&mut self, header: Header, payload: &[u8]) -> Pushed {
        match (self.has_room(), self.theirs.load(CLOSED) != 0) {
            (false, true) => return Pushed::Closed,
            (false, false) => return Pushed::Full,
            (true, _) => {}
        }
        let slot = self.next_slot();
        self.mine.store(slot, header.0);
        self.mine.store(slot + 8, header.1);
        self.mine.store(slot + 16, payload.len() as u64);
        self.mine.write(slot + SLOT_OVERHEAD, payload);
        self.count += 1;
        match self.publish(COUNT, self.count) {
            true => Pushed::WakePeer,
            false => Pushed::Yes,
        }
    }

    fn arm(&mut self) -> Armed {
        self.sleep_unless(Self::has_room)
    }

    fn disarm(&mut self) {
        self.mine.store(SLEEP, 0);
    }

    fn close(&mut self) -> bool {
        self.publish(CLOSED, 1)
    }
}

impl Reader for End {
    fn drain(&mut self, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        let mut drained = Drained::default();
        while self.has_entry() && (drained.entries as usize) < self.slots {
            let slot = self.next_slot();
            let [first, second, len] = [0, 8, 16].map(|offset| self.theirs.load(slot + offset));
            // The other process wrote the length, so check it before use.
            if len > self.max_payload() as u64 {
                drained.corrupt = true;
                break;
            }
            // `bytes` would spare this copy, for a promise that the compiler cannot check.
            self.payload.resize(len as usize, 0);
            self.theirs.read(slot + SLOT_OVERHEAD, &mut self.payload);
            inbox.deliver(from, Header(first, second), &self.payload);
            self.count += 1;
            drained.entries += 1;
        }
        drained.wake_peer = drained.entries > 0 && self.publish(COUNT, self.count);
        drained
    }

    fn arm(&mut self) -> Armed {
        self.sleep_unless(Self::has_entry)
    }

    fn disarm(&mut self) {
        self.mine.store(SLEEP, 0);
    }

    fn close(&mut self) -> bool {
        self.publish(CLOSED, 1)
    }
}

impl End {
    fn new(slots: usize, size: usize, mine: WriteRegion, theirs: ReadRegion) -> Result<Self> {
        let slot_size = size.saturating_sub(SLOTS) / slots / 8 * 8;
        if slot_size < SLOT_OVERHEAD + 64 {
            let message = format!("{size} bytes are too few for {slots} slots");
            return Err(Error::invalid(message));
        }
        tracing::info!("{slots} slots of {slot_size} bytes");
        Ok(Self {
            mine,
            theirs,
            slots,
            slot_size,
            count: 0,
            sleeps: 0,
            woken: 0,
            payload: Vec::new(),
        })
    }

    fn next_slot(&self) -> usize {
        SLOTS + self.count as usize % self.slots * self.slot_size
    }

    fn has_room(&self) -> bool {
        self.count.wrapping_sub(self.theirs.load(COUNT)) < self.slots as u64
    }

    fn has_entry(&self) -> bool {
        self.theirs.load(COUNT) != self.count
    }

    /// Stores a word, and says whether the other end needs waking for it.
    ///
    /// This fence pairs with that of `sleep_unless`: either this end sees the other's sleep, or
    /// the other sees this word. Without both, a wake-up is lost now and then.
    fn publish(&mut self, offset: usize, value: u64) -> bool {
        self.mine.store(offset, value);
        fence(Ordering::SeqCst);
        let sleep = self.theirs.load(SLEEP);
        sleep != 0 && std::mem::replace(&mut self.woken, sleep) != sleep
    }

    fn sleep_unless(&mut self, has_work: fn(&Self) -> bool) -> Armed {
        self.sleeps += 1;
        self.mine.store(SLEEP, self.sleeps);
        fence(Ordering::SeqCst);
        // In this order, so that the last entries before a closing are seen.
        match (self.theirs.load(CLOSED) != 0, has_work(self)) {
            (_, true) => Armed::Ready,
            (true, false) => Armed::Closed,
            (false, false) => Armed::Doorbell,
        }
    }
}

// Below every standard fifo, so that a job uses it only when asked to.
mica_framework::export_fifo!(Ring, name = "demo", priority = 1);
