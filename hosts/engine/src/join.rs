//! Joining a job that a launcher started.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mica_framework::JobInfo;
use mica_framework::kit::{Detector, Observation, Suspicion};
use mica_framework::prelude::Size;
use mica_launch::{JOB_KEY, Launcher, failures, monitor};
use mica_registry::{Registry, Settings};

use crate::backoff::Load;
use crate::host_monitor::LOST_STATUS;
use crate::modex::{Modex, RECORD_KEY, Record, is_readable};
use crate::peers::{Facts, Key, Peers};
use crate::threads::lock;
use crate::{Engine, JoinError, PeerId, Result};

/// The engine's own parameters, whose names start with `mpi_`.
#[derive(mica_framework::Params)]
pub struct Parameters {
    /// Whether collectives use the algorithms for more ranks than cores. `auto` looks at rank 0's
    /// host. Rank 0's value holds for the job. `mpi_crowded` is another name for it.
    #[param(default = "auto", choices = ["auto", "yes", "no"], level = 5)]
    oversubscribed: String,
    /// Seconds for which a job on several hosts waits for its ranks to join; 0 for ever. Before they
    /// have, a silent host cannot be told from a rank that is late.
    #[param(default = 600, range = 0..=86400, level = 3)]
    join_timeout: u32,
    /// Seconds for which a rank waits for its host's first rank to fetch an address into av
    /// `shared`. After that it asks the launcher itself.
    #[param(default = 2, range = 1..=86400, level = 6)]
    modex_share_timeout: u32,
    /// How far glibc's `malloc` has its trim threshold raised, and its mmap threshold half as far, if a
    /// process keeps faulting in pages between long matched receives without growing. With 0, or if the
    /// program has tuned `malloc`, nothing changes.
    #[param(default = "32MiB", range = 0..=0x3c0_0000, level = 4)]
    malloc_keep: Size,
}

/// The engine of the job that a launcher started this process in, and how often it is joined.
static JOINED: Mutex<Option<(Engine, usize)>> = Mutex::new(None);

impl Engine {
    /// Joins the job that this process was started in, or makes it a job of one.
    ///
    /// `prefix` is the install whose plugins and parameter files to use.
    ///
    /// Under a launcher the engine is counted: a further call gives the same one, with the first
    /// call's settings, and it closes at the last [`finalize`](Self::finalize). Only `mica run` takes a
    /// rank back after that, so whoever may join again later keeps one count.
    pub fn join(settings: &Settings, prefix: Option<&Path>) -> Result<Self, JoinError> {
        let mut joined = lock(&JOINED);
        if let Some((engine, count)) = joined.as_mut().filter(|(it, _)| it.is_own_process()) {
            *count += 1;
            return Ok(engine.clone());
        }
        let registry = Registry::new(settings, prefix);
        let launcher = match &registry {
            Ok(registry) => registry.open_launcher()?,
            // Connect all the same, so that the launcher shows the error once for the job.
            Err(_) => {
                Registry::new(&Settings::default().environment(&[]), None)?.open_launcher()?
            }
        };
        let is_launched = launcher.name() != "singleton";
        let (mut info, nodes) = (place_in_job(&*launcher)?, launcher.place().nodes.clone());
        let failures = is_launched.then(failures::Channel::take).flatten();
        info.is_fault_tolerant = failures.is_some();
        let _span = tracing::info_span!("join", rank = info.me.0, size = info.size).entered();
        let peers = Peers::new(info, nodes, Modex::new(launcher));
        // A launcher kills a rank that closes its connection, before the caller could show the error.
        let engine =
            Self::join_as(peers.clone(), registry).inspect_err(|_| std::mem::forget(peers))?;
        failures.map_or(Ok(()), |it| engine.tolerate_failures(it))?;
        if is_launched {
            *joined = Some((engine.clone(), 1));
        }
        Ok(engine)
    }

