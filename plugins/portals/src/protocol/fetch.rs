//! Gets a long message that has matched.

use mica_framework::kit::FlatReceive;
use mica_framework::mtl::prelude::*;

use super::Protocol;
use super::request::{Fetch, Receive, Request, Step};
use crate::network::{Network, Token};
use crate::wire::{Long, Signal};

impl<N: Network> Protocol<N> {
    pub(super) fn fetch(&mut self, flat: FlatReceive, message: Envelope, long: Long) {
        if let Some(loss) = self.losses.get(message.peer) {
            return flat.into_handle().fail(loss.clone());
        }
        let step = Step::Fetching(Fetch {
            message,
            long,
            wanted: long.len.min(flat.size()),
            got: 0,
            is_getting: false,
        });
        let token = self.requests.insert(Request::Receive(Receive {
            flat,
            step,
            order: 0,
        }));
        if !long.is_deferred {
            return self.unfetched.push_back(token);
        }
        let queue = self
            .deferred
            .get_or_insert_with(message.peer, Default::default);
        queue.push_back(token);
        if queue.len() == 1 {
            self.ask(message.peer);
        }
    }

    /// Asks the peer to register the next piece of its oldest deferred message that has matched.
    fn ask(&mut self, peer: PeerId) {
        if let Some(&token) = self.deferred.get(peer).and_then(|queue| queue.front())
            && let Some(&mut fetch) = self.fetch_of(token)
        {
            let (key, (_, is_last)) = (fetch.long.key, fetch.piece(self.longest));
            self.signals.push_back((peer, Signal::Cts { key, is_last }));
        }
    }

    pub(super) fn on_piece_registered(&mut self, peer: PeerId) {
        let first = self.deferred.get(peer).and_then(|queue| queue.front());
        self.unfetched.extend(first);
    }

    /// Starts the oldest get that waits for that. False if there is none, or no room.
    pub(super) fn get_one(&mut self) -> Result<bool> {
        if let Some(&token) = self.unfetched.front()
            && let Request::Receive(Receive { flat, step, .. }) = &mut self.requests[token]
            && let Step::Fetching(fetch) = step
        {
            let (from, key) = (fetch.message.peer, fetch.long.key);
            // SAFETY: the request keeps its buffer until the get has ended.
            fetch.is_getting = unsafe {
                let into = flat.span().part(fetch.got, fetch.piece(self.longest).0);
                self.network.get(from, key, fetch.got, into, token)?
            };
            return Ok(fetch.is_getting);
        }
        Ok(false)
    }

    pub(super) fn on_got(&mut self, token: Token) {
        let longest = self.longest;
        let Some(fetch) = self.fetch_of(token) else {
            return;
        };
        let (Fetch { message, long, .. }, (len, is_last)) = (*fetch, fetch.piece(longest));
        if !is_last {
            (fetch.got, fetch.is_getting) = (fetch.got + len, false);
            self.gets -= 1;
            self.stop_fetch_if_lost(token);
        } else if let Some(receive) = self.take_receive(token) {
            receive.flat.complete(message, long.len);
        }
        if long.is_deferred
            && let Some(queue) = self.deferred.get_mut(message.peer)
        {
            if is_last {
                queue.pop_front();
            }
            self.ask(message.peer);
        }
    }

    pub(super) fn on_receive_failed(&mut self, token: Token, mut cause: Error) {
        if let Some(&mut fetch) = self.fetch_of(token) {
            cause = self.lose(fetch.message.peer, cause);
        }
        if let Some(receive) = self.take_receive(token) {
            receive.flat.into_handle().fail(cause);
        }
    }

    /// Fails a fetch from a lost peer, unless the interface has its buffer.
    pub(super) fn stop_fetch_if_lost(&mut self, token: Token) {
        if let Some(&mut fetch) = self.fetch_of(token).filter(|fetch| !fetch.is_getting)
            && let Some(loss) = self.losses.get(fetch.message.peer).cloned()
            && let Some(receive) = self.take_receive(token)
        {
            receive.flat.into_handle().fail(loss);
        }
    }

    fn fetch_of(&mut self, token: Token) -> Option<&mut Fetch> {
        match self.requests.get_mut(token)? {
            Request::Receive(Receive {
                step: Step::Fetching(fetch),
                ..
            }) => Some(fetch),
            _ => None,
        }
    }
}
