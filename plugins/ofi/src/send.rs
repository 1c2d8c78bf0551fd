//! Sends, in order for each peer even when the provider says "try again".

use mica_framework::mtl::prelude::*;
use mica_plugin_support::FlatSend;

use crate::endpoint::{Completion, Posted, Token};
use crate::liveness::Remote;
use crate::module::{Ofi, Request};

/// The protocols that are counted.
const INJECT: usize = 0;
const TAGGED: usize = 1;

pub struct Send {
    pub flat: FlatSend,
    /// The provider has it, and has not completed it.
    pub is_posted: bool,
    is_unacknowledged: bool,
}

impl Ofi {
    /// Sends a small message to a known peer without a request.
    #[inline]
    pub fn inject(&mut self, to: &Envelope, message: &[u8]) -> bool {
        let is_ready = |remote: &&mut Remote| remote.backlog.is_empty() && remote.loss.is_none();
        let Some(remote) = self.peers.get_mut(to.peer).filter(is_ready) else {
            return false;
        };
        let tag = self.tags.encode(self.host.job().me, to);
        let is_sent = message.len() <= self.provider.inject_size
            && self.provider.most_packets.is_none()
            && matches!(self.endpoint.inject(remote.address, tag, message), Ok(true));
        if is_sent {
            remote.is_unconfirmed = true;
            self.traffic.count(to.peer, INJECT, message.len());
        }
        is_sent
    }

    #[inline]
    pub fn start_send(&mut self, handle: Outgoing) {
        let (to, len) = (handle.envelope(), handle.size());
        if let Err(cause) = self.reach(to.peer) {
            return handle.fail(cause);
        }
        if len > self.provider.max_message {
            let (name, most) = (&self.provider.name, self.provider.max_message);
            return handle.fail(Error::invalid(format_args!(
                "a message of {len} bytes is longer than the {most} that provider {name} carries"
            )));
        }
        let flat = FlatSend::new(handle);
        let is_synchronous = flat.mode() == SendMode::Synchronous;
        if !is_synchronous && self.inject(&to, flat.message()) {
            return flat.into_handle().complete();
        }
        self.traffic.count(to.peer, TAGGED, len);
        let send = Send {
            flat,
            is_posted: false,
            is_unacknowledged: is_synchronous,
        };
        self.enqueue(to.peer, Request::Send(send));
    }

    /// Tells the sender of a synchronous message that it has been received.
    pub fn acknowledge(&mut self, message: &Envelope) {
        if self.reach(message.peer).is_ok() {
            let tag = self.tags.encode(self.host.job().me, message)
                | self.tags.control
                | self.tags.synchronous;
            self.enqueue(message.peer, Request::Signal(message.peer, tag));
        }
    }

    /// Posts a send or a signal to a peer that has been reached, behind its backlog.
    #[inline]
    pub fn enqueue(&mut self, peer: PeerId, request: Request) {
        let Some(remote) = self.peers.get_mut(peer) else {
            return;
        };
        remote.backlog.push_back(self.requests.insert(request));
        if remote.backlog.len() == 1 && !self.post_backlog(peer).1 && !self.stalled.contains(&peer)
        {
            self.stalled.push(peer);
        }
    }

    /// Returns how many requests have left the backlogs.
    pub fn retry_sends(&mut self) -> usize {
        let mut posted = 0;
        for index in (0..self.stalled.len()).rev() {
            let (count, is_empty) = self.post_backlog(self.stalled[index]);
            posted += count;
            if is_empty {
                self.stalled.swap_remove(index);
            }
        }
        posted
    }

    /// Returns how many requests have left the backlog, and whether that was all.
    #[inline]
    fn post_backlog(&mut self, peer: PeerId) -> (usize, bool) {
        let mut count = 0;
        while let Some(remote) = self.peers.get_mut(peer)
            && let Some(&token) = remote.backlog.front()
        {
            let tags = &self.tags;
            let posted: Posted = match &mut self.requests[token] {
                Request::Send(send) => {
                    let mode = if send.is_unacknowledged {
                        tags.synchronous
                    } else {
                        0
                    };
                    let tag = tags.encode(self.host.job().me, &send.flat.envelope()) | mode;
                    let (message, flags) = (send.flat.message(), self.provider.send_flags);
                    // SAFETY: the request keeps the message until its completion.
                    let posted = unsafe {
                        self.endpoint
                            .send(remote.address, tag, message, flags, token)
                    };
                    send.is_posted = matches!(posted, Ok(true));
                    if send.is_posted && send.is_unacknowledged {
                        remote.unacknowledged.push_back(token);
                    }
                    remote.is_unconfirmed = true;
                    posted
                }
                Request::Signal(_, tag) => self.endpoint.signal(remote.address, *tag, token),
                _ => unreachable!("only sends and signals are queued"),
            };
            match posted {
                Ok(false) => return (count, false),
                Ok(true) => {
                    remote.backlog.pop_front();
                    remote.refused_ticks = 0;
                }
                // Later messages must not overtake this one.
                Err(cause) => self.lose(peer, cause),
            }
            count += 1;
        }
        (count, true)
    }

    #[inline]
    pub fn on_sent(&mut self, completion: &Completion) {
        let Request::Send(send) = &mut self.requests[completion.token] else {
            return;
        };
        send.is_posted = false;
        let peer = send.flat.envelope().peer;
        if completion.error != 0 {
            self.lose(peer, self.endpoint.explain(completion));
        } else if send.is_unacknowledged
            && let Err(loss) = self.reach(peer)
        {
            self.lose(peer, loss);
        } else {
            self.complete_if_done(completion.token);
        }
    }

    /// Sends with one envelope are matched in order, so this answers the oldest of them.
    pub fn on_acknowledged(&mut self, envelope: Envelope) {
        let remote = self.peers.get(envelope.peer);
        if let Some(position) =
            remote.and_then(|it| self.position(&it.unacknowledged, |to| to == envelope))
            && let Some(remote) = self.peers.get_mut(envelope.peer)
            && let Some(token) = remote.unacknowledged.remove(position)
            && let Request::Send(send) = &mut self.requests[token]
        {
            send.is_unacknowledged = false;
            self.complete_if_done(token);
        }
    }

    #[inline]
    fn complete_if_done(&mut self, token: Token) {
        if let Request::Send(Send {
            is_posted: false,
            is_unacknowledged: false,
            ..
        }) = self.requests[token]
            && let Request::Send(send) = self.requests.remove(token)
        {
            send.flat.into_handle().complete();
        }
    }

    /// Only a send that the provider has not taken can be cancelled.
    pub fn cancel_send(&mut self, token: Token) {
        if let Request::Send(send) = &self.requests[token]
            && let Some(remote) = self.peers.get_mut(send.flat.envelope().peer)
            && let Some(position) = remote.backlog.iter().position(|&queued| queued == token)
            && let Request::Send(send) = self.requests.remove(token)
        {
            remote.backlog.remove(position);
            send.flat.into_handle().cancelled();
        }
    }
}
