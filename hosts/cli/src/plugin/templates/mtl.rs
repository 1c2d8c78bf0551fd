//! The mtl `demo`: MPI's matching by the kit's two queues, over the btls.
//!
//! Every message goes at once, in pieces, and the receiver keeps it until a receive fits. That is
//! the least that is correct: it sets no bound on memory, and copies every message twice.
//! An mtl for a fabric that matches in hardware hands the same calls to that fabric instead.
//! `cargo doc --open -p mica-framework` describes the life cycle and the optional methods.

use std::collections::{HashMap, VecDeque};

use mica_framework::btl::{self, Header, Receiver, Sent};
use mica_framework::kit::matching::{Posted, Unexpected};
use mica_framework::mtl::prelude::*;

// A header's first word is one of these kinds, and its second word is as they say.
/// Starts a message of that length. The payload is an [`Announcement`].
const START: u64 = 0;
/// The next bytes of the message that this peer started last.
const PIECE: u64 = 1;
/// A receive has matched the synchronous send with that ticket.
const MATCHED: u64 = 2;

/// A message's context and tag, and its ticket if it is synchronous.
type Announcement = (u32, i32, Option<u64>);

/// Each field is a parameter, which `mica info` lists: `--mca mtl_demo_piece 4k`.
#[derive(Params)]
pub struct Config {
    /// Largest piece of a message, if the btl takes that much.
    #[param(default = "32KiB", range = 64.., level = 1)]
    piece: Size,
}

/// The component: the sending side, and the [`Matcher`].
pub struct Lists {
    host: Host,
    piece: usize,
    btls: Vec<btl::Module>,
    /// For each peer, an index into `btls`.
    routes: PeerMap<usize>,
    /// What waits for room, in order for each peer.
    queues: HashMap<PeerId, VecDeque<Queued>>,
    matcher: Matcher,
    last_ticket: u64,
}

enum Queued {
    Control(Header, Vec<u8>),
    /// A send, how much of it has gone, and its ticket.
    Message(Outgoing, usize, Option<u64>),
}

/// The receiving side, to which the btls deliver.
#[derive(Default)]
struct Matcher {
    posted: Posted,
    arriving: PeerMap<Message>,
    unexpected: Unexpected<Message>,
    /// Synchronous sends that have gone and are not matched yet, by ticket.
    unmatched: HashMap<u64, Outgoing>,
    /// The tickets of peers' synchronous sends that have just been matched.
    replies: Vec<(PeerId, u64)>,
    lost: PeerMap<Error>,
    /// The losses that the host has not been told of.
    unreported: Vec<(PeerId, Error)>,
}

struct Message {
    envelope: Envelope,
    ticket: Option<u64>,
    len: usize,
    bytes: Vec<u8>,
}

impl Mtl for Lists {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Self> {
        Ok(Self {
            host: host.clone(),
            piece: config.piece.0,
            btls: host.open_btls()?.modules,
            routes: PeerMap::default(),
            queues: HashMap::new(),
            matcher: Matcher::default(),
            last_ticket: 0,
        })
    }

    fn caps(&self) -> Caps {
        Caps {
            parks_sends: true,
            ..Caps::default()
        }
    }

    fn address(&self) -> Vec<u8> {
        let all: Vec<_> = self
            .btls
            .iter()
            .map(|btl| (btl.name(), btl.address()))
            .collect();
        postcard::to_stdvec(&all).unwrap_or_default()
    }

    fn send(&mut self, send: Outgoing) {
        let Envelope { context, peer, tag } = send.envelope();
        let ticket = (send.mode() == SendMode::Synchronous).then(|| self.new_ticket());
        let announcement: Announcement = (context, tag, ticket);
        let payload = postcard::to_stdvec(&announcement).unwrap_or_default();
        let queue = self.queues.entry(peer).or_default();
        queue.push_back(Queued::Control(Header(START, send.size() as u64), payload));
        queue.push_back(Queued::Message(send, 0, ticket));
        self.push_queues();
    }

    fn receive(&mut self, receive: Incoming) {
        let (matcher, pattern) = (&mut self.matcher, receive.envelope());
        match (
            matcher.unexpected.take(&pattern),
            matcher.lost.get(pattern.peer),
        ) {
            (Some(message), _) => matcher.hand_over(message.body, receive),
            (None, Some(cause)) => receive.fail(cause.clone()),
            (None, None) => matcher.posted.push(receive),
        }
        self.push_queues();
    }

    fn probe(&mut self, pattern: &Envelope, claim: bool) -> Result<Option<Found>> {
        Ok(self.matcher.unexpected.probe(pattern, claim))
    }

    fn receive_claimed(&mut self, claim: u64, receive: Incoming) {
        match self.matcher.unexpected.take_claimed(claim) {
            Ok(message) => self.matcher.hand_over(message.body, receive),
            Err(cause) => receive.fail(cause),
        }
        self.push_queues();
    }

    fn cancel(&mut self, operation: OperationId, pattern: &Envelope) {
        if let Some(receive) = self.matcher.posted.take_by_id(operation, pattern) {
            receive.cancelled();
        }
    }

    fn progress(&mut self) -> Result<usize> {
        let mut events = 0;
        for btl in &mut self.btls {
            events += btl.progress(&mut self.matcher)?;
        }
        for (peer, cause) in self.matcher.unreported.drain(..) {
            self.host.report_lost(peer, cause);
        }
        Ok(events + self.push_queues())
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.btls.iter_mut().for_each(|btl| btl.before_sleep(wait));
    }

