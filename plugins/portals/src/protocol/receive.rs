//! The receiver's side.
//!
//! Probes, and recovery from flow control, move unmatched messages from the interface to the stash.
//! They always take the oldest, and a receive looks in the stash first, so MPI's order holds.

use std::time::{Duration, Instant};
use std::{ptr, slice};

use mica_framework::Span;
use mica_framework::mtl::prelude::*;
use mica_plugin_support::Stashed;

use super::{BATCH, Protocol, Request};
use crate::network::{Arrival, Entry, Network, Token};
use crate::wire::Form;

/// The interface answers a search by itself, so one that takes this long has failed.
const SEARCH_LIMIT: Duration = Duration::from_secs(60);

pub struct Receive {
    pub handle: Incoming,
    /// Where the message lands, if the caller's buffer is not contiguous.
    staging: Option<Vec<u8>>,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    Unposted,
    Posted(Entry),
    /// It has matched a long message, and its get has started or waits for room.
    Fetching {
        message: Envelope,
        len: usize,
        key: u16,
        has_started: bool,
    },
}

/// A stashed message.
pub enum Contents {
    Short(Vec<u8>),
    Long { key: u16 },
}

impl Receive {
    fn new(mut handle: Incoming) -> Self {
        let staging = handle.bytes_mut().is_none().then(|| vec![0; handle.size()]);
        Self {
            handle,
            staging,
            step: Step::Unposted,
        }
    }

    /// The peer that it waits for, which may be a wildcard.
    pub fn source(&self) -> PeerId {
        match self.step {
            Step::Fetching { message, .. } => message.peer,
            Step::Unposted | Step::Posted(_) => self.handle.envelope().peer,
        }
    }

    fn span(&mut self) -> Span {
        let bytes = self
            .staging
            .as_deref_mut()
            .or(self.handle.bytes_mut())
            .unwrap_or_default();
        // SAFETY: the request keeps these bytes until the interface has let go of them.
        unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// The interface has written the message, or as much as fits.
    fn complete(mut self, message: Envelope, len: usize) {
        if let Some(staging) = self.staging {
            self.handle.write(0, &staging[..len.min(staging.len())]);
        }
        self.handle.complete(message.peer, message.tag, len);
    }
}

fn cost(message: &Stashed<Contents>) -> usize {
    let bytes = if let Contents::Short(bytes) = &message.contents {
        bytes.len()
    } else {
        0
    };
    size_of_val(message) + bytes
}

fn overflow_bytes(arrival: &Arrival) -> Option<&[u8]> {
    let span = arrival
        .overflow
        .map(|span| (span.address().max(1), span.len()));
    // SAFETY: an arrival is used only before the next `poll`.
    span.map(|(address, len)| unsafe {
        slice::from_raw_parts(ptr::with_exposed_provenance(address), len)
    })
}

impl<N: Network> Protocol<N> {
    pub fn receive(&mut self, handle: Incoming) -> Result<()> {
        match self.stash.take(&handle.envelope()) {
            Some(message) => {
                self.stashed_bytes -= cost(&message);
                self.deliver(message, handle);
            }
            None => {
                let token = self.requests.insert(Request::Receive(Receive::new(handle)));
                self.unposted.push_back(token);
            }
        }
        self.post_receives().map(drop)
    }

    pub fn receive_claimed(&mut self, claim: u64, handle: Incoming) -> Result<()> {
        match self.stash.take_claimed(claim) {
            Some(message) => {
                self.stashed_bytes -= cost(&message);
                self.deliver(message, handle);
            }
            None => handle.fail(Error::invalid(
                "no message has been claimed under this name",
            )),
        }
        self.post_receives().map(drop)
    }

    pub fn probe(&mut self, pattern: &Envelope, claim: bool) -> Result<Option<Found>> {
        loop {
            if let Some(found) = self.stash.probe(pattern, claim) {
                return Ok(Some(found));
            }
            if self.stash_some()? == 0 {
                return self.losses.get(pattern.peer).cloned().map_or(Ok(None), Err);
            }
        }
    }

