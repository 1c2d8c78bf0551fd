//! The ring's writing end.

use mica_framework::Copier;
use mica_framework::fifo::prelude::*;

use crate::flag::Flags;
use crate::layout::{
    self, CLOSED, CREDIT, Count, HEADER, IN_CELL, Layout, MAX_INLINE, ON_PALLET, Place, Position,
};
use crate::memory::{Inbound, Outbound};
use crate::pallet::Pallets;
use crate::tray::Trays;

/// A line that is fetched much earlier is taken back by the reader's own prefetcher.
const CELLS_PREPARED: u32 = 3;

/// See the [crate's documentation](crate).
pub struct RingWriter<In, Out, const WAKES: bool> {
    layout: Layout,
    entries: Out,
    credits: In,
    pub(crate) trays: Option<Trays<In, Out>>,
    pallets: Option<Pallets>,
    pub(crate) at: Position,
    /// What the reader had consumed when last asked.
    pub(crate) credit: Count,
    /// The length of the payload that was last refused.
    refused: usize,

    flags: Flags<WAKES>,
    copier: Copier,
}

impl<In: Inbound, Out: Outbound, const WAKES: bool> RingWriter<In, Out, WAKES> {
    pub(crate) fn new(layout: Layout, entries: Out, credits: In) -> Self {
        let (at, credit, flags, copier) = Default::default();
        Self {
            layout,
            entries,
            credits,
            at,
            credit,
            refused: 0,
            trays: None,
            pallets: None,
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
        self.entries.copy(&mut self.copier, place.payload, payload);
        self.entries.write(place.cell + HEADER, &header.to_bytes());
    }

    #[inline(always)]
    fn commit(&mut self, place: &Place, signature: u32, len: usize) {
        self.entries
            .store(place.cell, layout::stamp(self.at, signature, len));
        self.at = place.next;
    }

    #[inline(never)]
    fn put_long(&mut self, header: Header, payload: &[u8]) -> Pushed {
        assert!(
            payload.len() <= self.layout.max_payload(),
            "the payload is longer than max_payload"
        );
        self.put_on_pallet(header, payload)
            .unwrap_or_else(|| self.put(header, payload))
    }

    #[inline(always)]
    fn put_on_pallet(&mut self, header: Header, payload: &[u8]) -> Option<Pushed> {
        let pallet = self.pallets.as_ref()?.choose(payload.len())?;
        let place = self.reserve(0)?;
        self.pallets.as_mut()?.put(pallet, payload);
        self.fill(&place, header, &pallet.to_ne_bytes());
        self.commit(&place, ON_PALLET, payload.len());
        Some(self.announce())
    }

    #[inline(always)]
    fn put(&mut self, header: Header, payload: &[u8]) -> Pushed {
        if let Some(trays) = &mut self.trays
            && trays.put(self.at, header, payload)
        {
            self.at.trays = self.at.trays.wrapping_add(1);
            return self.announce();
        }

        let Some(place) = self.reserve(payload.len()) else {
            self.refused = payload.len();
            return if self.is_closed() {
                Pushed::Closed
            } else {
                Pushed::Full
            };
        };
        self.fill(&place, header, payload);
        self.commit(&place, IN_CELL, payload.len());
        // In a stream, each entry would otherwise wait for its line to come back from the reader.
        self.entries
            .prepare(self.layout.cell_ahead(self.at, CELLS_PREPARED));
        self.announce()
    }

    #[inline(always)]
    fn announce(&mut self) -> Pushed {
        match self.flags.peer_needs_waking(&self.entries, &self.credits) {
            true => Pushed::WakePeer,
            false => Pushed::Yes,
        }
    }

    fn is_closed(&self) -> bool {
        self.credits.load(CLOSED) != 0
    }
}

impl<In: Inbound, Out: Outbound, const WAKES: bool> Writer for RingWriter<In, Out, WAKES> {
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

    fn pair(&mut self, pairing: Pairing) {
        self.pallets
            .insert(Pallets::new(pairing.clone()))
            .take_half();
        self.trays = Trays::from_pairing(pairing);
        self.trays.iter_mut().for_each(Trays::take_first);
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
