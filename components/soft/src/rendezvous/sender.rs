//! The sender's side of a rendezvous.

use std::ops::Range;

use mica_framework::btl::{Access, Module};
use mica_framework::mtl::prelude::*;

use super::{Rendezvous, SendId, Sending, Stream, id, word};
use crate::channel::Wire;
use crate::direct::{Purpose, Registered};
use crate::routes::{self, Protocol};
use crate::state::State;
use crate::wire::{self, Accept, Data, Kind, Offer, Remote, Words};

/// A smaller stripe would cost more than it gains.
const SMALLEST_STRIPE: usize = 16 << 10;
/// Packing goes through a buffer that should stay in the cache.
const LARGEST_PACKED: usize = 64 << 10;

impl State {
    /// Offers the peer's oldest queued send. The offer queues in turn if there is no room.
    pub fn offer_first(&mut self, modules: &mut [Module], to: PeerId) -> bool {
        let Some(peer) = self.peers.get_mut(to) else {
            return false;
        };
        let Some(send) = peer.sends.pop_front() else {
            return false;
        };
        let (len, envelope) = (send.size(), wire::envelope_word(&send.envelope()));
        // SAFETY: the registration is released when the send is, and a peer is done with it by then.
        let span =
            unsafe { send.span() }.filter(|_| peer.direct_from.is_some_and(|least| len >= least));
        let registered = span.and_then(|span| {
            Registered::new(modules, peer.channel.lane().module, span, Access::Read)
        });
        let memory = registered.map_or(Remote::default(), Registered::remote);
        let id = self.rendezvous.sends.insert(Sending {
            send,
            registered,
            accepted: None,
            attempt: 0,
            has_begun: false,
            streamed: 0,
        });
        let offer = Offer {
            len,
            send: word(id),
            memory,
        }
        .emit();
        let is_sent = peer.channel.send(
            Wire {
                to,
                modules,
                store: &mut self.store,
            },
            Kind::Offer,
            envelope,
            offer.bytes(),
        );
        if !is_sent {
            self.queue_control(to, Kind::Offer, envelope, offer);
        }
        is_sent
    }

    /// `None` if the range is not part of the message.
    pub fn on_accept(&mut self, from: PeerId, send: u64, accept: Accept) -> Option<()> {
        let Some(sending) = self.rendezvous.sending(from, send) else {
            // The peer was removed meanwhile, and waits for bytes that will not come.
            self.queue_control(from, Kind::Placed, accept.receive, Words::new([0]));
            return Some(());
        };
        if accept.range.is_empty() || accept.range.end > sending.send.size() {
            return None;
        }
        sending.accepted = Some(accept.clone());
        let Accept {
            receive,
            range,
            memory,
            ..
        } = accept;
        match sending.registered.filter(|_| memory.is_some()) {
            Some(local) => self.transfers.queue(
                from,
                local,
                memory,
                range.clone(),
                Purpose::Put(id(send), receive, range),
            ),
            None => self.stream(from, id(send), receive, range),
        }
        Some(())
    }

    pub fn stream(&mut self, to: PeerId, send: SendId, receive: u64, rest: Range<usize>) {
        self.enlist(to).streams.push_back(Stream {
            send,
            receive,
            rest,
        });
    }

