//! The mtl interface, over the state and the btl modules.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use mica_framework::btl::Module;
use mica_framework::mtl::prelude::*;
use mica_framework::{Btls, Span};

use crate::params::Config;
use crate::state::State;
use crate::wire::{Kind, Words};
use crate::{routes, window};

pub struct Soft {
    /// By falling exclusivity. First, so that devices let go of buffers before operations fail.
    modules: Vec<Module>,
    state: State,
    has_background_module: bool,
    /// When to greet the peers that are awaited; `None` on one host, which cannot go silent.
    next_greeting: Option<Instant>,
}

const BETWEEN_GREETINGS: Duration = Duration::from_secs(3);

impl Soft {
    /// Gives the btls what a call has left for them.
    #[inline]
    fn work_off(&mut self) -> usize {
        if self.state.has_work() {
            self.state.work_off(&mut self.modules)
        } else {
            0
        }
    }
}

#[cold]
fn blame(module: &Module, cause: Error) -> Error {
    cause.within(format_args!("btl {}", module.name()))
}

impl Mtl for Soft {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Self> {
        let Btls {
            mut modules,
            passed_over,
        } = host.open_btls()?;
        modules.sort_by_key(|module| Reverse(module.exclusivity()));
        let has_background_module = modules.iter().any(|module| module.caps().background);
        let state = State::new(config, host, &modules, passed_over);
        Ok(Self {
            modules,
            state,
            has_background_module,
            next_greeting: host
                .job()
                .spans_hosts()
                .then(|| Instant::now() + BETWEEN_GREETINGS),
        })
    }

    fn caps(&self) -> Caps {
        Caps::default()
    }

    fn address(&self) -> Vec<u8> {
        routes::address(self.state.budget.share, &self.modules)
    }

    #[inline(always)]
    fn try_send(&mut self, to: &Envelope, message: &[u8]) -> bool {
        self.state.try_send(&mut self.modules, to, message)
    }

    fn send(&mut self, send: Outgoing) {
        self.state.send(&mut self.modules, send);
        self.work_off();
    }

    #[inline(always)]
    fn receive(&mut self, receive: Incoming) {
        self.state.receive(receive);
        self.work_off();
    }

    fn probe(&mut self, pattern: &Envelope, claim: bool) -> Result<Option<Found>> {
        self.state.probe(pattern, claim)
    }

    fn receive_claimed(&mut self, claim: u64, receive: Incoming) {
        match self.state.unexpected.is_claimed(claim as usize) {
            true => self.state.receive_from_slot(claim as usize, receive),
            false => receive.fail(Error::invalid("no such message has been claimed")),
        }
        self.work_off();
    }

    fn cancel(&mut self, operation: OperationId, envelope: &Envelope) {
        match self.state.posted.take_by_id(operation, envelope) {
            Some(receive) => receive.cancelled(),
            None => self.state.cancel_send(operation, envelope),
        }
        self.work_off();
    }

    #[inline(always)]
    fn progress(&mut self) -> Result<usize> {
        let (mut events, mut place) = (0, 0);
        while let Some(&index) = self.state.polled.get(place) {
            let module = &mut self.modules[index];
            self.state.calling = index;
            events += module
                .progress(&mut self.state)
                .map_err(|cause| blame(module, cause))?;
            place += 1;
        }
        Ok(events + self.work_off())
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.state.warn_of_refusal(wait);
        if let Some(due) = self.next_greeting.filter(|_| !self.state.posted.is_empty()) {
            let now = Instant::now();
            if due <= now {
                self.next_greeting = Some(now + BETWEEN_GREETINGS);
                self.state.greet_awaited_peers();
            }
            wait.within(due.saturating_duration_since(now));
        }
        self.modules
            .iter_mut()
            .for_each(|module| module.before_sleep(wait));
    }

    fn after_sleep(&mut self) {
        self.modules.iter_mut().for_each(Module::after_sleep);
    }

