//! The engine drives the selected mtl for a whole process. MPI's semantics lie above it.
//!
//! - `join` and `endpoint` make an [`Engine`], with and without a launcher; `leave` ends a job.
//! - `peers` is the one peer table, and the `modex` has the peers' addresses. `membership` adds and
//!   removes peers, `wireup` tells endpoints of each other, and the `host_monitor` finds
//!   silent hosts. With `failures` a job outlives a rank, and operations can be interrupted.
//! - `dynamic` has ports, published names, spawned jobs and the introduction of other jobs' ranks.
//! - A `listener` hands out an endpoint's address on a port.
//! - `messages` hands sends and receives to the mtl, under the one `lock`. `requeue` has the messages
//!   of receives that were dropped, which come by `give_back`.
//! - `wait` makes progress until a condition holds. It spins for as long as `backoff` says, then
//!   goes to `sleep`. Oversubscribed ranks wait on their `home_core`.
//! - `tasks` are futures that are polled as part of progress, such as nonblocking collectives. An
//!   operation's completion token (`wakeup`) puts its task in a `ready` queue (`lanes`). Futures
//!   can also await `probes`, an `event`, or a word of the `memory` that a host's ranks share.
//! - `service` is the thread that makes progress while the program is outside Mica. While messages
//!   come, futures do that on their own `executor`, as `pollers` decides; a `busy_poll` task always does.
//! - `report` tells `mica run` what the rank waits for, and what it has sent.

mod backoff;
mod bell;
mod busy_poll;
mod dynamic;
mod endpoint;
mod endpoint_state;
mod error;
mod event;
mod executor;
mod failures;
mod give_back;
mod heap;
mod home_core;
mod host_monitor;
mod host_ring;
mod join;
mod lanes;
mod leave;
mod listener;
mod lock;
mod membership;
mod memory;
mod messages;
mod modex;
mod peers;
mod pollers;
mod probes;
mod probing;
mod ready;
mod report;
mod requeue;
mod service;
mod sleep;
mod sleepers;
mod sync;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;
mod usage;
mod wait;
mod wakeup;
mod wireup;

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::thread::JoinHandle;

pub use dynamic::{Child, Link, Port};
pub use error::JoinError;
pub use event::Event;
pub use join::Parameters;
pub use lanes::Drive;
pub use lock::Lock;
pub use memory::{Segment, Sharing, Until};
pub use mica_framework::mtl::{
    ANY_TAG, Buffer, Caps, Cursor, Envelope, Found, Operation, SendMode, Status,
};
pub use mica_framework::{Counter, Error, ErrorKind, PeerId, Result, Span};
use mica_framework::{JobInfo, mtl};
use mica_registry::Registry;
pub use peers::{PeerEvent, PeerEvents};
pub use probing::Probing;
pub use report::{Label, Role};
pub use requeue::{InFlight, Probed};
pub use service::is_service_thread;
pub use threads::{biased_lock, without_signals};

use crate::backoff::Load;
use crate::peers::Peers;

/// A process's way to its peers. Clones are the same engine, and any thread may use it.
///
/// End it with [`finalize`](Self::finalize).
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    core: Lock<Core>,
    /// Counts the changes that may have completed something. Written under the lock.
    changes: Tally,
    /// Counts the program's own progress calls, by which the service thread knows that it is here.
    visits: Tally,
    lanes: lanes::Lanes,
    pollers: pollers::Pollers,
    /// Calls [`Engine::notify`].
    notifier: Waker,
    memory: memory::HostMemory,
    load: Load,
    service_bell: bell::Bell,
    /// Tells the service thread to stop watching and serve.
    hurry: AtomicBool,
    peers: Arc<Peers>,
    endpoint: endpoint_state::EndpointState,
    host_monitor: Mutex<Option<host_monitor::HostMonitor>>,
    failures: failures::state::Failures,
    other_jobs: dynamic::OtherJobs,
    job: JobInfo,
    caps: Caps,
    /// See [`mtl::Mtl::lists_queues`].
    lists_queues: bool,
    registry: Registry,
    reporter: report::Reporter,
    /// A forked child has a copy of all this, and must leave the parent's peers alone.
    process: u32,
}

/// What the lock guards.
struct Core {
    /// `None` once finalized.
    mtl: Option<mtl::Module>,
    /// The mtl has closed itself, and all calls to it fail.
    has_failed: bool,
    requeued: requeue::Requeued,
    /// How many sends are going on with nobody waiting for them, and why the first of those failed.
    detached_sends: (usize, Option<Error>),
    sleepers: sleepers::Sleepers<bell::Bell>,
    service_thread: Option<JoinHandle<()>>,
    /// The service thread is watching or serving.
    is_service_engaged: bool,
    /// The tasks that have not ended, so that closing can drop them.
    suspended: slab::Slab<Arc<wakeup::Entry>>,
    /// Passes from one future's receive to the next, until the engine closes. Making and dropping
    /// a clone for each would add a tenth to a message's time.
    spare_clone: Option<Engine>,
    probes: probes::Probes,
    watches: memory::Watches,
    /// For a hang report: the last probe that found nothing, and the count of visits then.
    vain_probe: Option<(Envelope, u64)>,
}

struct Notifier(Weak<Shared>);

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // The holder of the lock announces its changes itself.
        if let Some(shared) = self.0.upgrade().filter(|it| !it.core.is_held_here()) {
            Engine(shared).notify();
        }
    }
}

/// The name of a launcher that starts no process: see [`Engine::join_nested`].
pub const NESTED: &str = "nested";

