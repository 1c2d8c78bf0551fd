//! Reaches peers, and notices those that have ended.
//!
//! A reliable endpoint says nothing of a peer unless something is sent to it, and some providers
//! not even then. So a peer on this host is watched through a lifeline. One on another host is
//! pinged while an operation waits for it, and is lost when a send fails or is refused for too long.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mica_framework::mtl::prelude::*;
use mica_plugin_support::Remains;

use crate::endpoint::{Completion, Token};
use crate::module::{Ofi, Request};
use crate::wire::Address;

pub const TICK: Duration = Duration::from_millis(500);
/// How long the provider may keep a caller's buffer for a peer that is lost but may be alive.
const HOLD_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Remote {
    /// The provider's handle.
    pub address: u64,
    is_local: bool,
    /// Sends and signals that the provider has had no room for, oldest first.
    pub backlog: VecDeque<Token>,
    /// Synchronous sends that it has not acknowledged, oldest first.
    pub unacknowledged: VecDeque<Token>,
    /// Something has been sent since the last ping, and may still lie in the provider's buffers.
    pub is_unconfirmed: bool,
    is_pinged: bool,
    pub refused_ticks: u32,
    pub loss: Option<Error>,
    /// Its process is known to be gone, so no more bytes move to or from it.
    has_ended: bool,
    /// Since when the provider has kept an operation with it in spite of its loss.
    held_since: Option<Instant>,
}

impl Ofi {
    /// Makes the peer known on first use. The error is why it is lost.
    #[inline]
    pub fn reach(&mut self, peer: PeerId) -> Result<()> {
        match self.peers.get(peer) {
            Some(remote) => remote.loss.clone().map_or(Ok(()), Err),
            None => self.introduce(peer),
        }
    }

    #[cold]
    fn introduce(&mut self, id: PeerId) -> Result<()> {
        let peer = self.host.peer(id)?;
        let inserted = self.insert(&peer);
        let inserted =
            inserted.map_err(|cause| cause.within(format_args!("mtl ofi cannot reach {peer}")));
        let (address, loss) = (*inserted.as_ref().unwrap_or(&0), inserted.clone().err());
        self.peers.insert(
            id,
            Remote {
                address,
                is_local: peer.is_local,
                loss,
                ..Remote::default()
            },
        );
        inserted.map(drop)
    }

    /// Starts to watch the peer, and returns the provider's handle for it.
    fn insert(&mut self, peer: &Peer) -> Result<u64> {
        let address = Address::parse(peer.address());
        let address = address.ok_or_else(|| Error::unreachable("its address is not ofi's"))?;
        if address.provider != self.provider.name {
            return Err(Error::unreachable(format_args!(
                "it uses provider {}, and this rank {}; set mtl_ofi_provider_include",
                address.provider, self.provider.name
            )));
        }
        self.lifelines.watch(peer, address.lifeline)?;
        self.endpoint.insert(address.endpoint)
    }

    /// Returns how many things happened.
    #[cold]
    pub fn tick(&mut self) -> Result<usize> {
        let mut lost = Vec::new();
        for peer in self.lifelines.ended()? {
            if let Some(remote) = self.peers.get_mut(peer) {
                remote.has_ended = true;
                self.endpoint.write_off(remote.address);
                lost.push((peer, Error::peer_lost("it has ended")));
            }
        }
        let limit = self.peer_timeout;
        for &peer in &self.stalled {
            // A full queue on this host is no sign of anything, and there the lifeline tells.
            if let Some(remote) = self.peers.get_mut(peer).filter(|remote| !remote.is_local)
                && !self.endpoint.is_holding_back(remote.address)
            {
                remote.refused_ticks += 1;
                if limit > 0 && TICK * remote.refused_ticks > Duration::from_secs(limit.into()) {
                    let cause = format!(
                        "the provider has refused every send for {limit} s (mtl_ofi_peer_timeout)"
                    );
                    lost.push((peer, Error::peer_lost(cause)));
                }
            }
        }
        let mut events = lost.len();
        lost.into_iter()
            .for_each(|(peer, cause)| self.lose(peer, cause));

        for (token, _, pending) in self.operations().collect::<Vec<_>>() {
            let peer = pending.envelope.peer;
            match self.peers.get(peer) {
                Some(Remote { loss: Some(_), .. }) => events += self.end_operation(token, peer)?,
                Some(Remote {
                    is_local: false, ..
                }) => self.ping(peer),
                _ => {}
            }
        }
        Ok(events)
    }