    #[inline]
    fn is_busy(&self) -> bool {
        let State {
            posted,
            rendezvous,
            transfers,
            backlog,
            ..
        } = &self.state;
        self.has_background_module
            || self.state.assemblies > 0
            || !(posted.is_empty()
                && backlog.is_empty()
                && rendezvous.is_empty()
                && transfers.is_empty())
    }

    fn describe(&self) -> String {
        let mut names: Vec<_> = self.modules.iter().map(Module::name).collect();
        names.dedup();
        format!("btl {}", names.join(", "))
    }

    fn counters(&self) -> Vec<Counter> {
        let routes = self
            .state
            .peers
            .iter()
            .flat_map(|(id, peer)| peer.channel.routes.iter().map(move |route| (id, route)));
        let own = routes.flat_map(|(id, route)| route.counters(id, &self.modules));
        own.chain(self.modules.iter().flat_map(Module::counters))
            .collect()
    }

    fn pending(&self, most: usize) -> Vec<Pending> {
        let State {
            posted,
            rendezvous,
            peers,
            backlog,
            ..
        } = &self.state;
        let matched = rendezvous.receives.values().map(|it| &it.receive);
        let receives = posted.iter().chain(matched).map(Incoming::pending);
        let offered = rendezvous.sends.values().map(|it| &it.send);
        let queued = backlog
            .iter()
            .filter_map(|&peer| peers.get(peer))
            .flat_map(|peer| &peer.sends);
        let sends = offered.chain(queued).map(Outgoing::pending);
        receives.chain(sends).take(most).collect()
    }

    fn lists_queues(&self) -> bool {
        true
    }

    fn take_posted(&mut self, message: &Envelope) -> Option<Incoming> {
        self.state.posted.take_match(*message)
    }

    fn track(&mut self, receive: OperationId, is_tracked: bool) {
        match is_tracked {
            true => self.state.tracked.insert(receive, None),
            false => self.state.tracked.remove(&receive),
        };
    }

    fn match_of(&self, receive: OperationId) -> Option<Arrival> {
        *self.state.tracked.get(&receive)?
    }

    fn order_of(&self, message: &Found) -> Option<u64> {
        self.state.unexpected.order_of(message.claim as usize)
    }

    fn unmatched(&self, most: usize) -> Vec<Found> {
        let unexpected = &self.state.unexpected;
        unexpected
            .in_order()
            .into_iter()
            .take(most)
            .map(|slot| unexpected.describe(slot))
            .collect()
    }

    fn flush(&mut self) -> bool {
        let is_open = self.state.host.job().is_open;
        let at_risk = self.state.peers.iter().filter(|(_, peer)| {
            peer.failure.is_none() && !peer.is_removed && peer.channel.has_frames_at_risk(is_open)
        });
        let at_risk: Vec<_> = at_risk.map(|(id, _)| id).collect();
        for &peer in &at_risk {
            if self.state.peer(peer).channel.should_query() {
                self.state
                    .queue_control(peer, Kind::Query, 0, Words::default());
            }
        }
        self.work_off();
        at_risk.is_empty()
            && self
                .state
                .backlog
                .iter()
                .all(|&peer| self.state.peers.get(peer).is_none_or(|it| it.is_removed))
    }

    fn add_peer(&mut self, peer: PeerId) -> Result<()> {
        let added = self.state.add_peer(&mut self.modules, peer);
        self.work_off();
        added
    }

    fn remove_peer(&mut self, peer: PeerId) {
        self.state.remove_peer(peer);
        self.work_off();
    }

    fn expose(&mut self, memory: Span) -> Result<Vec<u8>> {
        window::expose(&mut self.modules, memory)
    }

    fn conceal(&mut self, key: &[u8]) {
        window::conceal(&mut self.modules, key);
    }

    fn put(&mut self, send: Outgoing, key: &[u8], offset: u64) {
        self.state.put(&mut self.modules, send, key, offset);
        self.work_off();
    }

    fn get(&mut self, receive: Incoming, key: &[u8], offset: u64) {
        self.state.get(&mut self.modules, receive, key, offset);
        self.work_off();
    }
}
