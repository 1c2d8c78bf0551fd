//! Receives and probes.
//!
//! For a provider that cannot be trusted to match, the listener is the only receive that is ever
//! posted. It takes every message, and the module matches the backlog and the stash.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mica_framework::mtl::prelude::*;
use mica_plugin_support::{FlatReceive, Stashed};

use crate::endpoint::{Completion, Posted, Token};
use crate::module::{Ofi, Request};
use crate::provider::Traits;
use crate::sys::{FI_CLAIM, FI_ECANCELED, FI_ENOMSG, FI_ETRUNC, FI_PEEK};
use crate::vacant::Vacant;

/// A provider answers a search without the network, so one that takes this long has failed.
const SEARCH_LIMIT: Duration = Duration::from_secs(60);

pub struct Receive {
    pub flat: FlatReceive,
    /// The tag of the message that a probe has claimed for it. Not every provider repeats that.
    claimed: Option<u64>,
    /// It names a lost peer, and the provider has been asked to cancel it.
    pub is_doomed: bool,
}

pub struct Receives {
    /// Those that the provider does not have, oldest first.
    pub backlog: VecDeque<Token>,
    /// The listener, if the provider has had no room for it.
    deaf: Option<Token>,
    /// Takes what does not fit a receive. When they truncate, the providers without a device drop
    /// the connection, fail the sender or never return, so they are kept from doing it.
    excess: Option<Vacant>,
    /// The listener's buffer, if it takes every message.
    landing: Option<Vacant>,
    /// The tags of synchronous messages that a probe has claimed, and whose senders still wait.
    owed: Vec<u64>,
}

impl Receives {
    pub fn new(provider: &Traits) -> Result<Self> {
        let needs_excess = !provider.has_device() && provider.can_scatter && provider.can_match;
        let excess = needs_excess.then(Vacant::new).transpose()?;
        Ok(Self {
            backlog: VecDeque::new(),
            deaf: None,
            owed: Vec::new(),
            excess,
            landing: (!provider.can_match).then(Vacant::new).transpose()?,
        })
    }

    /// Whether something waits for room in the provider.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.deaf.is_some() || !self.backlog.is_empty()
    }
}

impl Ofi {
    pub fn listen(&mut self, token: Token) -> Result<()> {
        let landing = self.receives.landing.as_ref().map(Vacant::span);
        let pattern = if landing.is_some() {
            self.tags.anything()
        } else {
            self.tags.any_control()
        };
        // SAFETY: the landing outlives the endpoint.
        let is_posted = unsafe { self.endpoint.receive(pattern, landing, None, 0, token)? };
        self.receives.deaf = (!is_posted).then_some(token);
        Ok(())
    }

    /// The listener has completed.
    pub fn on_heard(&mut self, completion: &Completion) -> Result<()> {
        let (tag, len, envelope) = (
            completion.tag,
            completion.len,
            self.tags.decode(completion.tag),
        );
        let is_control = tag & self.tags.control != 0;
        match &mut self.receives.landing {
            Some(_) if completion.error != 0 => return Err(self.endpoint.explain(completion)),
            Some(landing) if !is_control => {
                let contents = (tag, landing.take(len));
                self.match_here(Stashed {
                    envelope,
                    len,
                    contents,
                });
            }
            _ if completion.error == 0 && tag & self.tags.synchronous != 0 => {
                self.on_acknowledged(envelope)
            }
            _ => {}
        }
        self.listen(completion.token)
    }

    fn match_here(&mut self, message: Stashed<(u64, Vec<u8>)>) {
        let fits = |pattern: Envelope| pattern.matches(&message.envelope);
        let position = self.position(&self.receives.backlog, fits);
        let token = position.and_then(|position| self.receives.backlog.remove(position));
        match token.map(|token| self.requests.remove(token)) {
            Some(Request::Receive(receive)) => {
                self.deliver(message, receive.flat.into_handle(), false)
            }
            _ => self.stash.push(message),
        }
    }

    #[inline]
    pub fn start_receive(&mut self, handle: Incoming) {
        let pattern = handle.envelope();
        if let Some(message) = self.stash.take(&pattern) {
            return self.deliver(message, handle, false);
        }
        let token = self
            .requests
            .insert(Request::Receive(Receive::new(handle, None)));
        if !self.receives.backlog.is_empty() || !self.try_post(token) {
            self.receives.backlog.push_back(token);
        }
        if pattern.peer != PeerId::ANY {
            // From now on the peer is watched. If it is lost, the next tick ends the receive.
            let _ = self.reach(pattern.peer);
        }
    }

    pub fn start_claimed_receive(&mut self, claim: u64, handle: Incoming) {
        let token = claim as Token;
        if let Some(&Request::Search(Some(answer))) = self.requests.get(token) {
            self.requests[token] = Request::Receive(Receive::new(handle, Some(answer.tag)));
            if !self.try_post(token) {
                self.receives.backlog.push_front(token);
            }
        } else {
            match self.stash.take_claimed(claim) {
                Ok(message) => self.deliver(message, handle, true),
                Err(cause) => handle.fail(cause),
            }
        }
    }

    /// False if the provider has no room. After an error the receive has failed.
    #[inline]
    fn try_post(&mut self, token: Token) -> bool {
        self.post(token).unwrap_or_else(|cause| {
            if let Request::Receive(receive) = self.requests.remove(token) {
                receive.flat.into_handle().fail(cause);
            }
            true
        })
    }

