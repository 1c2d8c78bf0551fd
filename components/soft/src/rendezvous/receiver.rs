//! The receiver's side of a rendezvous.

use std::ops::Range;

use mica_framework::btl::{Access, Module};
use mica_framework::mtl::prelude::*;

use super::{ReceiveId, Receiving, id, word};
use crate::direct::{Purpose, Registered};
use crate::method::Method;
use crate::state::State;
use crate::wire::{Accept, Data, Kind, Offer, Remote, Words};

impl State {
    pub fn on_match(&mut self, envelope: Envelope, offer: Offer, receive: Incoming) {
        let receiving = Receiving {
            receive,
            envelope,
            offer,
            registered: None,
            will_confirm: true,
            attempt: 0,
            arrived: 0,
            trial: None,
        };
        let id = self.rendezvous.receives.insert(receiving);
        self.rendezvous.matches.push_back(id);
    }

    /// Answers the offers that have matched, and returns how many.
    pub fn accept_matches(&mut self, modules: &mut [Module]) -> usize {
        let count = self.rendezvous.matches.len();
        while let Some(id) = self.rendezvous.matches.pop_front() {
            let Some(from) = self.rendezvous.receives.get(id).map(|it| it.envelope.peer) else {
                continue;
            };
            match self.connect(modules, from) {
                Err(cause) if cause.kind() != ErrorKind::PeerUnknown => {
                    self.fail_receive(id, cause);
                }
                _ => self.accept(modules, from, id),
            }
        }
        count
    }

    fn accept(&mut self, modules: &mut [Module], from: PeerId, id: ReceiveId) {
        let (Some(peer), Some(receiving)) = (
            self.peers.get_mut(from),
            self.rendezvous.receives.get_mut(id),
        ) else {
            return;
        };
        let (len, offer) = (receiving.wanted(), receiving.offer);
        if len == 0 {
            return self.on_arrived(id, 0);
        }
        let may_be_direct =
            offer.memory.is_some() && peer.direct_from.is_some_and(|least| len >= least);
        // SAFETY: the registration is released when the receive is, and all bytes have landed by then.
        let span = unsafe { receiving.receive.span() }.filter(|_| may_be_direct);
        let mut method = Method::Fragments;
        if let Some(span) = span {
            let route = peer.channel.lane();
            (method, receiving.trial) = self.chooser.choose(len, route.caps.direct_uses_cpu);
            if method != Method::Fragments {
                receiving.registered =
                    Registered::new(modules, route.module, span.part(0, len), Access::ReadWrite);
            }
        }
        let Some(local) = receiving.registered else {
            // Before the peer is added its routes are not known, and they may be ones that break.
            receiving.will_confirm = peer.channel.keeps_frames || peer.channel.routes.is_empty();
            return self.ask_for(id, 0..len, Remote::default());
        };
        // On a page boundary, so that the two sides do not write to the same cache lines.
        let own = if method == Method::Split {
            (len / 2).next_multiple_of(4096).min(len)
        } else {
            len
        };
        self.transfers
            .queue(from, local, offer.memory, 0..own, Purpose::Get(id, 0..own));
        if own < len {
            self.ask_for(id, own..len, local.remote());
        }
    }

    pub fn ask_for(&mut self, id: ReceiveId, range: Range<usize>, memory: Remote) {
        if let Some(&Receiving {
            envelope,
            offer,
            will_confirm,
            ..
        }) = self.rendezvous.receives.get(id)
        {
            let accept = Accept {
                receive: word(id),
                range,
                memory,
                will_confirm,
            };
            self.queue_control(envelope.peer, Kind::Accept, offer.send, accept.emit());
        }
    }

    /// A fragment has come: with its `payload`, or straight into its landing.
    pub fn on_data(&mut self, from: PeerId, data: Data, len: usize, payload: Option<&[u8]>) {
        if let Some(receiving) = self.rendezvous.receives.get_mut(id(data.receive))
            && receiving.admits(from, data, len)
        {
            receiving
                .receive
                .write(data.offset, payload.unwrap_or_default());
            self.on_arrived(id(data.receive), len);
        }
    }

    /// No bytes at all means that the sender has given the message up.
    pub fn on_placed(&mut self, from: PeerId, receive: u64, len: usize) {
        let id = id(receive);
        match self.rendezvous.receives.get(id) {
            Some(receiving) if receiving.envelope.peer == from && len > 0 => {
                self.on_arrived(id, len)
            }
            Some(receiving) if receiving.envelope.peer == from => {
                let cause = Error::peer_lost("the sender has removed this peer");
                self.fail_receive(id, cause);
            }
            _ => {}
        }
    }

    pub fn on_arrived(&mut self, id: ReceiveId, len: usize) {
        let Some(receiving) = self.rendezvous.receives.get_mut(id) else {
            return;
        };
        receiving.arrived = receiving.arrived.saturating_add(len);
        if receiving.arrived >= receiving.wanted()
            && let Some(Receiving {
                receive,
                envelope,
                offer,
                will_confirm,
                ..
            }) = self.end_receive(id)
        {
            if will_confirm {
                self.queue_control(envelope.peer, Kind::Done, offer.send, Words::default());
            }
            receive.complete(envelope.peer, envelope.tag, offer.len);
        }
    }

    pub(super) fn fail_receive(&mut self, id: ReceiveId, cause: Error) {
        if let Some(receiving) = self.end_receive(id) {
            receiving.receive.fail(cause);
        }
    }

    fn end_receive(&mut self, id: ReceiveId) -> Option<Receiving> {
        let mut receiving = self.rendezvous.receives.remove(id)?;
        self.transfers.release(receiving.registered);
        if let Some(trial) = receiving.trial.take() {
            self.chooser.finish(trial, receiving.arrived);
        }
        Some(receiving)
    }
}
