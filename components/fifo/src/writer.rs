//! The ring's writing end.

use mica_framework::fifo::prelude::*;

use crate::copier::{self, Copier};
use crate::flag::Flags;
use crate::layout::{self, CLOSED, CREDIT, Count, HEADER, Layout, MAX_INLINE, Place, Position};
use crate::memory::{Inbound, Outbound};

/// A line that is fetched much earlier is taken back by the reader's own prefetcher.
const CELLS_PREPARED: u32 = 3;

/// See the [crate's documentation](crate).
pub struct RingWriter<Entries, Credits, const WAKES: bool> {
    layout: Layout,
    entries: Entries,
    credits: Credits,
    pub(crate) at: Position,
    /// What the reader had consumed when last asked.
    pub(crate) credit: Count,
    /// The length of the payload that was last refused.
    refused: usize,
    /// `prepare` has been called since the last entry.
    is_reply: bool,
    flags: Flags<WAKES>,
    copier: Copier,
}

impl<Entries: Outbound, Credits: Inbound, const WAKES: bool> RingWriter<Entries, Credits, WAKES> {
    pub(crate) fn new(layout: Layout, entries: Entries, credits: Credits) -> Self {
        let (at, credit, flags, copier) = Default::default();
        Self {
            layout,
            entries,
            credits,
            at,
            credit,
            refused: 0,
            is_reply: false,
            flags,
            copier,
        }
    }

    #[inline(always)]
    fn reserve(&mut self, len: usize) -> Option<Place> {
        let place = self.layout.place(self.at, len);
        if !self.has_room_until(place.next) {
            self.credit = Count::from_word(self.credits.load(CREDIT));
            return self.has_room_until(place.next).then_some(place);
        }
        Some(place)
    }

    #[inline]
    fn has_room_until(&self, end: Position) -> bool {
        let used = end.count.since(self.credit);
        used.cells <= self.layout.cells && used.bulk <= self.layout.bulk
    }

    /// The reader polls the cell, so its words are written together, after the bulk.
    #[inline(always)]
    fn fill(&mut self, place: &Place, header: Header, payload: &[u8]) {
        match payload.len() {
            ..copier::LONG => self.entries.write(place.payload, payload),
            _ => self.copier.write(&mut self.entries, place.payload, payload),
        }
        self.entries.write(place.cell + HEADER, &header.to_bytes());
    }

    #[inline(always)]
    fn commit(&mut self, place: &Place, len: usize) {
        self.entries.store(place.cell, layout::stamp(self.at, len));
        self.at = place.next;
    }

    #[inline(never)]
    fn put_long(&mut self, header: Header, payload: &[u8]) -> Pushed {
        assert!(
            payload.len() <= self.layout.max_payload(),
            "the payload is longer than max_payload"
        );
        self.put(header, payload)
    }

    #[inline(always)]
    fn put(&mut self, header: Header, payload: &[u8]) -> Pushed {
        let Some(place) = self.reserve(payload.len()) else {
            self.refused = payload.len();
            return if self.is_closed() {
                Pushed::Closed
            } else {
                Pushed::Full
            };
        };
        self.fill(&place, header, payload);
        self.commit(&place, payload.len());
        // In a stream, each entry would otherwise wait for its line to come back from the reader.
        // For a lone reply that second fetch only delays the first.
        if !std::mem::take(&mut self.is_reply) {
            self.entries
                .prepare(self.layout.cell_ahead(self.at, CELLS_PREPARED));
        }
        match self.flags.peer_needs_waking(&self.entries, &self.credits) {
            true => Pushed::WakePeer,
            false => Pushed::Yes,
        }
    }

    fn is_closed(&self) -> bool {
        self.credits.load(CLOSED) != 0
    }
}

impl<Entries: Outbound, Credits: Inbound, const WAKES: bool> Writer
    for RingWriter<Entries, Credits, WAKES>
{
    fn max_payload(&self) -> usize {
        self.layout.max_payload()
    }

    /// Compiled twice, so that the way of a one-line entry holds nothing about the bulk ring.
    #[inline(always)]
    fn push(&mut self, header: Header, payload: &[u8]) -> Pushed {
        if payload.len() <= MAX_INLINE {
            self.put(header, payload)
        } else {
            self.put_long(header, payload)
        }
    }

    /// The reader is polling the cell, and taking its line back is half of the latency.
    #[inline]
    fn prepare(&mut self) {
        self.entries.prepare(self.layout.cell(self.at));
        self.is_reply = true;
    }

    fn arm(&mut self) -> Armed {
        self.flags.raise(&mut self.entries);
        Flags::<WAKES>::verdict(self.is_closed(), self.reserve(self.refused).is_some())
    }

    fn disarm(&mut self) {
        self.flags.lower(&mut self.entries);
    }

    fn close(&mut self) -> bool {
        self.flags.close(&mut self.entries, &self.credits)
    }
}