    #[inline]
    fn post(&mut self, token: Token) -> Posted {
        if !self.provider.can_match {
            return Ok(false);
        }
        let Request::Receive(receive) = &mut self.requests[token] else {
            return Ok(true);
        };
        let pattern = self.tags.pattern(&receive.flat.envelope());
        let excess = self.receives.excess.as_ref().map(Vacant::span);
        let flags = if receive.claimed.is_some() {
            FI_CLAIM
        } else {
            0
        };
        // SAFETY: the request keeps its buffers until its completion, and a claim keeps its token.
        unsafe {
            let into = Some(receive.flat.span());
            self.endpoint.receive(pattern, into, excess, flags, token)
        }
    }

    /// Returns how many receives have left the backlog.
    pub fn retry_receives(&mut self) -> Result<usize> {
        if let Some(token) = self.receives.deaf {
            self.listen(token)?;
        }
        let before = self.receives.backlog.len();
        while let Some(&token) = self.receives.backlog.front()
            && self.try_post(token)
        {
            self.receives.backlog.pop_front();
        }
        Ok(before - self.receives.backlog.len())
    }

    #[inline]
    pub fn on_received(&mut self, completion: &Completion) {
        let Request::Receive(Receive {
            flat,
            is_doomed,
            claimed,
        }) = self.requests.remove(completion.token)
        else {
            return;
        };
        match completion.error {
            0 | FI_ETRUNC => {
                if completion.len > flat.size()
                    && let Some(excess) = &mut self.receives.excess
                {
                    excess.clear();
                }
                flat.complete(
                    self.accept(claimed.unwrap_or(completion.tag), claimed.is_some()),
                    completion.len,
                );
            }
            _ if is_doomed => {
                let loss = self.loss_of(flat.envelope().peer);
                flat.into_handle().fail(loss);
            }
            FI_ECANCELED => flat.into_handle().cancelled(),
            _ => flat.into_handle().fail(self.endpoint.explain(completion)),
        }
    }

    fn deliver(
        &mut self,
        message: Stashed<(u64, Vec<u8>)>,
        mut handle: Incoming,
        was_claimed: bool,
    ) {
        let (tag, bytes) = message.contents;
        let Envelope { peer, tag, .. } = self.accept(tag, was_claimed);
        handle.write(0, &bytes);
        handle.complete(peer, tag, bytes.len());
    }

    /// The envelope of a message that has matched. Its sender is told, if it waits for that.
    ///
    /// An acknowledgement ends the oldest send with its envelope, so claimed ones are answered too.
    #[inline]
    fn accept(&mut self, tag: u64, was_claimed: bool) -> Envelope {
        let message = self.tags.decode(tag);
        if tag & self.tags.synchronous != 0 {
            let owed = self
                .receives
                .owed
                .extract_if(.., |owed| *owed == tag)
                .count();
            (0..owed + usize::from(!was_claimed)).for_each(|_| self.acknowledge(&message));
        }
        message
    }

    fn note_claim(&mut self, tag: u64) {
        if tag & self.tags.synchronous != 0 {
            self.receives.owed.push(tag);
        }
    }

    pub fn cancel_receive(&mut self, token: Token) {
        if let Request::Receive(receive) = &self.requests[token]
            && receive.claimed.is_some()
        {
            return;
        }
        let backlog = &mut self.receives.backlog;
        match backlog.iter().position(|&queued| queued == token) {
            Some(position) => {
                backlog.remove(position);
                self.on_received(&Completion::cancelled(token));
            }
            None => self.endpoint.cancel(token),
        }
    }

    pub fn search(&mut self, pattern: &Envelope, claim: bool) -> Result<Option<Found>> {
        if !self.provider.can_match {
            let found = self.stash.probe(pattern, claim);
            if let Some(&(tag, _)) = found
                .filter(|_| claim)
                .and_then(|it| self.stash.claimed(it.claim))
            {
                self.note_claim(tag);
            }
            return Ok(found);
        }
        self.retry_receives()?;
        // What has arrived may belong to a receive that the provider has not seen yet.
        if !self.receives.backlog.is_empty() {
            return Ok(None);
        }
        let (token, flags) = (
            self.requests.vacant_key(),
            FI_PEEK | if claim { FI_CLAIM } else { 0 },
        );
        // SAFETY: the search has no memory.
        if !unsafe {
            self.endpoint
                .receive(self.tags.pattern(pattern), None, None, flags, token)?
        } {
            return Ok(None);
        }
        let answer = self.await_answer()?;
        match answer.filter(|_| claim) {
            Some(claimed) => self.note_claim(claimed.tag),
            None => drop(self.requests.remove(token)),
        }
        Ok(answer.map(|answer| Found {
            envelope: self.tags.decode(answer.tag),
            len: answer.len,
            claim: token as u64,
        }))
    }

    /// Waits for the search that has just been posted with the vacant token.
    fn await_answer(&mut self) -> Result<Option<Completion>> {
        let (token, deadline) = (
            self.requests.insert(Request::Search(None)),
            Instant::now() + SEARCH_LIMIT,
        );
        while Instant::now() < deadline {
            self.take_completions()?;
            if let Request::Search(Some(answer)) = self.requests[token] {
                return match answer.error {
                    0 => Ok(Some(answer)),
                    FI_ENOMSG => Ok(None),
                    _ => Err(self.endpoint.explain(&answer)),
                };
            }
        }
        Err(Error::failed("the provider has not answered a probe"))
    }
}

impl Receive {
    #[inline]
    fn new(handle: Incoming, claimed: Option<u64>) -> Self {
        Self {
            flat: FlatReceive::new(handle),
            claimed,
            is_doomed: false,
        }
    }
}
