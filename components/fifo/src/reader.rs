//! The ring's reading end.

use mica_framework::fifo::prelude::*;

use crate::flag::Flags;
use crate::layout::{self, CLOSED, CREDIT, Count, HEADER, Layout, MAX_INLINE, Position};
use crate::memory::{Inbound, Outbound};

/// See the [crate's documentation](crate).
pub struct RingReader<Entries, Credits, const WAKES: bool> {
    layout: Layout,
    entries: Entries,
    credits: Credits,
    pub(crate) at: Position,
    /// What the writer has been told is consumed.
    pub(crate) credited: Count,
    flags: Flags<WAKES>,
    /// The last `drain` found nothing.
    was_idle: bool,
}

impl<Entries: Inbound, Credits: Outbound, const WAKES: bool> RingReader<Entries, Credits, WAKES> {
    pub(crate) fn new(layout: Layout, entries: Entries, credits: Credits) -> Self {
        let (at, credited, flags) = Default::default();
        Self {
            layout,
            entries,
            credits,
            at,
            credited,
            flags,
            was_idle: false,
        }
    }

    /// The length of the next entry's payload, once there is one.
    #[inline]
    fn peek(&self) -> Option<usize> {
        layout::stamped_len(self.entries.load(self.layout.cell(self.at)), self.at)
    }

    #[inline]
    fn header(&self, cell: usize) -> Header {
        let mut header = [0; Header::SIZE];
        header.copy_from_slice(&self.entries.bytes(cell + HEADER, Header::SIZE));
        Header::from_bytes(header)
    }

    /// Delivers the next entry, which has `len` bytes, and those that follow it closely.
    #[inline(never)]
    fn deliver_run(&mut self, mut len: usize, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        let is_awaited = std::mem::take(&mut self.was_idle);
        let mut entries = 0;
        while len <= self.layout.max_payload() {
            self.deliver(len, from, inbox);
            entries += 1;
            // Stopping for credit also keeps one busy writer from starving the others.
            match if is_awaited || self.owes_credit() {
                None
            } else {
                self.peek()
            } {
                Some(next) => len = next,
                None => return self.conclude(entries),
            }
        }
        Drained {
            entries,
            wake_peer: false,
            corrupt: true,
        }
    }

    #[inline(always)]
    fn deliver(&mut self, len: usize, from: PeerId, inbox: &mut Inbox<'_>) {
        let place = self.layout.place(self.at, len);
        self.at = place.next;
        inbox.deliver(
            from,
            self.header(place.cell),
            &self.entries.bytes(place.payload, len),
        );
    }

    #[inline(always)]
    fn conclude(&mut self, entries: u32) -> Drained {
        Drained {
            entries,
            wake_peer: self.owes_credit() && self.return_credit(),
            corrupt: false,
        }
    }

    /// Says whether the writer needs waking.
    #[cold]
    fn return_credit(&mut self) -> bool {
        self.credited = self.at.count;
        self.credits.store(CREDIT, self.credited.to_word());
        self.flags.peer_needs_waking(&self.credits, &self.entries)
    }

    #[inline]
    fn owes_credit(&self) -> bool {
        let owed = self.at.count.since(self.credited);
        owed.cells >= self.layout.cells / 4 || owed.bulk >= self.layout.bulk / 4
    }
}

impl<Entries: Inbound, Credits: Outbound, const WAKES: bool> Reader
    for RingReader<Entries, Credits, WAKES>
{
    #[inline(always)]
    fn drain(&mut self, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        match self.peek() {
            // The caller may have been waiting for just this entry, and a look at the next cell would
            // be a cache miss.
            Some(len @ ..=MAX_INLINE) if self.was_idle => {
                self.was_idle = false;
                self.deliver(len, from, inbox);
                self.conclude(1)
            }
            Some(len) => self.deliver_run(len, from, inbox),
            None => {
                self.was_idle = true;
                Drained::default()
            }
        }
    }

    fn arm(&mut self) -> Armed {
        self.flags.raise(&mut self.credits);
        Flags::<WAKES>::verdict(self.entries.load(CLOSED) != 0, self.peek().is_some())
    }

    fn disarm(&mut self) {
        self.flags.lower(&mut self.credits);
    }

    fn close(&mut self) -> bool {
        self.flags.close(&mut self.credits, &self.entries)
    }
}
