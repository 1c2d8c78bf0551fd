//! The ring's reading end.

use mica_framework::fifo::prelude::*;

use crate::flag::Flags;
use crate::layout::{self, CLOSED, CREDIT, Count, IN_CELL, Layout, ON_PALLET, Position};
use crate::memory::{Inbound, Outbound};
use crate::pallet::Pallets;
use crate::tray::{self, Served, Trays};

/// See the [crate's documentation](crate).
pub struct RingReader<In, Out, const WAKES: bool> {
    layout: Layout,
    entries: In,
    credits: Out,
    pub(crate) trays: Option<Trays<In, Out>>,
    pallets: Option<Pallets>,
    pub(crate) at: Position,
    /// What the writer has been told is consumed.
    pub(crate) credited: Count,
    flags: Flags<WAKES>,
    /// The last `drain` found nothing.
    was_idle: bool,
}

impl<In: Inbound, Out: Outbound, const WAKES: bool> RingReader<In, Out, WAKES> {
    pub(crate) fn new(layout: Layout, entries: In, credits: Out) -> Self {
        let (at, credited, flags) = Default::default();
        Self {
            layout,
            entries,
            credits,
            trays: None,
            pallets: None,
            at,
            credited,
            flags,
            was_idle: false,
        }
    }

    /// The length of the next entry's payload, once its cell has a stamp with this signature.
    #[inline(always)]
    fn peek_cell(&self, signature: u32) -> Option<usize> {
        layout::stamped_len(
            self.entries.load(self.layout.cell(self.at)),
            self.at,
            signature,
        )
    }

    #[inline(always)]
    fn poll_trays(&mut self) -> Option<Served> {
        self.trays.as_mut()?.poll(self.at)
    }

    #[inline(always)]
    fn deliver_tray(&mut self, served: Served, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        let Some(trays) = self
            .trays
            .as_mut()
            .filter(|_| served.len <= tray::MAX_PAYLOAD)
        else {
            return corrupt_after(0);
        };
        self.at.trays = self.at.trays.wrapping_add(1);
        self.was_idle = false;
        trays.take(served, |header, payload| {
            inbox.deliver(from, header, payload)
        });
        Drained {
            entries: 1,
            ..Drained::default()
        }
    }

    /// Delivers the next cell's entry, which has `len` bytes, and those that follow it closely.
    #[inline(never)]
    fn deliver_cells(&mut self, mut len: usize, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        // The caller may have been waiting for just this entry, and a look at the next cell would
        // be a cache miss.
        let is_awaited = std::mem::take(&mut self.was_idle);
        let mut entries = 0;
        while len <= self.layout.max_payload() {
            let place = self.layout.place(self.at, len);
            self.at = place.next;
            let header = self.entries.header(place.cell);
            inbox.deliver(from, header, &self.entries.bytes(place.payload, len));
            entries += 1;
            // Stopping for credit also keeps one busy writer from starving the others.
            let owes_credit = self.owes_credit();
            match (!is_awaited && !owes_credit)
                .then(|| self.peek_cell(IN_CELL))
                .flatten()
            {
                Some(next) => len = next,
                None => {
                    return Drained {
                        entries,
                        wake_peer: owes_credit && self.return_credit(),
                        corrupt: false,
                    };
                }
            }
        }
        corrupt_after(entries)
    }

    #[inline(never)]
    fn deliver_pallet(&mut self, len: usize, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        let place = self.layout.place(self.at, 0);
        let pallet = self.entries.load(place.payload);
        let Some(pallets) = self.pallets.as_mut().filter(|it| it.admits(pallet, len)) else {
            return corrupt_after(0);
        };
        self.at = place.next;
        self.was_idle = false;
        inbox.deliver(
            from,
            self.entries.header(place.cell),
            &pallets.take(pallet, len),
        );
        Drained {
            entries: 1,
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

#[cold]
fn corrupt_after(entries: u32) -> Drained {
    Drained {
        entries,
        wake_peer: false,
        corrupt: true,
    }
}

impl<In: Inbound, Out: Outbound, const WAKES: bool> Reader for RingReader<In, Out, WAKES> {
    #[inline(always)]
    fn drain(&mut self, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        if let Some(served) = self.poll_trays() {
            self.deliver_tray(served, from, inbox)
        } else if let Some(len) = self.peek_cell(IN_CELL) {
            self.deliver_cells(len, from, inbox)
        } else if let Some(len) = self.peek_cell(ON_PALLET) {
            self.deliver_pallet(len, from, inbox)
        } else {
            self.was_idle = true;
            Drained::default()
        }
    }

    fn pair(&mut self, pairing: Pairing) {
        self.pallets = Some(Pallets::new(pairing.clone()));
        self.trays = Trays::from_pairing(pairing);
    }

    fn arm(&mut self) -> Armed {
        self.flags.raise(&mut self.credits);
        let is_closed = self.entries.load(CLOSED) != 0;
        Flags::<WAKES>::verdict(
            is_closed,
            self.peek_cell(IN_CELL).is_some()
                || self.peek_cell(ON_PALLET).is_some()
                || self.trays.as_ref().is_some_and(|trays| trays.have(self.at)),
        )
    }

    fn disarm(&mut self) {
        self.flags.lower(&mut self.credits);
    }

    fn close(&mut self) -> bool {
        self.flags.close(&mut self.credits, &self.entries)
    }
}