    /// Returns how many things happened.
    pub(super) fn start_waiting_receives(&mut self) -> Result<usize> {
        let started = self.post_receives()?;
        // The interface cannot match a receive that it does not have, so that is done here.
        Ok(started
            + if self.unposted.is_empty() {
                0
            } else {
                self.stash_some()?
            })
    }

    /// Gives the interface the receives and gets that it has room for, and returns how many.
    fn post_receives(&mut self) -> Result<usize> {
        let before = self.posted + self.gets;
        while self.posted < self.config.depth
            && let Some(&token) = self.unposted.front()
            && let Request::Receive(receive) = &mut self.requests[token]
            // SAFETY: the request keeps its buffer until it has matched or is unlinked.
            && let Some(entry) = unsafe { self.network.post(&receive.handle.envelope(), receive.span(), token)? }
        {
            receive.step = Step::Posted(entry);
            self.unposted.pop_front();
            self.posted += 1;
        }
        while self.gets < self.config.depth
            && let Some(&token) = self.unfetched.front()
            && let Request::Receive(receive) = &mut self.requests[token]
            && let buffer = receive.span()
            && let Step::Fetching { message, len, key, has_started } = &mut receive.step
            // SAFETY: the request keeps its buffer until the get has ended.
            && unsafe { self.network.get(message.peer, *key, buffer.part(0, buffer.len().min(*len)), token)? }
        {
            *has_started = true;
            self.unfetched.pop_front();
            self.gets += 1;
        }
        Ok(self.posted + self.gets - before)
    }

    fn stash_some(&mut self) -> Result<usize> {
        let mut count = 0;
        while count < BATCH && self.stash_one()? {
            count += 1;
        }
        Ok(count)
    }

    /// Takes over the oldest unmatched message. False if there is none.
    pub(super) fn stash_one(&mut self) -> Result<bool> {
        let (token, deadline) = (
            self.requests.insert(Request::Search),
            Instant::now() + SEARCH_LIMIT,
        );
        self.network.take_unmatched(token)?;
        while Instant::now() < deadline {
            self.take_event()?;
            if let Some(is_found) = self.search_answer.take() {
                self.requests.remove(token);
                return Ok(is_found);
            }
        }
        Err(Error::failed(
            "the Portals interface has not answered a search",
        ))
    }

    pub(super) fn on_matched(&mut self, token: Token, arrival: &Arrival) {
        match self.requests.get(token) {
            Some(Request::Search) => self.on_found(arrival),
            Some(Request::Receive(_)) => {
                let Some(mut receive) = self.take_receive(token) else {
                    return;
                };
                let message = arrival.envelope;
                match (arrival.form, overflow_bytes(arrival)) {
                    (Form::Long { len, key }, _) => self.fetch(receive, message, len, key),
                    (Form::Short, None) => receive.complete(message, arrival.len),
                    (Form::Short, Some(bytes)) => {
                        receive.handle.write(0, bytes);
                        receive
                            .handle
                            .complete(message.peer, message.tag, arrival.len);
                    }
                }
            }
            _ => {}
        }
    }

    fn on_found(&mut self, arrival: &Arrival) {
        self.search_answer = Some(true);
        let (len, contents) = match arrival.form {
            Form::Short => (
                arrival.len,
                Contents::Short(overflow_bytes(arrival).unwrap_or_default().to_vec()),
            ),
            Form::Long { len, key } => (len, Contents::Long { key }),
        };
        let message = Stashed {
            envelope: arrival.envelope,
            len,
            contents,
        };
        let fits = |&token: &Token| matches!(&self.requests[token], Request::Receive(it) if it.handle.envelope().matches(&message.envelope));
        match self
            .unposted
            .iter()
            .copied()
            .find(fits)
            .and_then(|token| self.take_receive(token))
        {
            Some(receive) => self.deliver(message, receive.handle),
            None => {
                self.stashed_bytes += cost(&message);
                self.stash.push(message);
            }
        }
    }

