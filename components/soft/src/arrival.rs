//! What the btls deliver: frames are put in order, checked, and passed on by kind.

use mica_framework::btl::Receiver;
use mica_framework::btl::prelude::*;

use crate::params::LARGEST_SHARE;
use crate::state::{PeerState, State};
use crate::store;
use crate::wire::{self, Accept, Data, Kind, Offer, Stamp};

impl Receiver for State {
    #[inline(always)]
    fn deliver(&mut self, from: PeerId, header: Header, payload: &[u8]) {
        // The common case, kept short: a small message that comes in its turn, over a link that
        // cannot break, for the oldest receive.
        let envelope = wire::envelope(from, header.1);
        if wire::is_plain_eager(header)
            && !self.has_failures
            && self.tracked.is_empty()
            && let Some(peer) = self.peers.get_mut(from)
            && peer.channel.is_plainly_next(Stamp::parse(header).number)
            && let Some(mut receive) = self.posted.take_oldest_if_it_fits(envelope)
        {
            peer.channel.step();
            peer.freed += store::cost(payload.len());
            receive.write(0, payload);
            receive.complete(from, envelope.tag, payload.len());
            if peer.freed >= self.budget.share / 4 {
                self.return_credit(from);
            }
        } else {
            self.on_other_frame(from, header, payload);
        }
    }

    fn landing(&mut self, from: PeerId, header: Header, len: usize) -> Option<&mut UninitSlice> {
        match wire::kind(header)? {
            Kind::Data => self.rendezvous.landing(from, Data::parse(header), len),
            Kind::Lent => {
                let buffer = self.claim(from, header)?.bytes_mut()?;
                (len <= buffer.len()).then(|| &mut buffer[..len])
            }
            _ => None,
        }
    }

    fn landed(&mut self, from: PeerId, header: Header, len: usize) {
        if wire::kind(header) == Some(Kind::Data) {
            return self.on_data(from, Data::parse(header), len, None);
        }
        let peer = self.peers.get_or_insert_with(from, PeerState::default);
        if peer.channel.admit(Stamp::parse(header), &mut self.store) {
            self.on_lent(wire::envelope(from, header.1), len, None);
            self.after_numbered(from);
        }
    }

    fn transferred(&mut self, token: u64, outcome: Result<()>) {
        self.on_transferred(token, outcome);
    }

    fn interrupted(&mut self, peer: PeerId, cause: Error) {
        self.on_interrupted(peer, &cause);
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        self.on_lost(peer, cause);
    }
}

impl State {
    #[inline(never)]
    fn on_other_frame(&mut self, from: PeerId, header: Header, payload: &[u8]) {
        match wire::kind(header) {
            Some(Kind::Eager)
                if let Some(peer) = self.peers.get_mut(from)
                    && !peer.channel.has_early()
                    && !peer.channel.owes_confirmation()
                    && peer.channel.admit(Stamp::parse(header), &mut self.store) =>
            {
                self.on_eager(wire::envelope(from, header.1), payload)
            }
            Some(Kind::Data) => {
                self.on_data(from, Data::parse(header), payload.len(), Some(payload))
            }
            Some(Kind::Confirm) => {
                let peer = self.peers.get_or_insert_with(from, PeerState::default);
                peer.channel
                    .note_confirmation(Stamp::parse(header).confirmed, &mut self.store);
            }
            _ => {
                self.on_numbered(from, header, payload);
                self.after_numbered(from);
            }
        }
    }

    /// Handles the frames whose turn has now come.
    fn after_numbered(&mut self, from: PeerId) {
        while self.peer(from).channel.has_early()
            && let Some((header, payload)) = self.peer(from).channel.take_next_early()
        {
            self.on_numbered(from, header, &payload);
        }
        if self.peer(from).channel.owes_confirmation() {
            self.enlist(from);
        }
    }

    fn on_numbered(&mut self, from: PeerId, header: Header, payload: &[u8]) {
        let peer = self.peers.get_or_insert_with(from, PeerState::default);
        if peer.failure.is_some() {
            return;
        }
        if !peer.channel.admit(Stamp::parse(header), &mut self.store) {
            peer.channel.set_aside(header, payload);
        } else if self.dispatch(from, header, payload).is_none() {
            self.on_malformed(from);
        }
    }

    /// `None` if the frame is malformed.
    fn dispatch(&mut self, from: PeerId, header: Header, payload: &[u8]) -> Option<()> {
        let (word, envelope) = (header.1, wire::envelope(from, header.1));
        let only_word = || wire::words(payload).map(|[word]| word);
        match wire::kind(header)? {
            Kind::Eager => self.on_eager(envelope, payload),
            Kind::Lent => self.on_lent(envelope, payload.len(), Some(payload)),
            Kind::Begin => self.on_begin(
                envelope,
                only_word().filter(|&len| len <= LARGEST_SHARE as u64)? as usize,
            )?,
            Kind::Piece => self.on_piece(from, payload)?,
            Kind::Offer => self.on_offer(envelope, Offer::parse(payload)?),
            Kind::Accept => self.on_accept(from, word, Accept::parse(payload)?)?,
            Kind::Placed => self.on_placed(from, word, only_word()? as usize),
            Kind::Done => self.on_done(from, word),
            Kind::Withdraw => self.on_withdraw(envelope, only_word()?),
            Kind::Withdrawn => self.on_withdrawn(from, word),
            Kind::Removal => self.on_removal(from, word != 0),
            Kind::Credit => self.peer(from).credit.add(word as usize),
            Kind::Borrow => self.on_borrow(from, word as usize),
            Kind::Loan => self.on_loan(from, word as usize),
            Kind::Query => self.peer(from).channel.confirm_soon(),
            Kind::Confirm | Kind::Data => return None,
        }
        Some(())
    }
}