    fn ping(&mut self, peer: PeerId) {
        if let Some(remote) = self.peers.get_mut(peer).filter(|remote| !remote.is_pinged) {
            (remote.is_pinged, remote.is_unconfirmed) = (true, false);
            self.enqueue(peer, Request::Signal(peer, self.tags.control));
        }
    }

    pub fn on_signalled(&mut self, peer: PeerId, tag: u64, completion: &Completion) {
        self.requests.remove(completion.token);
        if completion.error != 0 {
            self.lose(peer, self.endpoint.explain(completion));
        } else if let Some(remote) = self
            .peers
            .get_mut(peer)
            .filter(|_| tag == self.tags.control)
        {
            remote.is_pinged = false;
        }
    }

    /// Whether all that was sent has reached its peer's endpoint. A ping follows it to find out.
    pub fn confirm_sends(&mut self) -> bool {
        let unconfirmed = self
            .peers
            .iter()
            .filter(|(_, remote)| remote.is_unconfirmed && remote.loss.is_none());
        let unconfirmed: Vec<_> = unconfirmed.map(|(peer, _)| peer).collect();
        unconfirmed.iter().for_each(|&peer| self.ping(peer));
        unconfirmed.is_empty()
            && !self
                .requests
                .iter()
                .any(|(_, request)| matches!(request, Request::Signal(..)))
    }

    /// Fails the sends to the peer that the provider does not hold. The others, and its receives,
    /// end at the ticks.
    #[cold]
    pub fn lose(&mut self, peer: PeerId, cause: Error) {
        let Some(remote) = self.peers.get_mut(peer) else {
            return;
        };
        let loss = remote.loss.get_or_insert_with(|| {
            Error::peer_lost(format_args!("rank {} is lost: {cause}", peer.0))
        });
        remote.unacknowledged.clear();
        for token in remote.backlog.drain(..) {
            if let Request::Send(send) = self.requests.remove(token) {
                send.flat.into_handle().fail(loss.clone());
            }
        }
        self.requests.retain(|_, request| {
            let is_affected = match request {
                Request::Send(send) => send.flat.envelope().peer == peer && !send.is_posted,
                Request::Signal(to, _) => *to == peer,
                _ => false,
            };
            !is_affected || request.abandon(loss)
        });
    }

    /// Ends an operation with a lost peer, and returns how many things happened.
    ///
    /// A receive is cancelled. One that is still there a tick later had begun to arrive, and the
    /// provider holds its buffer, as it does a posted send's. The caller gets that back only when
    /// the peer has ended, when the provider lets go, or when the error here closes the endpoint.
    fn end_operation(&mut self, token: Token, peer: PeerId) -> Result<usize> {
        let loss = self.loss_of(peer);
        let (Some(request), Some(remote)) =
            (self.requests.get_mut(token), self.peers.get_mut(peer))
        else {
            return Ok(0);
        };
        if let Request::Receive(receive) = request
            && !std::mem::replace(&mut receive.is_doomed, true)
        {
            self.cancel_receive(token);
        } else if remote.has_ended {
            self.receives.backlog.retain(|&queued| queued != token);
            request.abandon(&loss);
        } else {
            let held = remote.held_since.get_or_insert_with(Instant::now).elapsed();
            return if held < HOLD_LIMIT { Ok(0) } else { Err(loss) };
        }
        Ok(1)
    }

    pub fn loss_of(&mut self, peer: PeerId) -> Error {
        let loss = self.reach(peer).err();
        loss.unwrap_or_else(|| Error::peer_lost("its sender is lost"))
    }
}

impl Request {
    /// Fails its operation, and says whether the provider may still use its token.
    fn abandon(&mut self, loss: &Error) -> bool {
        let abandoned = |_remains| Self::Abandoned { _remains };
        let (remains, is_in_use) = match std::mem::replace(self, abandoned(Remains::NONE)) {
            Self::Send(send) => (send.flat.abandon(loss.clone()), send.is_posted),
            Self::Receive(receive) => (receive.flat.abandon(loss.clone()), true),
            _ => (Remains::NONE, true),
        };
        *self = abandoned(remains);
        is_in_use
    }
}