    /// Sends one fragment of the peer's oldest stream, and says whether there may be more to do.
    pub fn stream_fragment(&mut self, modules: &mut [Module], to: PeerId) -> bool {
        let Some(peer) = self.peers.get_mut(to) else {
            return false;
        };
        let Some(stream) = peer.streams.front_mut() else {
            return false;
        };
        let Rendezvous {
            sends,
            packed,
            packed_piece,
            ..
        } = &mut self.rendezvous;
        let Some(sending) = sends.get_mut(stream.send) else {
            return peer.streams.pop_front().is_some();
        };
        let (whole, routes) = (sending.send.size(), &mut peer.channel.routes);
        let stripe = whole.div_ceil(routes.len()).max(SMALLEST_STRIPE);
        let len = stripe.min(peer.channel.max_payload).min(stream.rest.len());
        let offset = stream.rest.start;
        let payload = match sending.send.bytes() {
            Some(bytes) => &bytes[offset..][..len],
            None => {
                let piece = Some((stream.send, offset..offset + len.min(LARGEST_PACKED)));
                if *packed_piece != piece {
                    packed.resize(len.min(LARGEST_PACKED), 0);
                    sending.send.read(offset, packed);
                    *packed_piece = piece;
                }
                packed
            }
        };
        let header = Data {
            receive: stream.receive,
            attempt: sending.attempt,
            offset,
        }
        .emit();
        let len = payload.len();
        // A send that ends with the receiver's `Done` holds its buffer until the bytes are there.
        let lends = self.lend_from.is_some()
            && sending.send.bytes().is_some()
            && sending.accepted.as_ref().is_some_and(|it| it.will_confirm);
        let Some(route) = routes::stripe(routes, len, |module| match lends {
            true => modules[module].lend(to, header, payload),
            false => modules[module].send(to, header, payload),
        }) else {
            return false;
        };
        if sending.attempt == 0 {
            route.count(Protocol::Rendezvous, u64::from(offset == 0), len);
            sending.streamed += len;
        }
        sending.has_begun = true;
        stream.rest.start += len;
        if let Some(Stream { send, .. }) =
            peer.streams.pop_front_if(|stream| stream.rest.is_empty())
            && sending
                .accepted
                .as_ref()
                .is_some_and(|accept| !accept.will_confirm)
        {
            self.end_send(send, Outgoing::complete);
        }
        true
    }

    pub fn on_done(&mut self, from: PeerId, send: u64) {
        let Some(sending) = self.rendezvous.sending(from, send) else {
            return;
        };
        let (is_direct, streamed) = (sending.registered.is_some(), sending.streamed);
        let rest = sending.send.size().saturating_sub(streamed);
        if is_direct && rest > 0 {
            self.peer(from)
                .channel
                .lane()
                .count(Protocol::Direct, u64::from(streamed == 0), rest);
        } else if streamed == 0 {
            self.peer(from)
                .channel
                .lane()
                .count(Protocol::Rendezvous, 1, 0);
        }
        self.end_send(id(send), Outgoing::complete);
    }

    pub fn withdraw(&mut self, operation: OperationId, envelope: &Envelope) {
        let offered = self
            .rendezvous
            .sends
            .iter()
            .find(|(_, sending)| sending.send.id() == operation);
        if let Some((id, Sending { accepted: None, .. })) = offered {
            self.queue_control(
                envelope.peer,
                Kind::Withdraw,
                wire::envelope_word(envelope),
                Words::new([word(id)]),
            );
        }
    }

    pub fn on_withdrawn(&mut self, from: PeerId, send: u64) {
        if self.rendezvous.sending(from, send).is_some() {
            self.end_send(id(send), Outgoing::cancelled);
        }
    }

    /// Fragments to the peer may be missing, so every accepted message goes again.
    pub fn stream_again(&mut self, to: PeerId) {
        let Some(peer) = self.peers.get_mut(to) else {
            return;
        };
        peer.streams.clear();
        for (send, sending) in self
            .rendezvous
            .sends
            .iter_mut()
            .filter(|(_, it)| it.send.envelope().peer == to)
        {
            if let Some(Accept { receive, range, .. }) = sending.accepted.clone() {
                // An attempt that sent nothing needs no number, so many failures cannot wrap them.
                sending.attempt = sending
                    .attempt
                    .wrapping_add(std::mem::take(&mut sending.has_begun).into());
                peer.streams.push_back(Stream {
                    send,
                    receive,
                    rest: range,
                });
            }
        }
    }

    pub(super) fn end_send(&mut self, id: SendId, finish: impl FnOnce(Outgoing)) {
        if let Some(Sending {
            send, registered, ..
        }) = self.rendezvous.sends.remove(id)
        {
            self.transfers.release(registered);
            finish(send);
        }
    }
}
