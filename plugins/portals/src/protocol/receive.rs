//! The receiver's side.
//!
//! Probes, and recovery from flow control, move unmatched messages from the interface to the stash.
//! They always take the oldest, and a receive looks in the stash first, so MPI's order holds.

use std::time::{Duration, Instant};
use std::{ptr, slice};

use mica_framework::kit::{FlatReceive, Stashed};
use mica_framework::mtl::prelude::*;

use super::fetch::Fetch;
use super::{BATCH, Protocol, Request};
use crate::network::{Arrival, Entry, Network, Token};
use crate::wire::{Form, Long, Signal};

/// The interface answers a search by itself, so one that takes this long has failed.
const SEARCH_LIMIT: Duration = Duration::from_secs(60);

pub struct Receive {
    pub flat: FlatReceive,
    pub step: Step,
    /// Its place among the receives, while it is unmatched.
    pub order: u64,
}

#[derive(Clone, Copy)]
pub enum Step {
    Unposted,
    Posted(Entry),
    Fetching(Fetch),
}

/// A stashed message.
pub enum Contents {
    Short(Vec<u8>),
    Long(Long),
}

impl Receive {
    fn new(handle: Incoming, order: u64) -> Self {
        Self {
            flat: FlatReceive::new(handle),
            step: Step::Unposted,
            order,
        }
    }

    /// The peer that it waits for, which may be a wildcard.
    pub fn source(&self) -> PeerId {
        match self.step {
            Step::Fetching(fetch) => fetch.message.peer,
            Step::Unposted | Step::Posted(_) => self.flat.envelope().peer,
        }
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
            Some(message) => self.unstash(message, handle),
            None => {
                self.started_receives += 1;
                let receive = Receive::new(handle, self.started_receives);
                let token = self.requests.insert(Request::Receive(receive));
                self.unposted.push_back(token);
            }
        }
        self.post_receives().map(drop)
    }

    pub fn receive_claimed(&mut self, claim: u64, handle: Incoming) -> Result<()> {
        match self.stash.take_claimed(claim) {
            Ok(message) => self.unstash(message, handle),
            Err(cause) => handle.fail(cause),
        }
        self.post_receives().map(drop)
    }

    fn unstash(&mut self, message: Stashed<Contents>, handle: Incoming) {
        self.stashed_bytes -= cost(&message);
        self.deliver(message, handle);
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
        while self.posted < self.config.depth && self.post_one()? {
            self.unposted.pop_front();
            self.posted += 1;
        }
        while self.gets < self.config.depth && self.get_one()? {
            self.unfetched.pop_front();
            self.gets += 1;
        }
        Ok(self.posted + self.gets - before)
    }

    /// Posts the oldest receive that waits for that. False if there is none, or no room.
    fn post_one(&mut self) -> Result<bool> {
        if let Some(&token) = self.unposted.front()
            && let Request::Receive(Receive { flat, step, .. }) = &mut self.requests[token]
        {
            // SAFETY: the request keeps its buffer until it has matched or is unlinked.
            let entry = unsafe { self.network.post(&flat.envelope(), flat.span(), token)? };
            *step = entry.map_or(Step::Unposted, Step::Posted);
            return Ok(entry.is_some());
        }
        Ok(false)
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
                let Some(receive) = self.take_receive(token) else {
                    return;
                };
                let message = arrival.envelope;
                match (arrival.form, overflow_bytes(arrival)) {
                    (Form::Long(long), _) => self.fetch(receive.flat, message, long),
                    (Form::Short, None) => receive.flat.complete(message, arrival.len),
                    (Form::Short, Some(bytes)) => {
                        let mut handle = receive.flat.into_handle();
                        handle.write(0, bytes);
                        handle.complete(message.peer, message.tag, arrival.len);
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
            Form::Long(long) => (long.len, Contents::Long(long)),
        };
        let message = Stashed {
            envelope: arrival.envelope,
            len,
            contents,
        };
        let fits = |&token: &Token| match &self.requests[token] {
            Request::Receive(receive) => receive.flat.envelope().matches(&message.envelope),
            _ => false,
        };
        match self
            .unposted
            .iter()
            .copied()
            .find(fits)
            .and_then(|token| self.take_receive(token))
        {
            Some(receive) => self.deliver(message, receive.flat.into_handle()),
            None => {
                self.stashed_bytes += cost(&message);
                let source = message.envelope.peer;
                self.stash.push(message);
                if self.stashed_bytes > self.config.unexpected_budget.0
                    && self.throttled.insert(source)
                {
                    self.signals.push_back((source, Signal::Throttle(true)));
                }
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
            Contents::Long(long) => self.fetch(FlatReceive::new(handle), envelope, long),
        }
    }

    /// Takes back the oldest unmatched receive that fits the message.
    pub fn take_posted(&mut self, message: &Envelope) -> Result<Option<Incoming>> {
        let fitting = self
            .requests
            .iter()
            .filter_map(|(token, request)| match request {
                Request::Receive(it) if it.flat.envelope().matches(message) => {
                    Some((it.order, token))
                }
                _ => None,
            });
        let mut fitting: Vec<_> = fitting.collect();
        fitting.sort_unstable();
        for (_, token) in fitting {
            if let Some(handle) = self.withdraw(token)? {
                return Ok(Some(handle));
            }
        }
        Ok(None)
    }

    /// Takes back a receive that has not matched.
    pub(super) fn withdraw(&mut self, token: Token) -> Result<Option<Incoming>> {
        let Some(Request::Receive(receive)) = self.requests.get(token) else {
            return Ok(None);
        };
        let operation = receive.flat.id();
        // Events end requests, and a token may then be given to another.
        let step_of = |requests: &slab::Slab<Request>| match requests.get(token) {
            Some(Request::Receive(receive)) if receive.flat.id() == operation => Some(receive.step),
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
            Some(Step::Unposted | Step::Posted(_)) => self
                .take_receive(token)
                .map(|receive| receive.flat.into_handle()),
            Some(Step::Fetching(_)) | None => None,
        })
    }

    pub(super) fn take_receive(&mut self, token: Token) -> Option<Receive> {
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
            Step::Fetching(fetch) if fetch.is_getting => return self.gets -= 1,
            Step::Unposted => &mut self.unposted,
            Step::Fetching(_) => &mut self.unfetched,
        };
        if let Some(position) = queue.iter().position(|&queued| queued == token) {
            queue.remove(position);
        }
    }
}
