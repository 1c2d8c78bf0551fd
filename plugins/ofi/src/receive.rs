//! Receives, from their posting to the last piece of a long message.

use std::collections::{HashMap, VecDeque};

use mica_framework::kit::{FlatReceive, matching};
use mica_framework::mtl::prelude::*;

use crate::endpoint::{Completion, Posted, Token};
use crate::module::{Ofi, Request};
use crate::provider::Traits;
use crate::sys::{FI_CLAIM, FI_ECANCELED, FI_ETRUNC};
use crate::vacant::Vacant;
use crate::wire::{Body, Header, MOST_IDS, Pattern, Signal};

/// Places in the provider's receive queue that are kept for the listener and a search.
const OWN_RECEIVES: usize = 2;

pub struct Receive {
    pub flat: FlatReceive,
    pub step: Step,
    /// Its place among the receives, while it is unmatched.
    pub order: u64,
    /// The provider has it, and has not completed it.
    pub is_posted: bool,
    /// Its peer is lost, and it has been withdrawn if that could be done.
    pub is_doomed: bool,
    /// If the provider cancels it, it goes back to the backlog.
    pub is_recalled: bool,
}

pub enum Step {
    Unmatched,
    /// The provider has its message, under a claim. Not every provider repeats the header.
    Claimed(Header),
    /// It has matched this marker of a long message.
    Marked(Header),
    Pieces(Box<Pieces>),
}

/// How far a long message has come.
pub struct Pieces {
    marker: Header,
    len: usize,
    received: usize,
    /// The sender has been told to send them.
    is_cleared: bool,
}

pub struct Receives {
    /// Unmatched receives that the provider does not have, oldest first.
    pub backlog: matching::Posted<(Envelope, Token)>,
    /// Matched ones that it does not have. They end by themselves, so room is kept for them.
    pub matched: VecDeque<Token>,
    /// How many the provider has, and at which number it gets no more that are unmatched.
    pub posted: usize,
    most_unmatched: usize,
    started: u64,
    /// The lengths of long messages that no receive has taken up, by sender and id.
    pub lengths: HashMap<(PeerId, u32), usize>,
    /// Takes what does not fit a receive. When they truncate, the providers without a device drop
    /// the connection, fail the sender or never return, so they are kept from doing it.
    excess: Option<Vacant>,
}

impl Receives {
    pub fn new(provider: &Traits) -> Result<Self> {
        let needs_excess = !provider.has_device() && provider.can_scatter && provider.can_match;
        let excess = needs_excess.then(|| Vacant::new(provider.max_message));
        let room = provider.receive_queue.saturating_sub(OWN_RECEIVES);
        Ok(Self {
            backlog: Default::default(),
            matched: VecDeque::new(),
            posted: 0,
            started: 0,
            most_unmatched: match provider.can_match {
                true => room - room.div_ceil(16),
                false => 0,
            },
            lengths: HashMap::new(),
            excess: excess.transpose()?,
        })
    }

    /// Whether something waits for room in the provider.
    #[inline]
    pub fn is_behind(&self) -> bool {
        !self.backlog.is_empty() || !self.matched.is_empty()
    }

    /// Takes a receive out of the queue in which it waits.
    pub fn dequeue(&mut self, pattern: &Envelope, token: Token) {
        self.backlog.take_where(pattern, |it| it.1 == token);
        self.matched.retain(|&queued| queued != token);
    }
}

impl Receive {
    #[inline(always)]
    fn new(handle: Incoming, step: Step, order: u64) -> Self {
        Self {
            flat: FlatReceive::new(handle),
            step,
            order,
            is_posted: false,
            is_doomed: false,
            is_recalled: false,
        }
    }

    pub fn is_unmatched(&self) -> bool {
        matches!(self.step, Step::Unmatched)
    }

    /// The peer that it waits for, which may be a wildcard.
    pub fn source(&self, module: &Ofi) -> PeerId {
        match &self.step {
            Step::Unmatched => self.flat.envelope().peer,
            Step::Claimed(header) | Step::Marked(header) => module.tags.decode(header.tag).peer,
            Step::Pieces(pieces) => module.tags.decode(pieces.marker.tag).peer,
        }
    }
}

