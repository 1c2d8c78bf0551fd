//! Joining a job that a launcher started.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use mica_framework::{Context, Job, JobInfo, Mac, Peer};
use mica_launch::{JOB_KEY, Launcher, NO_JOB, NodeMap, monitor};
use mica_registry::{Registry, Settings};

use crate::backoff::Load;
use crate::card::{Card, Secret};
use crate::{Engine, Error, JoinError, PeerId, Peers, Result};

const CARD_KEY: &str = "mica.card";

/// The engine's own parameters, whose names start with `mpi_`.
#[derive(mica_framework::Params)]
pub struct Parameters {
    /// Whether collectives use the algorithms for more ranks than cores. `auto` looks at rank 0's
    /// host. Rank 0's value holds for the job.
    #[param(default = "auto", choices = ["auto", "yes", "no"], level = 5)]
    crowded: String,
    /// The default of a file's hint `cb_buffer_size`. With 0 it is 512 KiB on a local file system,
    /// and 16 MiB on any other. The value at the file's rank 0 holds.
    #[param(default = "0", range = 0..=0x4000_0000, level = 4)]
    pub file_buffer_size: mica_framework::Size,
    /// How many ranks of each host aggregate a file's collective accesses, unless the hint
    /// `cb_nodes` gives their total. The value at the file's rank 0 holds.
    #[param(default = 4, range = 1.., level = 4)]
    pub file_aggregators_per_host: u32,
}

/// The job's ranks. An address is fetched when it is first needed.
pub struct Ranks {
    launcher: Mutex<Box<dyn Launcher>>,
    nodes: NodeMap,
    info: JobInfo,
    card: OnceLock<Card>,
    secret: OnceLock<Secret>,
    is_oversubscribed: OnceLock<bool>,
    /// The ranks on other hosts whose addresses a component has asked for.
    contacts: Mutex<BTreeSet<u32>>,
}

impl Ranks {
    fn new(launcher: Box<dyn Launcher>) -> Self {
        let (rank, nodes) = (launcher.rank(), launcher.nodes().clone());
        let host_index = nodes.node_of(rank);
        let info = JobInfo {
            hosts: nodes.node_count(),
            host_index,
            local_size: nodes.ranks_on(host_index),
            local_rank: nodes.local_rank(rank),
            ..JobInfo::on_one_host(rank, launcher.size())
        };
        Self {
            launcher: Mutex::new(launcher),
            nodes,
            info,
            card: OnceLock::new(),
            secret: OnceLock::new(),
            is_oversubscribed: OnceLock::new(),
            contacts: Mutex::default(),
        }
    }

    pub fn contacts(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.contacts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn launcher(&self) -> MutexGuard<'_, Box<dyn Launcher>> {
        self.launcher.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Publishes this rank's card, and learns the secret, with one barrier.
    ///
    /// Rank 0 also publishes a byte that says whether its host is crowded, then the secret.
    fn exchange(&self, card: Card, is_oversubscribed: bool) -> Result<(), JoinError> {
        let mut launcher = self.launcher();
        launcher.publish(CARD_KEY, &self.card.get_or_init(|| card).to_bytes()?)?;
        if self.info.me.0 == 0 {
            let secret = mica_framework::random::<32>()?;
            launcher.publish(
                JOB_KEY,
                &[&[is_oversubscribed.into()], &secret[..]].concat(),
            )?;
        }
        launcher.begin_barrier()?;
        launcher.end_barrier()?;
        let job = launcher.fetch(0, JOB_KEY)?;
        if job == NO_JOB {
            return Err(mica_launch::Error::FirstRankAbsent.into());
        }
        self.is_oversubscribed
            .get_or_init(|| job.first() == Some(&1));
        self.secret.get_or_init(|| Secret::derive(&job));
        drop(launcher);
        // So ranks that disagree stop now, at a cost that does not grow with the job.
        if self.info.me.0 != 0 {
            self.card_of(0)?;
        }
        Ok(())
    }

    fn own_card(&self) -> Result<&Card> {
        (self.card.get()).ok_or_else(|| Error::failed("no address is known during open"))
    }

    /// Another rank's card, if this one can work with it.
    fn card_of(&self, rank: u32) -> Result<Card> {
        let own = self.own_card()?;
        let bytes = self.launcher().fetch(rank, CARD_KEY);
        let bytes = bytes.context("asking the launcher for an address")?;
        let [me, other] = [self.info.me.0, rank].map(|rank| format!("rank {rank}"));
        let card = own.read_other(&bytes, &me, &other)?;
        own.check_btls(&card, self.is_local(rank), &me, &other)?;
        Ok(card)
    }

    fn is_local(&self, rank: u32) -> bool {
        self.nodes.node_of(rank) == self.info.host_index
    }
}

impl Job for Ranks {
    fn info(&self) -> JobInfo {
        self.info
    }

