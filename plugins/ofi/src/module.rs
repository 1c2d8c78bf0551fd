//! The module's state, and the mtl's interface. [`send`](crate::send), [`receive`](crate::receive)
//! and [`liveness`](crate::liveness) do the work.

use std::collections::VecDeque;

use mica_framework::mtl::prelude::*;
use mica_plugin_support::{Lifelines, PeerCounts, Remains, Stash, Ticker, has_device};
use slab::Slab;

use crate::endpoint::{Completion, Endpoint, Token};
use crate::liveness::{Remote, TICK};
use crate::params::Config;
use crate::provider::{Offer, Traits, av_kind};
use crate::receive::{Receive, Receives};
use crate::send::Send;
use crate::wire::{Address, Tags};

/// Reading it in every round would slow a waiting rank's answer.
const ROUNDS_PER_CLOCK_READING: u32 = 64;

/// What a token stands for.
pub enum Request {
    Send(Send),
    Receive(Receive),
    /// An acknowledgement or a ping, with its tag.
    Signal(PeerId, u64),
    /// The receive that is kept posted for peers' signals.
    Listener,
    /// A search, and then its answer. If that claims a message, the token is the claim.
    Search(Option<Completion>),
    /// Failed with its peer, while the provider may still use the token and these bytes.
    Abandoned {
        _remains: Remains,
    },
}

/// The endpoint comes first, so that it has let go of all memory before the requests fail.
pub struct Ofi {
    pub endpoint: Endpoint,
    pub requests: Slab<Request>,
    pub receives: Receives,
    /// Unmatched messages from a provider that does not match, with their tags.
    pub stash: Stash<(u64, Vec<u8>)>,
    pub peers: PeerMap<Remote>,
    /// Peers that have a backlog.
    pub stalled: Vec<PeerId>,
    completions: Vec<Completion>,
    /// Completions that `progress` has not reported yet. A probe takes some too.
    unreported: usize,
    /// A probe has been made since the last sleep.
    is_probing: bool,
    pub tags: Tags,
    pub provider: Traits,
    pub lifelines: Lifelines,
    ticker: Ticker,
    /// Counts calls of `progress`, in a circle. The first after a sleep reads the clock.
    rounds: u32,
    pub peer_timeout: u32,
    pub traffic: PeerCounts<2>,
    address: Vec<u8>,
    pub host: Host,
}

impl Mtl for Ofi {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Self> {
        let job = host.job();
        if !config.provider_include.is_empty() && !config.provider_exclude.is_empty() {
            return Err(Error::invalid(
                "set mtl_ofi_provider_include or mtl_ofi_provider_exclude, not both",
            ));
        }
        if job.is_open {
            return Err(Error::unavailable(
                "it needs a launcher, as a tag holds the sender's rank",
            ));
        }
        let is_wanted = config.requested || !config.provider_include.is_empty();
        // EFA and Omni-Path are in the kernel's class for InfiniBand.
        if !is_wanted && !["infiniband", "cxi"].into_iter().any(has_device) {
            return Err(Error::unavailable("there is no fabric device"));
        }
        let (offer, provider) = Offer::choose(config, job)?;
        let tags = Tags::new(provider.tag_bits, job.size)?;
        let endpoint = Endpoint::open(
            offer,
            av_kind(config),
            job.size as usize,
            provider.most_packets,
        )
        .map_err(|cause| {
            let Traits { name, domain, .. } = &provider;
            cause.within(format_args!(
                "provider {name} on {domain} (mtl_ofi_domain chooses another)"
            ))
        })?;
        let (lifelines, name) = (Lifelines::open(host)?, endpoint.name()?);
        let address = Address {
            lifeline: &lifelines.address(),
            provider: &provider.name,
            endpoint: &name,
        }
        .to_bytes();
        let mut module = Self {
            endpoint,
            requests: Slab::new(),
            receives: Receives::new(&provider)?,
            stash: Stash::default(),
            peers: PeerMap::default(),
            stalled: Vec::new(),
            completions: Vec::new(),
            unreported: 0,
            is_probing: false,
            tags,
            provider,
            lifelines,
            ticker: Ticker::new(TICK),
            rounds: 0,
            peer_timeout: config.peer_timeout,
            traffic: PeerCounts::new("ofi", ["inject", "tagged"]),
            address,
            host: host.clone(),
        };
        let listener = module.requests.insert(Request::Listener);
        module.listen(listener)?;
        Ok(module)
    }

    fn start(&mut self) -> Result<()> {
        if self.provider.must_know_senders {
            // A peer that cannot be reached fails the operations that name it.
            (0..self.host.job().size).for_each(|rank| _ = self.reach(PeerId(rank)));
        }
        Ok(())
    }