    fn deliver(
        &mut self,
        Stashed {
            envelope,
            len,
            contents,
        }: Stashed<Contents>,
        mut handle: Incoming,
    ) {
        match contents {
            Contents::Short(bytes) => {
                handle.write(0, &bytes);
                handle.complete(envelope.peer, envelope.tag, len);
            }
            Contents::Long { key } => self.fetch(Receive::new(handle), envelope, len, key),
        }
    }

    fn fetch(&mut self, receive: Receive, message: Envelope, len: usize, key: u16) {
        if let Some(loss) = self.losses.get(message.peer) {
            return receive.handle.fail(loss.clone());
        }
        let step = Step::Fetching {
            message,
            len,
            key,
            has_started: false,
        };
        let token = self
            .requests
            .insert(Request::Receive(Receive { step, ..receive }));
        self.unfetched.push_back(token);
    }

    pub(super) fn on_got(&mut self, token: Token) {
        if let Some(&Request::Receive(Receive {
            step: Step::Fetching { message, len, .. },
            ..
        })) = self.requests.get(token)
            && let Some(receive) = self.take_receive(token)
        {
            receive.complete(message, len);
        }
    }

    pub(super) fn on_receive_failed(&mut self, token: Token, cause: Error) {
        match self.requests[token] {
            Request::Receive(Receive {
                step: Step::Fetching { message, .. },
                ..
            }) => self.lose(message.peer, cause),
            _ => self
                .take_receive(token)
                .into_iter()
                .for_each(|receive| receive.handle.fail(cause.clone())),
        }
    }

    /// Takes back a receive that has not matched.
    pub(super) fn withdraw(&mut self, token: Token) -> Result<Option<Incoming>> {
        let Some(Request::Receive(receive)) = self.requests.get(token) else {
            return Ok(None);
        };
        let operation = receive.handle.id();
        // Events end requests, and a token may then be given to another.
        let step_of = |requests: &slab::Slab<Request>| match requests.get(token) {
            Some(Request::Receive(receive)) if receive.handle.id() == operation => {
                Some(receive.step)
            }
            _ => None,
        };
        // An entry that has matched is gone, and its handle may be another's by now.
        while self.take_event()? {}
        if let Some(Step::Posted(entry)) = step_of(&self.requests) {
            if !self.network.unlink(entry) {
                return Ok(None);
            }
            while self.take_event()? {}
        }
        Ok(match step_of(&self.requests) {
            Some(Step::Unposted | Step::Posted(_)) => {
                self.take_receive(token).map(|receive| receive.handle)
            }
            Some(Step::Fetching { .. }) | None => None,
        })
    }

    pub(super) fn fail_gets(&mut self, peer: PeerId, loss: &Error) {
        let is_affected = |request: &Request| matches!(request, Request::Receive(Receive { step: Step::Fetching { message, .. }, .. }) if message.peer == peer);
        let tokens = self
            .requests
            .iter()
            .filter(|(_, request)| is_affected(request));
        for token in tokens.map(|(token, _)| token).collect::<Vec<_>>() {
            let abandoned = Request::Abandoned { _staging: None };
            if let Request::Receive(receive) =
                std::mem::replace(&mut self.requests[token], abandoned)
            {
                self.forget(token, receive.step);
                self.requests[token] = Request::Abandoned {
                    _staging: receive.staging,
                };
                receive.handle.fail(loss.clone());
            }
        }
    }

    fn take_receive(&mut self, token: Token) -> Option<Receive> {
        let Request::Receive(receive) = self.requests.remove(token) else {
            return None;
        };
        self.forget(token, receive.step);
        Some(receive)
    }

    /// Takes a receive out of the queue or the count of its step.
    fn forget(&mut self, token: Token, step: Step) {
        let queue = match step {
            Step::Posted(_) => return self.posted -= 1,
            Step::Fetching {
                has_started: true, ..
            } => return self.gets -= 1,
            Step::Unposted => &mut self.unposted,
            Step::Fetching { .. } => &mut self.unfetched,
        };
        if let Some(position) = queue.iter().position(|&queued| queued == token) {
            queue.remove(position);
        }
    }
}