    /// Joins a job within this process's own, whose `launcher` has the name [`NESTED`](crate::NESTED).
    /// The process may have several of its ranks.
    pub fn join_nested(
        launcher: Box<dyn Launcher>,
        settings: &Settings,
        prefix: Option<&Path>,
    ) -> Result<Self, JoinError> {
        let (info, nodes) = (place_in_job(&*launcher)?, launcher.place().nodes.clone());
        let peers = Peers::new(info, nodes, Modex::new(launcher));
        Self::join_as(peers, Registry::new(settings, prefix))
    }

    /// Whether it is from [`join_nested`](Self::join_nested).
    pub fn is_nested(&self) -> bool {
        crate::is_nested(&self.0.peers)
    }

    /// Whether [`join`](Self::join) would give this engine again.
    pub fn is_counted(&self) -> bool {
        lock(&JOINED)
            .as_ref()
            .is_some_and(|(it, _)| it.is_same(self))
    }

    /// Gives back one count, and says whether none is left.
    pub(crate) fn release(&self) -> bool {
        let mut joined = lock(&JOINED);
        let Some((_, count)) = joined.as_mut().filter(|(it, _)| it.is_same(self)) else {
            return true;
        };
        *count -= 1;
        joined.take_if(|(_, count)| *count == 0).is_some()
    }

    fn join_as(
        peers: Arc<Peers>,
        registry: mica_registry::Result<Registry>,
    ) -> Result<Self, JoinError> {
        let registry = registry?;
        let parameters: Parameters = registry.values_of("mpi")?;
        let mut selection = registry.open_mtl(peers.clone())?;
        let (job, host, caps) = (
            peers.info,
            registry.host(peers.clone()),
            selection.mtl.caps(),
        );
        let load = Load::observe(job.local_size, job.local_rank);
        let is_oversubscribed = match parameters.oversubscribed.as_str() {
            "auto" => load.is_oversubscribed(),
            answer => answer == "yes",
        };
        let record = Record::new(&selection, &registry, &host)?;
        if job.me.0 == 0 {
            (registry.warnings().iter()).for_each(|warning| monitor::report_warning(warning));
        }
        let facts = exchange(&peers, record, is_oversubscribed, parameters.join_timeout)?;
        peers.modex.open(
            &host,
            Duration::from_secs(parameters.modex_share_timeout.into()),
        )?;
        peers
            .modex
            .insert(job.me, Ok(&peers.own_record()?.to_bytes()?));
        // So ranks that disagree stop now, at a cost that does not grow with the job.
        peers.resolve(PeerId(0))?;
        // For two ranks on a host, one more request costs less than a thread to make it later.
        if !caps.parks_sends || (job.size, job.hosts) == (2, 1) {
            tracing::debug!("fetching every modex record now");
            (0..job.size).for_each(|rank| peers.modex.fetch(rank));
        }
        selection.mtl.start()?;
        if caps.starts_together {
            barrier(&peers, parameters.join_timeout)?;
        }
        peers.facts.get_or_init(|| facts);
        let engine = Self::new(selection.mtl, job, peers, registry, load)?;
        engine.monitor_hosts();
        crate::heap::set_limit(parameters.malloc_keep.0);
        // Peers may need an answer before the program's first call.
        engine.engage_service(&mut engine.0.core.lock());
        tracing::info!(
            hosts = job.hosts,
            "joined as rank {} of {}",
            job.me.0,
            job.size
        );
        Ok(engine)
    }

    /// Whether `other` is a clone of this engine.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The job as its components see it, unless this is an endpoint.
    pub fn host(&self) -> Option<mica_framework::Host> {
        (!self.0.job.is_open).then(|| self.registry().host(self.0.peers.clone()))
    }

    /// The index of the host on which a rank runs. Processes of different jobs number the hosts
    /// differently, but agree on who shares one. An endpoint counts as a host of its own.
    pub fn node_of(&self, peer: PeerId) -> u32 {
        match peer.0.checked_sub(self.0.job.size) {
            None => self.0.peers.nodes.node_of(peer.0),
            Some(other) => (self.node_of_outsider(peer)).unwrap_or(self.0.job.hosts + other),
        }
    }

