//! The wrapper around one btl module.

use std::collections::BTreeMap;
use std::time::Instant;

use mica_framework::layer::prelude::*;

use crate::params::Config;
use crate::schedule::{Fault, Schedule};

pub struct Faults {
    config: Config,
    own_name: u64,
    links: PeerMap<Link>,
    /// The peers whose links are stalled, so that `progress` passes over the others.
    stalled: Vec<PeerId>,
    /// How many faults of each kind have been injected.
    counts: BTreeMap<&'static str, u64>,
}

/// The way to one peer.
struct Link {
    schedule: Schedule,
    state: State,
}

enum State {
    /// The next fragment has yet to draw its fault.
    Ready,
    /// The next fragment has had its draw, and goes as soon as the module takes it.
    Cleared,
    /// Stalled until the next `progress`, which reports the fault.
    Hit(Fault),
    /// Stalled behind a fragment that goes at `due`; `None` once it only waits for room.
    Holding {
        due: Option<Instant>,
        header: Header,
        payload: Vec<u8>,
    },
    /// Nothing passes either way any more.
    Lost,
}

impl Layer for Faults {
    type Params = Config;

    fn open(config: &Config, host: &Host, below: &Below) -> Result<Option<Self>> {
        let is_named = config
            .btls
            .iter()
            .any(|name| name.eq_ignore_ascii_case(below.name()));
        Ok((is_named || config.btls.is_empty()).then(|| Self {
            config: config.clone(),
            own_name: host.job().name,
            links: PeerMap::default(),
            stalled: Vec::new(),
            counts: BTreeMap::new(),
        }))
    }

    fn caps(&self, below: Caps) -> Caps {
        let (delays, interrupts) = (self.config.delay > 0, self.config.interrupt > 0);
        Caps {
            interruptible: below.interruptible || interrupts,
            background: below.background || delays || interrupts,
            ..below
        }
    }

    fn format(&self) -> Option<String> {
        None
    }

    fn connect(&mut self, peer: &Peer) -> Result<()> {
        // The low half of a name is the rank; the rest differs from run to run.
        let [from, to] = [self.own_name, peer.name].map(|name| u64::from(name as u32));
        let (schedule, state) = (Schedule::new(self.config.seed, from, to), State::Ready);
        self.links.insert(peer.id, Link { schedule, state });
        Ok(())
    }

    fn send(&mut self, below: &mut Below, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        let Some(link) = self.links.get_mut(to) else {
            return below.send(to, header, payload);
        };
        let fault = match link.state {
            State::Ready => link.schedule.next_fragment(&self.config),
            State::Cleared => None,
            _ => return Sent::Full,
        };
        let Some(fault) = fault else {
            let sent = below.send(to, header, payload);
            link.state = if sent == Sent::Yes {
                State::Ready
            } else {
                State::Cleared
            };
            return sent;
        };
        let (kind, sent);
        (kind, sent, link.state) = match fault {
            Fault::Refuse => ("refused", Sent::Full, State::Hit(fault)),
            Fault::Interrupt => ("interrupted", Sent::Yes, State::Hit(fault)),
            Fault::Lose => ("lost", Sent::Full, State::Hit(fault)),
            Fault::Delay(delay) => {
                let (due, payload) = (Some(Instant::now() + delay), payload.to_vec());
                (
                    "delayed",
                    Sent::Yes,
                    State::Holding {
                        due,
                        header,
                        payload,
                    },
                )
            }
        };
        self.stalled.push(to);
        self.count(kind, to);
        sent
    }

    fn deliver(&mut self, above: &mut Above<'_, '_>, from: PeerId, header: Header, payload: &[u8]) {
        if !(self.links.get(from)).is_some_and(|link| matches!(link.state, State::Lost)) {
            above.deliver(from, header, payload);
        }
    }

    fn lost(&mut self, above: &mut Above<'_, '_>, peer: PeerId, cause: Error) {
        // A held fragment goes down with its link.
        if let Some(link) = self.links.get_mut(peer)
            && matches!(link.state, State::Holding { .. })
        {
            link.state = State::Ready;
            self.stalled.retain(|&stalled| stalled != peer);
        }
        above.lost(peer, cause);
    }

    fn forget(&mut self, peer: PeerId) {
        self.links.remove(peer);
    }

    fn progress(&mut self, below: &mut Below, above: &mut Above<'_, '_>) -> Result<usize> {
        let before = self.stalled.len();
        self.stalled.retain(|&peer| {
            let link = self.links.get_mut(peer);
            link.is_some_and(|link| !link.resume(peer, below, above))
        });
        Ok(before - self.stalled.len())
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        for link in self.stalled.iter().filter_map(|&peer| self.links.get(peer)) {
            match link.state {
                State::Holding { due: Some(due), .. } => {
                    wait.within(due.saturating_duration_since(Instant::now()));
                }
                // The module has refused it, and so wakes the host when there is room.
                State::Holding { due: None, .. } => {}
                _ => wait.ready(),
            }
        }
    }

    fn passes_rma(&self) -> bool {
        true
    }

    fn before_rma(&mut self, peer: PeerId) -> Result<()> {
        let link = self.links.get_mut(peer);
        if link.is_some_and(|link| link.schedule.fails_transfer(&self.config)) {
            self.count("failed", peer);
            return Err(Error::failed(CAUSE));
        }
        Ok(())
    }

    fn after_rma(&mut self, peer: PeerId) -> Result<()> {
        self.before_rma(peer)
    }

    fn counters(&self) -> Vec<Counter> {
        let counter =
            |(kind, &count): (&&str, _)| Counter::new("faults", kind, PeerId::ANY, count, 0);
        self.counts.iter().map(counter).collect()
    }
}

const CAUSE: &str = "a fault that layer faults has injected";

impl Faults {
    fn count(&mut self, kind: &'static str, peer: PeerId) {
        tracing::debug!("{kind} on the way to peer {}", peer.0);
        *self.counts.entry(kind).or_default() += 1;
    }
}

impl Link {
    /// Ends a stall if its time has come, and says whether it has.
    fn resume(&mut self, peer: PeerId, below: &mut Below, above: &mut Above<'_, '_>) -> bool {
        self.state = match &mut self.state {
            State::Holding {
                due,
                header,
                payload,
            } => {
                *due = due.filter(|&due| Instant::now() < due);
                if due.is_some() || below.send(peer, *header, payload) != Sent::Yes {
                    return false;
                }
                State::Ready
            }
            State::Hit(Fault::Interrupt) => {
                above.interrupted(peer, Error::failed(CAUSE));
                // The first fragment on a new link passes.
                State::Cleared
            }
            State::Hit(Fault::Lose) => {
                above.lost(peer, Error::peer_lost(CAUSE));
                State::Lost
            }
            _ => State::Cleared,
        };
        true
    }
}
