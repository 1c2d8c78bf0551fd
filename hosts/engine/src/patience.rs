//! How long a waiting thread keeps its core.
//!
//! Spinning is fastest if nothing else wants the core, and slowest if the awaited rank does. The
//! number of ranks does not tell which, as they may all be asleep, and other jobs count too. So a
//! waiter yields now and then, and asks the kernel whether another thread ran. While one does, it
//! yields at once.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity};

/// Waking up takes some 30 µs, which is lost in a wait of this length.
const SPIN_ALONE: Duration = Duration::from_millis(2);
/// Where spinning costs others their turn, or the job its CPU quota.
const SPIN_SHARING: Duration = Duration::from_micros(200);
/// The service thread shares its cores with a program that computes.
const SPIN_IN_BACKGROUND: Duration = Duration::from_micros(40);
/// Longer than a round trip over loopback TCP.
const BETWEEN_YIELDS: Duration = Duration::from_micros(30);
const ROUNDS_PER_CLOCK_READING: u32 = 32;
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// What is known of the competition for this process's cores.
pub struct Crowding {
    /// This host's ranks outnumber their cores.
    outnumbered: bool,
    /// They outnumber the cgroup's quota, which a yield does not reveal.
    rationed: bool,
    /// Another thread ran during a recent yield.
    contended: AtomicBool,
    yields: AtomicU32,
}

impl Crowding {
    pub fn observe(local_ranks: u32) -> Self {
        let count = |cores: rustix::io::Result<CpuSet>| cores.map_or(1, |cores| cores.count());
        let own = count(sched_getaffinity(None));
        // A pinned rank's own mask says nothing of the others'; its launcher's covers them all.
        let joint = own.max(count(sched_getaffinity(rustix::process::getppid())));
        let allowed = std::thread::available_parallelism().map_or(1, NonZero::get) as u32;
        let rationed = allowed < own && allowed < local_ranks;
        let outnumbered = local_ranks > joint;
        Self {
            outnumbered,
            rationed,
            contended: outnumbered.into(),
            yields: 0.into(),
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.outnumbered || self.rationed
    }

    /// For a program that polls by itself, and has found nothing.
    #[inline]
    pub fn let_others_run(&self) {
        if self.contended.load(Relaxed) || self.count_yield().is_multiple_of(1024) {
            self.give_way();
        }
    }

    fn count_yield(&self) -> u32 {
        // Threads may lose each other's counts, which only shifts the next look.
        let count = self.yields.load(Relaxed).wrapping_add(1);
        self.yields.store(count, Relaxed);
        count
    }

    fn give_way(&self) {
        // Asking costs two more system calls, so a contended thread asks only now and then.
        if self.contended.load(Relaxed) && !self.count_yield().is_multiple_of(16) {
            return std::thread::yield_now();
        }
        let before = forced_switches();
        std::thread::yield_now();
        // A fair scheduler may pick the caller again once or twice although others are waiting.
        let others_ran = (0..3).any(|_| {
            forced_switches() != before || {
                std::thread::yield_now();
                false
            }
        });
        self.contended.store(others_ran, Relaxed);
    }
}

/// How often this thread has been taken off its core while it could still run.
fn forced_switches() -> i64 {
    // SAFETY: `rusage` is plain integers, and the call only fills it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nivcsw
    }
}

/// One wait's progress from spinning through yielding to sleeping.
pub struct Patience<'a> {
    crowding: &'a Crowding,
    longest_spin: Duration,
    rounds: u32,
    /// When the idleness was first timed, and when the core was last offered.
    times: Option<(Instant, Instant)>,
    /// Zero until the thread has slept since anything last happened.
    nap: Duration,
    has_slept: bool,
}

impl<'a> Patience<'a> {
    #[inline]
    pub fn new(crowding: &'a Crowding) -> Self {
        let longest_spin = if crowding.rationed {
            SPIN_SHARING
        } else {
            SPIN_ALONE
        };
        Self {
            crowding,
            longest_spin,
            rounds: 0,
            times: None,
            nap: Duration::ZERO,
            has_slept: false,
        }
    }

    pub fn in_background(crowding: &'a Crowding) -> Self {
        Self {
            longest_spin: SPIN_IN_BACKGROUND,
            ..Self::new(crowding)
        }
    }

    /// Something has happened, so more may follow.
    #[inline]
    pub fn renew(&mut self) {
        (self.rounds, self.times, self.nap) = (0, None, Duration::ZERO);
    }

    /// Passes one idle round, and says whether it is time to sleep.
    #[inline]
    pub fn has_run_out(&mut self) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        let contended = self.crowding.contended.load(Relaxed);
        let is_due = contended || self.rounds.is_multiple_of(ROUNDS_PER_CLOCK_READING);
        !self.nap.is_zero() || (is_due && self.look_at_clock(contended))
    }

    fn look_at_clock(&mut self, contended: bool) -> bool {
        let now = Instant::now();
        let (idle_since, last_yield) = self.times.get_or_insert((now, now));
        let limit = if contended {
            self.longest_spin.min(SPIN_SHARING)
        } else {
            self.longest_spin
        };
        if now - *idle_since > limit {
            return true;
        }
        if contended || now - *last_yield > BETWEEN_YIELDS {
            *last_yield = now;
            self.crowding.give_way();
        }
        false
    }

    /// How long to sleep if a module has to be polled. Each nap is longer than the last.
    pub fn next_nap(&mut self) -> Duration {
        self.has_slept = true;
        self.nap = (self.nap + self.nap / 2).clamp(FIRST_NAP, LONGEST_NAP);
        self.nap
    }

    #[inline]
    pub fn has_slept(&self) -> bool {
        self.has_slept
    }
}
