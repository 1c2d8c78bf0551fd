//! All that the mtl knows. It lies apart from the btl modules, whose callbacks change it.

use std::collections::{HashMap, VecDeque};

use mica_framework::btl::Module;
use mica_framework::mtl::prelude::*;

use crate::budget::{Budget, Credit};
use crate::channel::Channel;
use crate::direct::Transfers;
use crate::matching::{Posted, Unexpected};
use crate::method::Chooser;
use crate::params::Config;
use crate::receive::Assembly;
use crate::rendezvous::{Rendezvous, Stream};
use crate::store::Store;
use crate::wire::{Kind, Words};

pub struct State {
    pub host: Host,
    pub passed_over: String,
    pub budget: Budget,
    /// See [`Config::lend_from`]. `None` where peers can be removed, which would end a send while
    /// its pages are still on their way.
    pub lend_from: Option<usize>,
    pub peers: PeerMap<PeerState>,
    /// The peers that have something to send.
    pub backlog: Vec<PeerId>,
    /// Whether any peer was ever lost or removed. Until then a receive need not look.
    pub has_failures: bool,
    /// Why a job's receives from any source fail: the sender may be on a host that has gone silent.
    pub silence: Option<Error>,
    /// How many peers have an [`Assembly`].
    pub assemblies: usize,
    pub posted: Posted,
    pub unexpected: Unexpected,
    /// The receives whose matches the host may ask for.
    pub tracked: HashMap<OperationId, Option<Arrival>>,
    pub store: Store,
    pub rendezvous: Rendezvous,
    pub transfers: Transfers,
    pub chooser: Chooser,
    /// Holds a piece of a message that is not contiguous.
    pub packed: Vec<u8>,
    /// The modules at which something can arrive: those with an address, and those in use.
    pub polled: Vec<usize>,
    /// For each module, whether its links can break without loss.
    pub interruptible: Vec<bool>,
    /// The module whose callbacks are running.
    pub calling: usize,
}

/// A frame that carries no message.
pub struct Control {
    pub kind: Kind,
    pub word: u64,
    pub payload: Words,
}

/// Made when a peer is first sent to or heard from.
#[derive(Default)]
pub struct PeerState {
    pub channel: Channel,
    /// Messages shorter than this may skip the queues. It is 0 unless they are empty and the
    /// channel is sound.
    pub express_below: usize,
    pub eager_limit: usize,
    /// What this side may use of the peer's budget.
    pub credit: Credit,
    /// What the peer has used of this side's budget, and that is free again.
    pub freed: usize,
    /// What it has been lent beyond its share.
    pub debt: usize,

    pub is_in_backlog: bool,
    pub controls: VecDeque<Control>,
    pub sends: VecDeque<Outgoing>,
    /// How far the first of them has gone, if it is going in pieces.
    pub pieces_sent: Option<usize>,
    pub streams: VecDeque<Stream>,
    /// The eager message whose pieces are arriving.
    pub assembly: Option<Assembly>,
    /// The receive that the next frame, a `Lent` one, has matched while it is still arriving.
    pub claimed: Option<Incoming>,

    /// The size from which put and get are tried; `None` without them, or once they have failed.
    pub direct_from: Option<usize>,
    /// For errors, once connected.
    pub name: Option<String>,
    pub is_removed: bool,
    pub has_removed_us: bool,
    pub failure: Option<Error>,
}

impl PeerState {
    /// Why nothing can be sent to this peer or awaited from it.
    pub fn refusal(&self, peer: PeerId) -> Option<Error> {
        let removal = |how| Some(Error::peer_lost(format_args!("peer {} {how}", peer.0)));
        match self {
            Self {
                failure: Some(cause),
                ..
            } => Some(cause.clone()),
            Self {
                is_removed: true, ..
            } => removal("has been removed"),
            Self {
                has_removed_us: true,
                ..
            } => removal("has removed this endpoint"),
            _ => None,
        }
    }
}

impl State {
    pub fn new(config: &Config, host: &Host, modules: &[Module], passed_over: String) -> Self {
        Self {
            host: host.clone(),
            passed_over,
            budget: Budget::new(config, host.job()),
            lend_from: (!host.job().is_open).then_some(config.lend_from.0),
            peers: PeerMap::default(),
            backlog: Vec::new(),
            has_failures: false,
            silence: None,
            assemblies: 0,
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            tracked: HashMap::new(),
            store: Store::default(),
            rendezvous: Rendezvous::default(),
            transfers: Transfers::default(),
            chooser: Chooser::new(config.forced_method()),
            packed: Vec::new(),
            polled: (0..modules.len())
                .filter(|&index| !modules[index].address().is_empty())
                .collect(),
            interruptible: modules
                .iter()
                .map(|module| module.caps().interruptible)
                .collect(),
            calling: 0,
        }
    }

    #[inline]
    pub fn peer(&mut self, peer: PeerId) -> &mut PeerState {
        self.peers.get_or_insert_with(peer, PeerState::default)
    }

    /// The peer's state, for queueing something to it.
    pub fn enlist(&mut self, peer: PeerId) -> &mut PeerState {
        let state = self.peers.get_or_insert_with(peer, PeerState::default);
        state.express_below = 0;
        if !std::mem::replace(&mut state.is_in_backlog, true) {
            self.backlog.push(peer);
        }
        state
    }

    pub fn queue_control(&mut self, to: PeerId, kind: Kind, word: u64, payload: Words) {
        self.enlist(to).controls.push_back(Control {
            kind,
            word,
            payload,
        });
    }

    /// Whether something waits for the btl modules.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.backlog.is_empty() || self.rendezvous.has_matches() || self.transfers.has_work()
    }
}