fn is_nested(peers: &Peers) -> bool {
    (peers.modex.launcher()).is_ok_and(|it| it.name() == NESTED)
}

/// A counter with one writer at a time, so that it needs no locked instruction.
#[derive(Default)]
struct Tally(AtomicU64);

impl Tally {
    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    fn bump(&self) {
        self.0.store(self.get() + 1, Release);
    }
}

impl Engine {
    fn new(
        mtl: mtl::Module,
        job: JobInfo,
        peers: Arc<Peers>,
        registry: Registry,
        load: Load,
    ) -> Result<Self> {
        let (caps, lists_queues) = (mtl.caps(), mtl.lists_queues());
        let core = Core {
            mtl: Some(mtl),
            has_failed: false,
            requeued: requeue::Requeued::default(),
            detached_sends: (0, None),
            sleepers: sleepers::Sleepers::new(bell::Bell::new()?),
            service_thread: None,
            is_service_engaged: false,
            suspended: slab::Slab::new(),
            spare_clone: None,
            probes: probes::Probes::default(),
            watches: memory::Watches::default(),
            vain_probe: None,
        };
        let service_bell = bell::Bell::new()?;
        let notifier = |shared: &Weak<Shared>| Waker::from(Arc::new(Notifier(shared.clone())));
        let engine = Self(Arc::new_cyclic(|shared| Shared {
            core: Lock::new(core, sync::is_only_thread() && sync::enable_heavy_fence()),
            changes: Tally::default(),
            visits: Tally::default(),
            lanes: lanes::Lanes::new(&notifier(shared)),
            pollers: pollers::Pollers::default(),
            notifier: notifier(shared),
            memory: memory::HostMemory::default(),
            load,
            service_bell,
            hurry: false.into(),
            reporter: report::Reporter::new(!job.is_open && !is_nested(&peers)),
            peers,
            endpoint: Default::default(),
            host_monitor: Mutex::default(),
            failures: Default::default(),
            other_jobs: dynamic::OtherJobs::default(),
            job,
            caps,
            lists_queues,
            registry,
            process: std::process::id(),
        }));
        if job.size > 1 || job.is_open {
            engine.start_service(&mut engine.0.core.lock());
            engine.start_peer_task();
        }
        Ok(engine)
    }

    /// This process's rank, which is also its [`PeerId`]. Without a launcher it is 0.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.0.job.me.0
    }

    /// The number of ranks. Without a launcher it is 1.
    #[inline]
    pub fn size(&self) -> u32 {
        self.0.job.size
    }

    /// This process's place in its job.
    pub fn job(&self) -> &JobInfo {
        &self.0.job
    }

    /// The largest tag and context.
    #[inline]
    pub fn caps(&self) -> Caps {
        self.0.caps
    }

    /// The parameters and components that this engine was made from.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// What this process has sent, by module, peer and protocol.
    pub fn counters(&self) -> Vec<Counter> {
        self.0
            .core
            .lock()
            .mtl
            .as_ref()
            .map(mtl::Module::counters)
            .unwrap_or_default()
    }

    /// Whether [`occupied_contexts`](Self::occupied_contexts) knows of pending receives. If not,
    /// whoever posts one must keep its context from being used again.
    #[inline]
    pub fn lists_receives(&self) -> bool {
        self.0.lists_queues
    }

    /// Those of the `candidates`, and perhaps others, that have a message which no receive has
    /// matched, or [a pending receive](Self::lists_receives).
    pub fn occupied_contexts(&self, candidates: impl Iterator<Item = u32>) -> Vec<u32> {
        let core = &mut *self.0.core.lock();
        let Some(mtl) = &mut core.mtl else {
            return Vec::new();
        };
        let mut occupied = Vec::from_iter(core.requeued.contexts());
        if self.0.lists_queues {
            let receives = mtl.pending(usize::MAX).into_iter().filter(|it| !it.is_send);
            occupied.extend(receives.map(|it| it.envelope.context));
            occupied.extend(
                mtl.unmatched(usize::MAX)
                    .iter()
                    .map(|it| it.envelope.context),
            );
        } else {
            let (peer, tag) = (PeerId::ANY, ANY_TAG);
            let has_message = |&context: &u32| {
                !matches!(mtl.probe(&Envelope { context, peer, tag }, false), Ok(None))
            };
            occupied.extend(candidates.filter(has_message));
        }
        occupied
    }

    /// Up to `most` of the messages that no receive has matched, oldest first.
    pub fn unmatched(&self, most: usize) -> Vec<Found> {
        self.0
            .core
            .lock()
            .mtl
            .as_ref()
            .map(|mtl| mtl.unmatched(most))
            .unwrap_or_default()
    }

    /// Closes the mtl first: that fails its operations, so that the tasks which own them can go.
    fn close(&self) {
        let mut core = self.0.core.lock();
        core.mtl = None;
        core.spare_clone = None;
        core.requeued = requeue::Requeued::default();
        core.probes.wake_all();
        core.watches.wake_all();
        self.changed(&mut core);
        let service = core.service_thread.take();
        drop(core);
        self.stop_service(service);
        self.cancel_tasks();
        // A waiter may have looked at its task before that was dropped.
        self.changed(&mut self.0.core.lock());
        tracing::debug!("the engine has closed");
    }

    /// Something may have completed, so waiting threads should look.
    #[inline(always)]
    fn changed(&self, core: &mut Core) {
        self.0.changes.bump();
        core.wake_sleepers();
    }
}