impl Ofi {
    #[inline]
    pub fn start_receive(&mut self, handle: Incoming) {
        let pattern = handle.envelope();
        if let Some(message) = self.unmatched.stash.take(&pattern) {
            return self.deliver(message.body, handle);
        }
        self.receives.started += 1;
        let receive = Receive::new(handle, Step::Unmatched, self.receives.started);
        let token = self.requests.insert(Request::Receive(receive));
        if !self.receives.backlog.is_empty() || !self.post_unmatched(token) {
            self.receives.backlog.push((pattern, token));
        }
        if pattern.peer != PeerId::ANY {
            // From now on the peer is watched. If it is lost, the next tick ends the receive.
            let _ = self.reach(pattern.peer);
        }
    }

    /// Goes on with a receive that has matched the unexpected message under `token`.
    pub fn resume_receive(&mut self, token: Token, handle: Incoming, step: Step) {
        self.requests[token] = Request::Receive(Receive::new(handle, step, 0));
        self.continue_receive(token);
    }

    fn continue_receive(&mut self, token: Token) {
        if !self.post_matched(token) {
            self.receives.matched.push_back(token);
        }
    }

    /// Returns how many things happened.
    pub fn retry_receives(&mut self) -> Result<usize> {
        let mut events = 0;
        while let Some(token) = self.receives.matched.pop_front() {
            if !self.post_matched(token) {
                self.receives.matched.push_front(token);
                break;
            }
            events += 1;
        }
        while let Some(&(_, token)) = self.receives.backlog.oldest()
            && self.post_unmatched(token)
        {
            self.receives.backlog.take_oldest();
            events += 1;
        }
        // The provider cannot match a receive that it does not have, so that is done here.
        if !self.receives.backlog.is_empty() && self.provider.can_match {
            events += self.take_over()?;
        }
        Ok(events)
    }

    /// False if it has to wait.
    #[inline]
    fn post_unmatched(&mut self, token: Token) -> bool {
        let Request::Receive(receive) = &self.requests[token] else {
            return true;
        };
        let pattern = self.tags.pattern(&receive.flat.envelope());
        self.receives.posted < self.receives.most_unmatched && self.post(token, pattern, 0, 0)
    }

    /// False if it has to wait.
    fn post_matched(&mut self, token: Token) -> bool {
        let has_room = self.receives.posted + OWN_RECEIVES < self.provider.receive_queue;
        let Request::Receive(receive) = &mut self.requests[token] else {
            return true;
        };
        match receive.step {
            Step::Unmatched => true,
            Step::Claimed(header) => {
                has_room && self.post(token, Pattern::exactly(header.tag), 0, FI_CLAIM)
            }
            Step::Marked(marker) => {
                let key = (self.tags.decode(marker.tag).peer, marker.id());
                // The length was sent ahead of the marker, but the listener may be behind.
                let Some(len) = self.receives.lengths.remove(&key) else {
                    return false;
                };
                receive.step = Step::Pieces(Box::new(Pieces {
                    marker,
                    len,
                    received: 0,
                    is_cleared: false,
                }));
                self.post_matched(token)
            }
            Step::Pieces(_) => has_room && self.await_piece(token),
        }
    }

    /// Gets ready for a long message's next piece, or ends its receive. False if it has to wait.
    fn await_piece(&mut self, token: Token) -> bool {
        let Request::Receive(Receive {
            flat,
            step: Step::Pieces(pieces),
            ..
        }) = &self.requests[token]
        else {
            return true;
        };
        let Pieces {
            marker,
            len,
            received,
            is_cleared,
        } = **pieces;
        let (message, wanted) = (self.tags.decode(marker.tag), len.min(flat.size()));
        if token >= MOST_IDS {
            self.fail_receive(token, Error::failed("too many operations are under way"));
            return true;
        }
        let pattern = Pattern::exactly(self.tags.piece(message.peer, token as u32));
        // The sender is cleared only now, so that no piece waits in its queue for room in ours.
        if received < wanted && self.provider.can_match && !self.post(token, pattern, received, 0) {
            return false;
        }
        if let Some(Request::Receive(receive)) = self.requests.get_mut(token)
            && let Step::Pieces(pieces) = &mut receive.step
        {
            pieces.is_cleared = true;
            if received >= wanted {
                self.complete_receive(token, message, len);
            }
        }
        if !is_cleared {
            let body = Body::new(wanted, token as u32);
            self.signal(message.peer, Signal::Ack, marker.id(), Some(body));
        }
        self.note_piece();
        true
    }

