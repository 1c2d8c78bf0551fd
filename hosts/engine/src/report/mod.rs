//! What a rank tells `mica run`: its [`state`] when asked, and its traffic when it finishes.
//!
//! A rank gets no signal and runs no thread for this. It hears the question when it is idle: the
//! monitor's descriptor is in its wait set, and a program that polls looks now and then.

mod state;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use mica_launch::monitor::{Monitor, Notice};
use rustix::time::{ClockId, clock_gettime};

use crate::{Engine, Envelope, PeerId};
pub use state::{Label, Role};

/// How often a program that polls looks for a question, in nanoseconds.
const LOOK_INTERVAL: i64 = 100_000_000;

type Labeller = Box<dyn Fn(Envelope, Role) -> Option<Label> + Send + Sync>;

pub struct Reporter {
    monitor: Option<&'static Monitor>,
    /// A closed descriptor is always readable, and would keep the rank from sleeping.
    has_closed: AtomicBool,
    next_look: AtomicI64,
    /// When the rank joined, if its time is to be reported.
    timed_since: Option<Instant>,
    totals: Mutex<Totals>,
    labeller: OnceLock<Labeller>,
}

/// What `--report` counts beside the mtl's traffic.
#[derive(Default)]
struct Totals {
    /// The waits that are under way, and when there last was none.
    waits: Option<(u32, Instant)>,
    /// The time in which at least one thread has waited.
    waiting: Duration,
    /// Messages and bytes through host memory, by component and peer.
    shared: BTreeMap<(&'static str, u32), (u64, u64)>,
}

impl Reporter {
    /// Only the engine of the launched job reports, not an endpoint in the same process.
    pub fn new(is_launched: bool) -> Self {
        let monitor = Monitor::get().filter(|_| is_launched);
        Self {
            monitor,
            has_closed: false.into(),
            next_look: 0.into(),
            timed_since: monitor
                .is_some_and(Monitor::wants_report)
                .then(Instant::now),
            totals: Mutex::default(),
            labeller: OnceLock::new(),
        }
    }

    /// Readable when it is time for [`Engine::answer_monitor`].
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let open = self.monitor.filter(|_| !self.has_closed.load(Relaxed));
        open.map(Monitor::as_fd)
    }

    /// Starts to time a wait. Without `--report` this reads no clock.
    #[inline(always)]
    pub fn begin_wait(&self) {
        if self.timed_since.is_some() {
            self.count_wait(1);
        }
    }

    #[inline(always)]
    pub fn end_wait(&self) {
        if self.timed_since.is_some() {
            self.count_wait(-1);
        }
    }

    #[cold]
    fn count_wait(&self, change: i32) {
        let totals = &mut *self.totals();
        let (waits, since) = totals.waits.take().unwrap_or_else(|| (0, Instant::now()));
        match waits.saturating_add_signed(change) {
            0 => totals.waiting += since.elapsed(),
            waits => totals.waits = Some((waits, since)),
        }
    }

    #[cold]
    fn count_shared(&self, component: &'static str, peer: PeerId, len: usize) {
        let mut totals = self.totals();
        let (messages, bytes) = totals.shared.entry((component, peer.0)).or_default();
        *messages += 1;
        *bytes += len as u64;
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Engine {
    /// Whether `mica run --report` has asked for this rank's traffic.
    #[inline(always)]
    pub fn is_reporting(&self) -> bool {
        self.0.reporter.timed_since.is_some()
    }

    /// Counts, for `--report`, one transfer to a peer that went through host memory and not the mtl.
    #[inline(always)]
    pub fn count_shared(&self, component: &'static str, peer: PeerId, bytes: usize) {
        if self.is_reporting() {
            self.0.reporter.count_shared(component, peer, bytes);
        }
    }

    /// Sets how a hang report names the communicator of an envelope, if it knows one.
    /// It is called without the engine's lock.
    pub fn label_envelopes(
        &self,
        labeller: impl Fn(Envelope, Role) -> Option<Label> + Send + Sync + 'static,
    ) {
        self.0.reporter.labeller.get_or_init(|| Box::new(labeller));
    }

    /// Tells `mica run` what this rank waits for, if it has asked.
    #[cold]
    pub(crate) fn answer_monitor(&self) {
        let Some(monitor) = self.0.reporter.monitor else {
            return;
        };
        match monitor.take_request() {
            Ok(true) => _ = monitor.send(&Notice::State(self.state())),
            Ok(false) => {}
            Err(_) => self.0.reporter.has_closed.store(true, Relaxed),
        }
    }

    /// For a program that polls, and so never sleeps on the monitor's descriptor.
    #[inline]
    pub(crate) fn look_at_monitor(&self) {
        let reporter = &self.0.reporter;
        if reporter.monitor.is_none() {
            return;
        }
        // This clock takes a few nanoseconds to read.
        let now = clock_gettime(ClockId::MonotonicCoarse);
        let now = now.tv_sec * 1_000_000_000 + now.tv_nsec;
        if now >= reporter.next_look.load(Relaxed) {
            reporter.next_look.store(now + LOOK_INTERVAL, Relaxed);
            self.answer_monitor();
        }
    }

    /// Sends what `mica run --report` prints.
    pub(crate) fn report_traffic(&self) {
        let reporter = &self.0.reporter;
        let Some((monitor, joined)) = reporter.monitor.zip(reporter.timed_since) else {
            return;
        };
        for counter in self.counters() {
            if counter.peer != PeerId::ANY && (counter.messages, counter.bytes) != (0, 0) {
                monitor.send(&Notice::Traffic {
                    peer: counter.peer.0,
                    component: counter.component().to_owned(),
                    messages: counter.messages,
                    bytes: counter.bytes,
                });
            }
        }
        let totals = reporter.totals();
        for (&(component, peer), &(messages, bytes)) in &totals.shared {
            monitor.send(&Notice::Traffic {
                peer,
                component: component.to_owned(),
                messages,
                bytes,
            });
        }
        monitor.send(&Notice::Time {
            waiting: totals.waiting,
            total: joined.elapsed(),
        });
    }
}
