//! Matching messages with receives.

use mica_framework::btl::Header;
use mica_framework::mtl::prelude::*;

use crate::matching::{Body, Message};
use crate::state::State;
use crate::store::Stored;
use crate::wire::{self, Kind, Offer, Words};

/// An eager message whose pieces are arriving. Nothing from its sender can overtake it, so one
/// that has no receive yet is matched only when it is whole.
pub struct Assembly {
    envelope: Envelope,
    len: usize,
    arrived: usize,
    pub place: Place,
}

pub enum Place {
    Posted(Incoming),
    Held(Stored),
    /// Its receive has failed.
    Nowhere,
}

impl State {
    #[inline(always)]
    pub fn receive(&mut self, receive: Incoming) {
        match self.unexpected.is_empty() && !self.has_failures {
            true => self.posted.push(receive),
            false => self.receive_after_search(receive),
        }
    }

    #[inline(never)]
    fn receive_after_search(&mut self, receive: Incoming) {
        let pattern = receive.envelope();
        if let Some(slot) = self.unexpected.find(&pattern) {
            self.receive_from_slot(slot, receive);
        } else if let Some(cause) = self.hopeless(&pattern) {
            receive.fail(cause);
        } else {
            self.posted.push(receive);
        }
    }

    pub fn probe(&mut self, pattern: &Envelope, claim: bool) -> Result<Option<Found>> {
        let Some(slot) = self.unexpected.find(pattern) else {
            return self.hopeless(pattern).map_or(Ok(None), Err);
        };
        if claim {
            self.unexpected.claim(slot);
        }
        Ok(Some(self.unexpected.describe(slot)))
    }

    /// Why no further message can fit the pattern.
    #[inline]
    fn hopeless(&self, pattern: &Envelope) -> Option<Error> {
        self.has_failures.then(|| match pattern.peer {
            PeerId::ANY => self.silence.clone(),
            peer => self.peers.get(peer)?.refusal(peer),
        })?
    }

    pub fn receive_from_slot(&mut self, slot: usize, receive: Incoming) {
        self.note_match(&receive, self.unexpected.get(slot).envelope, Some(slot));
        let Message { envelope, body } = self.unexpected.take(slot);
        match body {
            Body::Whole(stored) => self.receive_stored(envelope, stored, receive),
            Body::Offered(offer) => self.on_match(envelope, offer, receive),
        }
    }

    fn receive_stored(&mut self, envelope: Envelope, stored: Stored, mut receive: Incoming) {
        receive.write(0, self.store.bytes(&stored));
        receive.complete(envelope.peer, envelope.tag, stored.len());
        self.free(envelope.peer, stored.len());
        self.store.release(stored);
    }

    #[inline(always)]
    pub fn on_eager(&mut self, envelope: Envelope, message: &[u8]) {
        match self.take_posted(&envelope) {
            Some(mut receive) => {
                receive.write(0, message);
                receive.complete(envelope.peer, envelope.tag, message.len());
                self.free(envelope.peer, message.len());
            }
            None => self.hold_copy(envelope.context, envelope.peer, envelope.tag, message),
        }
    }

    /// Matches a `Lent` frame that has begun to arrive, if its turn has come. The receive stays
    /// claimed if the link breaks, as the frame then comes again.
    pub fn claim(&mut self, from: PeerId, header: Header) -> Option<&mut Incoming> {
        let peer = self.peers.get_mut(from)?;
        if peer.failure.is_some() || !peer.channel.is_next(header) {
            return None;
        }
        if peer.claimed.is_none() {
            self.peer(from).claimed = self.take_posted(&wire::envelope(from, header.1));
        }
        self.peer(from).claimed.as_mut()
    }

    /// The message is arriving now, or else has waited in `slot`.
    #[inline(always)]
    fn note_match(&mut self, receive: &Incoming, envelope: Envelope, slot: Option<usize>) {
        if !self.tracked.is_empty()
            && let Some(arrival) = self.tracked.get_mut(&receive.id())
        {
            let order = slot.and_then(|slot| self.unexpected.order_of(slot));
            let order = order.unwrap_or_else(|| self.unexpected.next_order());
            *arrival = Some(Arrival { envelope, order });
        }
    }