    fn after_sleep(&mut self) {
        self.btls.iter_mut().for_each(btl::Module::after_sleep);
    }

    fn flush(&mut self) -> bool {
        self.queues.is_empty()
    }
}

impl Lists {
    fn new_ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    /// Sends what there is room for. Returns how many things happened.
    fn push_queues(&mut self) -> usize {
        for (peer, ticket) in self.matcher.replies.drain(..) {
            let reply = Queued::Control(Header(MATCHED, ticket), Vec::new());
            self.queues.entry(peer).or_default().push_back(reply);
        }
        let (mut queues, mut events) = (std::mem::take(&mut self.queues), 0);
        for (&peer, queue) in &mut queues {
            match self.route(peer) {
                Ok(route) => events += self.push(peer, route, queue),
                // The peer's address is on its way, so the queue stays parked.
                Err(cause) if cause.kind() == ErrorKind::PeerUnknown => {}
                Err(cause) => {
                    events += 1;
                    for queued in queue.drain(..) {
                        if let Queued::Message(send, ..) = queued {
                            send.fail(cause.clone());
                        }
                    }
                }
            }
        }
        queues.retain(|_, queue| !queue.is_empty());
        self.queues = queues;
        events
    }

    fn push(&mut self, peer: PeerId, route: usize, queue: &mut VecDeque<Queued>) -> usize {
        let btl = &mut self.btls[route];
        let mut events = 0;
        while let Some(queued) = queue.front_mut() {
            match queued {
                Queued::Control(header, payload) => match btl.send(peer, *header, payload) {
                    Sent::Yes => drop(queue.pop_front()),
                    _ => break,
                },
                Queued::Message(send, gone, _) => {
                    let most = self.piece.min(btl.caps().max_payload);
                    let mut piece = vec![0; most.min(send.size() - *gone)];
                    send.read(*gone, &mut piece);
                    if btl.send(peer, Header(PIECE, 0), &piece) != Sent::Yes {
                        break;
                    }
                    *gone += piece.len();
                    if *gone == send.size() {
                        match queue.pop_front() {
                            Some(Queued::Message(send, _, None)) => send.complete(),
                            Some(Queued::Message(send, _, Some(ticket))) => {
                                self.matcher.unmatched.insert(ticket, send);
                            }
                            _ => {}
                        }
                    }
                }
            }
            events += 1;
        }
        events
    }

    /// The first btl that reaches a peer; they come in the order of their exclusivity.
    fn route(&mut self, id: PeerId) -> Result<usize> {
        match (self.matcher.lost.get(id), self.routes.get(id)) {
            (Some(cause), _) => return Err(cause.clone()),
            (None, Some(&route)) => return Ok(route),
            (None, None) => {}
        }
        let peer = self.host.peer(id)?;
        let theirs: Vec<(&str, &[u8])> = postcard::from_bytes(peer.address()).context("address")?;
        for (route, btl) in self.btls.iter_mut().enumerate() {
            let of_this_btl = theirs.iter().filter(|(name, _)| *name == btl.name());
            let addresses: Vec<_> = of_this_btl.map(|(_, address)| *address).collect();
            if !addresses.is_empty() && btl.connect(&peer, &addresses).is_ok() {
                tracing::info!("{} reaches {peer}", btl.name());
                self.routes.insert(id, route);
                return Ok(route);
            }
        }
        let cause = Error::unreachable(format!("no btl reaches {peer}"));
        self.matcher.lost.insert(id, cause.clone());
        Err(cause)
    }
}

impl Matcher {
    fn hand_over(&mut self, message: Message, mut receive: Incoming) {
        let Envelope { peer, tag, .. } = message.envelope;
        self.replies
            .extend(message.ticket.map(|ticket| (peer, ticket)));
        receive.write(0, &message.bytes);
        receive.complete(peer, tag, message.len);
    }

    /// Gives a whole message to the oldest receive that it fits, or keeps it.
    fn arrived(&mut self, message: Message) {
        match self.posted.take_match(message.envelope) {
            Some(receive) => self.hand_over(message, receive),
            None => self.unexpected.push(message.envelope, message.len, message),
        }
    }
}

impl Receiver for Matcher {
    fn deliver(&mut self, peer: PeerId, Header(kind, word): Header, payload: &[u8]) {
        if kind == MATCHED {
            if let Some(send) = self.unmatched.remove(&word) {
                send.complete();
            }
        } else if let (PIECE, Some(mut message)) = (kind, self.arriving.remove(peer)) {
            message.bytes.extend_from_slice(payload);
            if message.bytes.len() < message.len {
                self.arriving.insert(peer, message);
            } else {
                self.arrived(message);
            }
        } else if let (START, Ok((context, tag, ticket))) = (kind, postcard::from_bytes(payload)) {
            let (envelope, len) = (Envelope { context, peer, tag }, word as usize);
            self.arriving.insert(
                peer,
                Message {
                    envelope,
                    ticket,
                    len,
                    bytes: Vec::new(),
                },
            );
        } else {
            self.lost(
                peer,
                Error::failed("it sent a fragment that makes no sense"),
            );
        }
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        for receive in self.posted.take_from(peer) {
            receive.fail(cause.clone());
        }
        for (_, send) in self
            .unmatched
            .extract_if(|_, send| send.envelope().peer == peer)
        {
            send.fail(cause.clone());
        }
        self.unreported.push((peer, cause.clone()));
        self.lost.insert(peer, cause);
    }
}

// Below `soft`, so that a job uses it only when asked to.
mica_framework::export_mtl!(Lists, name = "demo", priority = 1);