    fn caps(&self) -> Caps {
        self.tags.caps()
    }

    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn try_send(&mut self, to: &Envelope, message: &[u8]) -> bool {
        self.inject(to, message)
    }

    fn send(&mut self, send: Outgoing) {
        self.start_send(send);
    }

    fn receive(&mut self, receive: Incoming) {
        self.start_receive(receive);
    }

    fn probe(&mut self, pattern: &Envelope, claim: bool) -> Result<Option<Found>> {
        self.is_probing = true;
        match self.search(pattern, claim)? {
            None if pattern.peer != PeerId::ANY => self.reach(pattern.peer).map(|_| None),
            found => Ok(found),
        }
    }

    fn receive_claimed(&mut self, claim: u64, receive: Incoming) {
        self.start_claimed_receive(claim, receive);
    }

    fn cancel(&mut self, operation: OperationId, _: &Envelope) {
        let found = self.operations().find(|&(_, id, _)| id == operation);
        match found {
            Some((token, _, pending)) if pending.is_send => self.cancel_send(token),
            Some((token, ..)) => self.cancel_receive(token),
            None => {}
        }
    }

    #[inline(always)]
    fn progress(&mut self) -> Result<usize> {
        self.take_completions()?;
        let mut events = std::mem::take(&mut self.unreported);
        if !self.stalled.is_empty() {
            events += self.retry_sends();
        }
        if self.receives.is_behind() {
            events += self.retry_receives()?;
        }
        self.rounds = (self.rounds + 1) % ROUNDS_PER_CLOCK_READING;
        if self.rounds == 1 && self.ticker.is_due() {
            events += self.tick()?;
        }
        Ok(events)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        // Providers retry and retransmit only while they are polled.
        wait.poll();
        if self.unreported > 0 {
            wait.ready();
        }
        // A probe's own answer rings the doorbell, so a rank that probes would never sleep.
        if !std::mem::take(&mut self.is_probing) {
            self.endpoint.watch_doorbell(wait);
        }
    }

    fn after_sleep(&mut self) {
        self.rounds = 0;
    }

    fn describe(&self) -> String {
        format!(
            "provider {}, domain {}",
            self.provider.name, self.provider.domain
        )
    }

    fn counters(&self) -> Vec<Counter> {
        self.traffic.counters()
    }

    fn unmatched(&self, most: usize) -> Vec<Found> {
        self.stash.oldest(most)
    }

    fn pending(&self, most: usize) -> Vec<Pending> {
        let pending = self.operations().map(|(.., pending)| pending);
        pending.take(most).collect()
    }

    fn flush(&mut self) -> bool {
        self.confirm_sends()
    }
}

impl Ofi {
    /// The caller's sends and receives that have not completed.
    pub fn operations(&self) -> impl Iterator<Item = (Token, OperationId, Pending)> {
        self.requests
            .iter()
            .filter_map(|(token, request)| match request {
                Request::Send(Send { flat, .. }) => Some((token, flat.id(), flat.pending())),
                Request::Receive(Receive { flat, .. }) => Some((token, flat.id(), flat.pending())),
                _ => None,
            })
    }

    /// Drives the provider, and acts on a batch of completions.
    #[inline(always)]
    pub fn take_completions(&mut self) -> Result<()> {
        if self.endpoint.poll(&mut self.completions)? {
            for index in 0..self.completions.len() {
                self.on_completion(self.completions[index])?;
            }
        }
        Ok(())
    }

    /// Where in `queue` the first request is whose envelope `fits`.
    pub fn position(
        &self,
        queue: &VecDeque<Token>,
        fits: impl Fn(Envelope) -> bool,
    ) -> Option<usize> {
        queue.iter().position(|&token| match &self.requests[token] {
            Request::Send(send) => fits(send.flat.envelope()),
            Request::Receive(receive) => fits(receive.flat.envelope()),
            _ => false,
        })
    }

    #[inline]
    fn on_completion(&mut self, completion: Completion) -> Result<()> {
        let token = completion.token;
        match self.requests.get_mut(token) {
            Some(Request::Receive(_)) => self.on_received(&completion),
            Some(Request::Send(_)) => self.on_sent(&completion),
            Some(&mut Request::Signal(peer, tag)) => self.on_signalled(peer, tag, &completion),
            Some(Request::Listener) => self.on_heard(&completion)?,
            Some(Request::Search(answer)) => {
                *answer = Some(completion);
                return Ok(());
            }
            Some(Request::Abandoned { .. }) => drop(self.requests.remove(token)),
            None => return Err(Error::failed("the provider completed an operation twice")),
        }
        self.unreported += 1;
        Ok(())
    }
}