    /// A `Lent` frame has come: with its `message`, or straight into the claimed receive.
    pub fn on_lent(&mut self, envelope: Envelope, len: usize, message: Option<&[u8]>) {
        let peer = self.peer(envelope.peer);
        peer.channel.confirm_soon();
        match peer.claimed.take() {
            Some(mut receive) => {
                receive.write(0, message.unwrap_or_default());
                receive.complete(envelope.peer, envelope.tag, len);
                self.free(envelope.peer, len);
            }
            None => self.on_eager(envelope, message.unwrap_or_default()),
        }
    }

    /// `None` if another message's pieces are still due.
    pub fn on_begin(&mut self, envelope: Envelope, len: usize) -> Option<()> {
        self.peer(envelope.peer).assembly.is_none().then(|| {
            let posted = self.take_posted(&envelope).map(Place::Posted);
            let place = posted.unwrap_or_else(|| Place::Held(self.store.reserve(len)));
            self.assemblies += 1;
            self.peer(envelope.peer).assembly = Some(Assembly {
                envelope,
                len,
                arrived: 0,
                place,
            });
        })
    }

    /// `None` if no such piece is due.
    pub fn on_piece(&mut self, from: PeerId, piece: &[u8]) -> Option<()> {
        let peer = self.peers.get_mut(from)?;
        let assembly = peer
            .assembly
            .as_mut()
            .filter(|assembly| piece.len() <= assembly.len - assembly.arrived)?;
        match &mut assembly.place {
            Place::Posted(receive) => receive.write(assembly.arrived, piece),
            Place::Held(stored) => self.store.bytes_mut(stored)[assembly.arrived..][..piece.len()]
                .copy_from_slice(piece),
            Place::Nowhere => {}
        }
        assembly.arrived += piece.len();
        if let Some(Assembly {
            envelope,
            len,
            place,
            ..
        }) = peer.assembly.take_if(|it| it.arrived == it.len)
        {
            self.assemblies -= 1;
            match place {
                Place::Posted(receive) => {
                    receive.complete(from, envelope.tag, len);
                    self.free(from, len);
                }
                Place::Held(stored) => match self.take_posted(&envelope) {
                    Some(receive) => self.receive_stored(envelope, stored, receive),
                    None => self.hold(Message {
                        envelope,
                        body: Body::Whole(stored),
                    }),
                },
                Place::Nowhere => self.free(from, len),
            }
        }
        Some(())
    }

    pub fn on_offer(&mut self, envelope: Envelope, offer: Offer) {
        match self.take_posted(&envelope) {
            Some(receive) => self.on_match(envelope, offer, receive),
            None => self.hold(Message {
                envelope,
                body: Body::Offered(offer),
            }),
        }
    }

    pub fn on_withdraw(&mut self, envelope: Envelope, send: u64) {
        if let Some(slot) = self.unexpected.find_offer(&envelope, send) {
            self.unexpected.take(slot);
            self.queue_control(envelope.peer, Kind::Withdrawn, send, Words::default());
        }
    }

    #[inline]
    fn is_removed(&self, peer: PeerId) -> bool {
        self.has_failures && self.peers.get(peer).is_some_and(|peer| peer.is_removed)
    }

    #[inline(always)]
    fn take_posted(&mut self, envelope: &Envelope) -> Option<Incoming> {
        if self.is_removed(envelope.peer) {
            return None;
        }
        let receive = self.posted.take_match(*envelope)?;
        self.note_match(&receive, *envelope, None);
        Some(receive)
    }

    #[inline(never)]
    fn hold_copy(&mut self, context: u32, peer: PeerId, tag: i32, message: &[u8]) {
        let body = Body::Whole(self.store.keep(message));
        self.hold(Message {
            envelope: Envelope { context, peer, tag },
            body,
        });
    }

    #[inline]
    fn hold(&mut self, message: Message) {
        match self.is_removed(message.envelope.peer) {
            true => self.refuse(message),
            false => self.unexpected.push(message),
        }
    }

    /// Drops a message that will never be received.
    pub fn refuse(&mut self, Message { envelope, body }: Message) {
        if let Body::Whole(stored) = body {
            self.free(envelope.peer, stored.len());
            self.store.release(stored);
        }
    }
}