    /// Whether rank 0's host has more ranks than cores for them. All ranks give the same answer,
    /// so they can choose an algorithm by it.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.0
            .peers
            .facts
            .get()
            .is_some_and(|it| it.is_oversubscribed)
    }

    /// Which of the job's programs this rank runs, from 0.
    pub fn app_number(&self) -> u32 {
        self.0.peers.facts.get().map_or(0, |it| it.app_number)
    }

    /// How many ranks the job's resources could hold, if the launcher says.
    pub fn universe_size(&self) -> Option<u32> {
        self.0.peers.facts.get()?.universe_size
    }
}

fn place_in_job(launcher: &dyn Launcher) -> Result<JobInfo> {
    let (rank, nodes) = (launcher.rank(), &launcher.place().nodes);
    let host_index = nodes.node_of(rank);
    let job = match launcher.job_name() {
        Some(name) => blake3::hash(name.as_bytes()).into(),
        None if launcher.size() == 1 => mica_framework::random()?,
        None => [0; blake3::OUT_LEN],
    };
    let job = u32::from_le_bytes(std::array::from_fn(|index| job[index]));
    Ok(JobInfo {
        name: u64::from(job) << 32 | u64::from(rank),
        hosts: nodes.node_count(),
        host_index,
        local_size: nodes.ranks_on(host_index),
        local_rank: nodes.local_rank(rank),
        ..JobInfo::on_one_host(rank, launcher.size())
    })
}

/// Publishes this rank's modex record, and learns the job's key, with one barrier.
///
/// Rank 0 also publishes a byte that says whether its host is oversubscribed, then the secret.
fn exchange(
    peers: &Peers,
    record: Record,
    is_oversubscribed: bool,
    timeout: u32,
) -> Result<Facts, JoinError> {
    let record = peers.own_record.get_or_init(|| record).to_bytes()?;
    peers.modex.launcher()?.publish(RECORD_KEY, &record)?;
    if peers.info.me.0 == 0 {
        let job = [
            &[is_oversubscribed.into()],
            &mica_framework::random::<32>()?[..],
        ]
        .concat();
        peers.modex.launcher()?.publish(JOB_KEY, &job)?;
    }
    tracing::debug!(bytes = record.len(), "published the modex record");
    barrier(peers, timeout)?;
    let mut launcher = peers.modex.launcher()?;
    let job = launcher.fetch(0, JOB_KEY)?;
    peers.key.get_or_init(|| Key::of_job(&job));
    Ok(Facts {
        is_oversubscribed: job.first() == Some(&1),
        app_number: launcher.place().app_number,
        universe_size: launcher.place().universe_size,
    })
}

/// Passes a barrier of the launcher's. Across hosts it ends the job after `timeout` seconds, as the
/// launcher would wait for ever for a host that has gone silent.
fn barrier(peers: &Peers, timeout: u32) -> Result<(), JoinError> {
    let has_ended = peers.modex.launcher()?.begin_barrier()?;
    let (detector, mut suspicion) = (
        Detector::after(timeout, "mpi_join_timeout"),
        Suspicion::default(),
    );
    let interval = detector.interval();
    while let Some(fd) = has_ended.filter(|_| peers.info.hosts > 1)
        && !peers
            .modex
            .barrier_has_ended(fd, |fd| is_readable(fd, interval))?
    {
        let late = Observation::Unanswered(&"unless it is late to call MPI_Init");
        if let Some(cause) = detector.observe(&mut suspicion, late, Instant::now()) {
            let cause = cause.within(format_args!(
                "some rank has not joined the job in {timeout} s"
            ));
            peers.modex.abort(LOST_STATUS, &cause.to_string());
            return Err(cause.into());
        }
    }
    Ok(peers.modex.launcher()?.end_barrier()?)
}
