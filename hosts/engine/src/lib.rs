//! The engine drives the selected mtl for a whole process. MPI's semantics lie above it.
//!
//! - `join` and `endpoint` make an [`Engine`], with and without a launcher; `leave` ends a job.
//! - `messages` hands sends and receives to the mtl, under the one `lock`.
//! - `wait` makes progress until a condition holds. It spins for as long as `patience` says, then
//!   goes to `sleep`.
//! - `tasks` are futures that are polled as part of progress, such as nonblocking collectives.
//! - `service` is the thread that makes progress while the program is outside Mica.
//! - `report` tells `mica run` what the rank waits for, and what it has sent.

mod card;
mod endpoint;
mod error;
mod join;
mod leave;
mod lock;
mod messages;
mod patience;
mod report;
mod service;
mod sleep;
mod tasks;
mod wait;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Waker;

pub use error::JoinError;
pub use join::Parameters;
pub use mica_framework::mtl::{
    ANY_TAG, Buffer, Caps, Cursor, Envelope, Found, Operation, SendMode, Status,
};
pub use mica_framework::{Counter, Error, ErrorKind, PeerId, Result, Span};
use mica_framework::{JobInfo, mtl};
use mica_registry::Registry;
pub use report::{Label, Role};
pub use service::without_signals;
pub use tasks::Drive;

use crate::lock::Lock;
use crate::patience::Crowding;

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
    tasks: tasks::Tasks,
    crowding: Crowding,
    service_bell: sleep::Bell,
    /// Tells the service thread to stop watching and serve.
    hurry: AtomicBool,
    peers: Peers,
    job: JobInfo,
    caps: Caps,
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
    sleepers: sleep::Sleepers,
    service: service::Service,
    /// Of futures on other executors.
    wakers: Vec<Waker>,
    /// Something has changed since the oldest of them was added.
    wakers_are_due: bool,
    /// For a hang report: the last probe that found nothing, and the count of visits then.
    vain_probe: Option<(Envelope, u64)>,
}

enum Peers {
    Launched(Arc<join::Ranks>),
    Open(Arc<endpoint::Members>),
}

/// A counter with one writer at a time, so that it needs no locked instruction.
#[derive(Default)]
struct Tally(AtomicU64);

impl Tally {
    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn bump(&self) {
        self.0.store(self.get() + 1, Relaxed);
    }
}

impl Engine {
    fn new(
        mtl: mtl::Module,
        job: JobInfo,
        peers: Peers,
        registry: Registry,
        crowding: Crowding,
    ) -> Result<Self> {
        let caps = mtl.caps();
        let (sleepers, service) = (sleep::Sleepers::new()?, service::Service::default());
        Ok(Self(Arc::new(Shared {
            core: Lock::new(Core {
                mtl: Some(mtl),
                has_failed: false,
                sleepers,
                service,
                wakers: Vec::new(),
                wakers_are_due: false,
                vain_probe: None,
            }),
            changes: Tally::default(),
            visits: Tally::default(),
            tasks: tasks::Tasks::default(),
            crowding,
            service_bell: sleep::Bell::new()?,
            hurry: false.into(),
            reporter: report::Reporter::new(matches!(peers, Peers::Launched(_))),
            peers,
            job,
            caps,
            registry,
            process: std::process::id(),
        })))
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

    /// The context of each pending receive, and of each message that no receive has matched.
    pub fn occupied_contexts(&self) -> Vec<u32> {
        let core = self.0.core.lock();
        let Some(mtl) = &core.mtl else {
            return Vec::new();
        };
        let receives = mtl.pending(usize::MAX).into_iter().filter(|it| !it.is_send);
        let messages = mtl.unmatched(usize::MAX).into_iter();
        (receives.map(|it| it.envelope.context))
            .chain(messages.map(|it| it.envelope.context))
            .collect()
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

    /// Leaves the job in good order. Under a launcher, this waits for all ranks to do the same.
    ///
    /// Operations that are still in flight fail, and so does every later call.
    pub fn finalize(&self) -> Result<()> {
        if self.0.process != std::process::id() || self.0.core.lock().mtl.is_none() {
            return Ok(());
        }
        match &self.0.peers {
            Peers::Launched(ranks) => self.leave_job(ranks),
            Peers::Open(_) => self.leave_peers(),
        }
    }

    /// Closes the mtl first: that fails its operations, so that the tasks which own them can go.
    fn close(&self) {
        let mut core = self.0.core.lock();
        core.mtl = None;
        self.changed(&mut core);
        let service = core.service.take_thread();
        drop(core);
        self.stop_service(service);
        self.0.tasks.clear();
        self.wake_futures();
    }

    /// Something may have completed, so tasks are due and sleepers should look.
    #[inline(always)]
    fn changed(&self, core: &mut Core) {
        self.0.changes.bump();
        core.wakers_are_due = !core.wakers.is_empty();
        core.wake_sleepers();
    }
}