    fn peer(&self, peer: PeerId) -> Result<Peer> {
        let (PeerId(rank), size) = (peer, self.info.size);
        let called = format!("rank {rank}");
        if rank >= size {
            return Err(Error::invalid(format_args!(
                "there is no {called} in a job of {size}"
            )));
        }
        if peer == self.info.me {
            return Ok(self.own_card()?.peer(peer, rank.into(), true, &called));
        }
        let (card, is_local) = (self.card_of(rank)?, self.is_local(rank));
        if !is_local {
            self.contacts().insert(rank);
        }
        Ok(card.peer(peer, rank.into(), is_local, &called))
    }

    fn identify(&self, name: u64) -> Option<PeerId> {
        (name < self.info.size.into()).then_some(PeerId(name as u32))
    }

    fn warn(&self, message: &str) {
        monitor::report_warning(&format!("rank {}: {message}", self.info.me.0));
    }

    fn mac(&self, message: &[u8]) -> Mac {
        match self.secret.get() {
            Some(secret) => secret.mac(message),
            // Asked too early. A code that matches no other is the safe answer.
            None => mica_framework::random().unwrap_or([0xff; 16]),
        }
    }
}

impl Engine {
    /// Joins the job that this process was started in, or makes it a job of one.
    ///
    /// `prefix` is the install whose plugins and parameter files to use.
    pub fn join(settings: &Settings, prefix: Option<&Path>) -> Result<Self, JoinError> {
        let registry = Registry::new(settings, prefix);
        let launcher = match &registry {
            Ok(registry) => registry.open_launcher()?,
            // Connect all the same, so that the launcher shows the error once for the job.
            Err(_) => {
                Registry::new(&Settings::default().environment(&[]), None)?.open_launcher()?
            }
        };
        let ranks = Arc::new(Ranks::new(launcher));
        // A launcher kills a rank that closes its connection, before the caller could show the error.
        Self::join_as(ranks.clone(), registry).inspect_err(|_| std::mem::forget(ranks))
    }

    fn join_as(
        ranks: Arc<Ranks>,
        registry: mica_registry::Result<Registry>,
    ) -> Result<Self, JoinError> {
        let registry = registry?;
        let parameters: Parameters = registry.values_of("mpi")?;
        let mut selection = registry.open_mtl(ranks.clone())?;
        if ranks.info.me.0 == 0 {
            registry
                .warnings()
                .iter()
                .for_each(|warning| monitor::report_warning(warning));
        }
        let load = Load::observe(ranks.info.local_size);
        ranks.exchange(
            Card::new(&selection, &registry, &registry.host(ranks.clone()))?,
            match parameters.crowded.as_str() {
                "auto" => load.is_oversubscribed(),
                answer => answer == "yes",
            },
        )?;
        selection.mtl.start()?;
        if selection.mtl.caps().starts_together {
            let mut launcher = ranks.launcher();
            launcher.begin_barrier()?;
            launcher.end_barrier()?;
        }
        let (job, peers) = (ranks.info, Peers::Launched(ranks));
        let engine = Self::new(selection.mtl, job, peers, registry, load)?;
        // Peers may need an answer before the program's first call.
        engine.engage_service(&mut engine.0.core.lock());
        Ok(engine)
    }

    pub(crate) fn ranks(&self) -> Option<&Ranks> {
        match &self.0.peers {
            Peers::Launched(ranks) => Some(ranks),
            Peers::Open(_) => None,
        }
    }

    /// The job as its components see it, unless no launcher started it.
    pub fn host(&self) -> Option<mica_framework::Host> {
        match &self.0.peers {
            Peers::Launched(ranks) => Some(self.registry().host(ranks.clone())),
            Peers::Open(_) => None,
        }
    }

    /// The index of the host on which a rank runs.
    pub fn node_of(&self, peer: PeerId) -> u32 {
        self.ranks().map_or(0, |ranks| ranks.nodes.node_of(peer.0))
    }

    /// Whether rank 0's host has more ranks than cores for them. All ranks give the same answer,
    /// so they can choose an algorithm by it.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.ranks()
            .is_some_and(|ranks| ranks.is_oversubscribed.get() == Some(&true))
    }

    /// Which of the job's programs this rank runs, from 0.
    pub fn app_number(&self) -> u32 {
        self.ranks()
            .map_or(0, |ranks| ranks.launcher().app_number())
    }

    /// How many ranks the job's resources could hold, if the launcher says.
    pub fn universe_size(&self) -> Option<u32> {
        self.ranks()?.launcher().universe_size()
    }
}
