//! The ring's writing end.

use mica_framework::fifo::prelude::*;

use crate::flag::Flags;
use crate::layout::{self, CLOSED, CREDIT, Count, HEADER, Layout, Place, Position};
use crate::memory::{Inbound, Outbound};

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
    flags: Flags<WAKES>,
}

impl<Entries: Outbound, Credits: Inbound, const WAKES: bool> RingWriter<Entries, Credits, WAKES> {
    pub(crate) fn new(layout: Layout, entries: Entries, credits: Credits) -> Self {
        let (at, credit, flags) = Default::default();
        Self {
            layout,
            entries,
            credits,
            at,
            credit,
            refused: 0,
            flags,
        }
    }

    #[inline]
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
    #[inline]
    fn fill(&mut self, place: &Place, header: Header, payload: &[u8]) {
        self.entries.write(place.payload, payload);
        self.entries.write(place.cell + HEADER, &header.to_bytes());
    }

    #[inline]
    fn commit(&mut self, place: &Place, len: usize) {
        self.entries.store(place.cell, layout::stamp(self.at, len));
        self.at = place.next;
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

    #[inline]
    fn push(&mut self, header: Header, payload: &[u8]) -> Pushed {
        assert!(
            payload.len() <= self.layout.max_payload(),
            "the payload is longer than max_payload"
        );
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
        match self.flags.peer_needs_waking(&self.entries, &self.credits) {
            true => Pushed::WakePeer,
            false => Pushed::Yes,
        }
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