    /// Gives the provider the buffer from `offset`. False if it has no room. After an error the
    /// receive has failed.
    #[inline(always)]
    fn post(&mut self, token: Token, pattern: Pattern, offset: usize, flags: u64) -> bool {
        let Request::Receive(receive) = &mut self.requests[token] else {
            return true;
        };
        let excess = self.receives.excess.as_ref().map(Vacant::span);
        // Some providers keep only the low 32 bits of a longer buffer's length.
        let len = (receive.flat.size() - offset).min(self.provider.max_message);
        // SAFETY: the request keeps its buffers until its completion, and a claim keeps its token.
        let posted: Posted = unsafe {
            let into = Some(receive.flat.span().part(offset, len));
            self.endpoint.receive(pattern, into, excess, flags, token)
        };
        match posted {
            Ok(false) => return false,
            Ok(true) => {
                receive.is_posted = true;
                self.receives.posted += 1;
            }
            Err(cause) => self.fail_receive(token, cause),
        }
        true
    }

    #[inline]
    pub fn on_received(&mut self, completion: &Completion) {
        let token = completion.token;
        let Request::Receive(receive) = &mut self.requests[token] else {
            return;
        };
        receive.is_posted = false;
        self.receives.posted -= 1;
        let len = match completion.error {
            0 => completion.len,
            // Some providers do not say by how much.
            FI_ETRUNC => receive.flat.size() + completion.len.max(1),
            FI_ECANCELED => return self.on_cancelled(token),
            _ => return self.on_receive_failed(completion),
        };
        if len > receive.flat.size()
            && let Some(excess) = &mut self.receives.excess
        {
            excess.clear();
        }
        // If it goes on, its peer's loss must withdraw it again.
        receive.is_doomed = false;
        let header = match &mut receive.step {
            Step::Unmatched => completion.header,
            Step::Claimed(header) | Step::Marked(header) => *header,
            Step::Pieces(pieces) => {
                pieces.received += len;
                return self.continue_receive(token);
            }
        };
        if self.tags.is_marker(header) {
            receive.step = Step::Marked(header);
            return self.continue_receive(token);
        }
        let message = self.accept(header);
        self.complete_receive(token, message, len);
    }

    /// The listener has taken a piece from `source`.
    pub fn on_piece_bytes(&mut self, token: Token, source: PeerId, bytes: &[u8]) {
        if let Some(Request::Receive(receive)) = self.requests.get_mut(token)
            && let Step::Pieces(pieces) = &mut receive.step
            && self.tags.decode(pieces.marker.tag).peer == source
            && bytes.len() <= receive.flat.size() - pieces.received
        {
            // SAFETY: the part is as long as `bytes`, and the provider does not have the buffer.
            unsafe {
                let into = receive.flat.span().address() + pieces.received;
                let into = std::ptr::with_exposed_provenance_mut(into);
                std::ptr::copy_nonoverlapping(bytes.as_ptr(), into, bytes.len());
            }
            pieces.received += bytes.len();
            self.continue_receive(token);
        }
    }

    /// The envelope of a whole message that has been received. Its sender is told, if it waits.
    #[inline]
    pub fn accept(&mut self, header: Header) -> Envelope {
        let message = self.tags.decode(header.tag);
        if header.tag & self.tags.synchronous != 0 {
            self.signal(message.peer, Signal::Ack, header.id(), None);
        }
        message
    }

    /// The length of a message of which the provider has `len` bytes, once that is known.
    pub fn length_of(&self, header: Header, len: usize) -> Option<usize> {
        if !self.tags.is_marker(header) {
            return Some(len);
        }
        let key = (self.tags.decode(header.tag).peer, header.id());
        self.receives.lengths.get(&key).copied()
    }

    #[inline(always)]
    fn complete_receive(&mut self, token: Token, message: Envelope, len: usize) {
        if let Request::Receive(receive) = self.requests.remove(token) {
            receive.flat.complete(message, len);
        }
    }

    #[cold]
    fn fail_receive(&mut self, token: Token, cause: Error) {
        if let Request::Receive(receive) = self.requests.remove(token) {
            receive.flat.into_handle().fail(cause);
        }
    }

    #[cold]
    fn on_receive_failed(&mut self, completion: &Completion) {
        match &self.requests[completion.token] {
            Request::Receive(receive) if receive.is_doomed => self.on_cancelled(completion.token),
            _ => self.fail_receive(completion.token, self.endpoint.explain(completion)),
        }
    }
}
