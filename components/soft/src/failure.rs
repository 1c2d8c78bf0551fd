//! Links that break, and peers that are lost or removed.

use mica_framework::btl::Module;
use mica_framework::mtl::prelude::*;

use crate::matching::Body;
use crate::receive::Place;
use crate::routes::Health;
use crate::state::State;
use crate::wire::{Kind, Words};

impl State {
    /// After a loss, this means that the calling module will try again.
    pub fn on_interrupted(&mut self, peer: PeerId, cause: &Error) {
        let module = self.calling;
        let mut routes = self.peer(peer).channel.routes.iter_mut();
        match routes.find(|route| route.module == module && route.health == Health::Lost) {
            Some(route) => route.health = Health::Retrying,
            None => self.send_again(peer, cause),
        }
    }

    fn send_again(&mut self, peer: PeerId, cause: &Error) {
        tracing::info!("a link to peer {} broke: {cause}", peer.0);
        if self
            .peers
            .get(peer)
            .is_some_and(|state| state.channel.keeps_frames && state.failure.is_none())
        {
            self.enlist(peer).channel.start_over();
            self.stream_again(peer);
        }
    }

    /// The module that is calling has no way to the peer for now. With none left, the peer is lost.
    pub fn on_lost(&mut self, peer: PeerId, cause: Error) {
        let (module, is_gone) = (self.calling, cause.kind() == ErrorKind::PeerLost);
        let channel = &mut self.peer(peer).channel;
        let has_others = match channel
            .routes
            .iter_mut()
            .find(|route| route.module == module)
        {
            Some(route) => {
                route.health = Health::Lost;
                route.caps.interruptible && channel.start_over()
            }
            // The peer chose this module for its own direction, and sees to that itself.
            None => !channel.routes.is_empty() || self.interruptible[module],
        };
        if has_others && !is_gone {
            return self.send_again(peer, &cause);
        }
        let is_silent = matches!(cause.kind(), ErrorKind::Unreachable | ErrorKind::TimedOut);
        let cause = Error::peer_lost(format_args!("lost {}: {cause}", self.name_of(peer)));
        // A launcher ends the job for a rank that has died, but waits for a silent host for ever.
        if is_silent && !self.host.job().is_open {
            self.silence = Some(cause.clone());
            for receive in self.posted.take_from(PeerId::ANY) {
                receive.fail(cause.clone());
            }
        }
        self.fail_peer(peer, cause);
    }

    /// Sends a frame to each peer that a receive waits for and that has never been sent one. A btl
    /// notices that a host has gone silent only if it has a link to it. A receive from any source
    /// waits for all that have been heard from.
    pub fn greet_awaited_peers(&mut self) {
        let sources = self.posted.iter().map(|receive| receive.envelope().peer);
        let mut awaited: Vec<_> = sources.collect();
        if awaited.contains(&PeerId::ANY) && !self.host.job().is_open {
            awaited.extend(self.peers.iter().map(|(peer, _)| peer));
        }
        for peer in awaited.into_iter().filter(|&peer| peer != PeerId::ANY) {
            if self
                .peers
                .get(peer)
                .is_none_or(|state| state.channel.routes.is_empty() && state.controls.is_empty())
            {
                self.queue_control(peer, Kind::Credit, 0, Words::default());
            }
        }
    }

    #[cold]
    pub fn on_malformed(&mut self, from: PeerId) {
        let cause = Error::peer_lost(format_args!(
            "{} sent a malformed fragment",
            self.name_of(from)
        ));
        self.fail_peer(from, cause);
    }

    pub fn name_of(&mut self, peer: PeerId) -> String {
        self.peer(peer)
            .name
            .clone()
            .unwrap_or_else(|| match self.host.job().is_open {
                true => format!("peer {}", peer.0),
                false => format!("rank {}", peer.0),
            })
    }

    /// Fails all that involves the peer, for good. Its whole messages can still be received.
    pub fn fail_peer(&mut self, peer: PeerId, cause: Error) {
        if self.peer(peer).failure.is_some() {
            return;
        }
        tracing::info!("{cause}");
        self.peer(peer).failure = Some(cause.clone());
        self.forgive(peer);
        self.abandon(peer, &cause);
        // An offer can no longer be fetched, and would fail a wildcard receive.
        self.discard_unexpected(peer, |body| matches!(body, Body::Offered(_)));
        let Some(state) = self.peers.get_mut(peer) else {
            return;
        };
        state.controls = Default::default();
        let fail = |send: Outgoing| send.fail(cause.clone());
        state.channel.release(usize::MAX, &mut self.store, fail);
        if let Some(receive) = state.claimed.take() {
            receive.fail(cause);
        }
        self.assemblies -= usize::from(state.assembly.is_some());
        if let Some(Place::Held(stored)) = state.assembly.take().map(|assembly| assembly.place) {
            self.store.release(stored);
        }
    }

    pub fn add_peer(&mut self, modules: &mut [Module], peer: PeerId) -> Result<()> {
        self.peer(peer).failure.clone().map_or(Ok(()), Err)?;
        self.find_routes(modules, peer)?;
        let state = self.peer(peer);
        // If the peer still has this side removed, it will say so again.
        (state.is_removed, state.has_removed_us) = (false, false);
        // Sent the first time too: a btl may make its link, and see a loss, only after a frame.
        self.queue_control(peer, Kind::Removal, 0, Words::default());
        Ok(())
    }

    pub fn on_removal(&mut self, from: PeerId, is_removed: bool) {
        self.enlist(from).has_removed_us = is_removed;
        if !is_removed && self.peer(from).is_removed {
            self.queue_control(from, Kind::Removal, 1, Words::default());
        }
        if let Some(cause) = self.peer(from).refusal(from) {
            self.abandon(from, &cause);
        }
    }

    /// The channel stays as it is, so that both sides still agree if the peer is added again.
    pub fn remove_peer(&mut self, peer: PeerId) {
        self.peer(peer).is_removed = true;
        self.queue_control(peer, Kind::Removal, 1, Words::default());
        if let Some(cause) = self.peer(peer).refusal(peer) {
            self.abandon(peer, &cause);
        }
        self.discard_unexpected(peer, |_| true);
    }

    fn discard_unexpected(&mut self, peer: PeerId, is_meant: fn(&Body) -> bool) {
        for slot in self.unexpected.in_order() {
            let message = self.unexpected.get(slot);
            if message.envelope.peer == peer && is_meant(&message.body) {
                let message = self.unexpected.take(slot);
                self.refuse(message);
            }
        }
    }

    fn abandon(&mut self, peer: PeerId, cause: &Error) {
        self.has_failures = true;
        self.posted
            .take_from(peer)
            .into_iter()
            .for_each(|receive| receive.fail(cause.clone()));
        self.abandon_rendezvous(peer, cause);
        let state = self.enlist(peer);
        state.streams = Default::default();
        // The peer is owed the rest of a message that has begun, unless it is gone.
        let begun = usize::from(state.pieces_sent.is_some() && state.failure.is_none());
        state
            .sends
            .drain(begun..)
            .for_each(|send| send.fail(cause.clone()));
        if let Some(assembly) = &mut state.assembly
            && matches!(assembly.place, Place::Posted(_))
            && let Place::Posted(receive) = std::mem::replace(&mut assembly.place, Place::Nowhere)
        {
            receive.fail(cause.clone());
        }
    }
}
