//! How long a waiting thread keeps its core.
//!
//! Spinning is fastest if nothing else wants the core, and slowest if the awaited rank does. The
//! number of ranks does not tell which, as they may all be asleep, and other jobs count too. So a
//! waiter yields now and then, and asks the kernel whether another thread ran. While one does, it
//! yields at once. But a yield to a thread that computes loses a whole time slice, whereas a sleeper
//! gets its core back when woken. After such a loss the waiter is *shy* for a while: it spins
//! briefly, and sleeps.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity};

/// Waking up takes some 30 µs, which is lost in a wait of this length.
const SPIN_ALONE: Duration = Duration::from_millis(2);
/// Where spinning costs others their turn, or the job its CPU quota.
const SPIN_SHARING: Duration = Duration::from_micros(200);
/// With many ranks to a core, one turn of all may outlast that. Sleeping then would cost every
/// message a wake-up.
const TURNS_OUTNUMBERED: u32 = 8;
/// The service thread shares its cores with a program that computes.
const SPIN_IN_BACKGROUND: Duration = Duration::from_micros(40);
/// Longer than a round trip over loopback TCP.
const BETWEEN_YIELDS: Duration = Duration::from_micros(30);
const ROUNDS_PER_CLOCK_READING: u32 = 32;
/// Asking whether another thread ran costs two more system calls.
const YIELDS_PER_QUESTION: u32 = 16;
/// Two ranks can yield to each other for long while another core is idle. A wake-up moves one there.
const YIELDS_PER_SLEEP: u32 = 512;
/// A yield that takes this long has gone to a thread that computes.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// Not yielding for this many times the loss keeps such losses to a few percent.
const SHY_FACTOR: u32 = 32;
const LONGEST_SHYNESS: Duration = Duration::from_millis(200);
/// Before sleeping in place of a yield, where the awaited rank may need this very core.
const SPIN_OUTNUMBERED: Duration = Duration::from_micros(2);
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
    began: Instant,
    /// Microseconds after `began` until which a waiter sleeps where it would have yielded.
    shy_until: AtomicU64,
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
            began: Instant::now(),
            shy_until: 0.into(),
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.outnumbered || self.rationed
    }

    /// For a program that polls by itself, and has found nothing.
    #[inline]
    pub fn let_others_run(&self) {
        if self.contended.load(Relaxed) || self.count_yield().is_multiple_of(1024) {
            let now = Instant::now();
            // Where ranks outnumber the cores, the one that keeps the core is the awaited one.
            if self.outnumbered || !self.is_shy(now) {
                self.give_way(now);
            }
        }
    }

    fn count_yield(&self) -> u32 {
        // Threads may lose each other's counts, which only shifts the next look.
        let count = self.yields.load(Relaxed).wrapping_add(1);
        self.yields.store(count, Relaxed);
        count
    }

    fn is_shy(&self, now: Instant) -> bool {
        (now - self.began).as_micros() < self.shy_until.load(Relaxed).into()
    }

    /// Yields, and learns from it. False means that sleeping is the better way this time.
    fn give_way(&self, now: Instant) -> bool {
        let count = self.contended.load(Relaxed).then(|| self.count_yield());
        if count.is_some_and(|count| !count.is_multiple_of(YIELDS_PER_QUESTION)) {
            std::thread::yield_now();
        } else {
            let before = forced_switches();
            // A fair scheduler may pick the caller again once or twice although others are waiting.
            let others_ran = (0..3).any(|_| {
                std::thread::yield_now();
                forced_switches() != before
            });
            self.contended.store(others_ran, Relaxed);
        }
        let lost = now.elapsed();
        if lost > TIME_SLICE {
            let until = now - self.began + (lost * SHY_FACTOR).min(LONGEST_SHYNESS);
            self.shy_until.store(until.as_micros() as u64, Relaxed);
        }
        count.is_none_or(|count| !count.is_multiple_of(YIELDS_PER_SLEEP))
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
    /// How often it yields before it sleeps, at the least, and how often it has.
    fewest_yields: u32,
    yields: u32,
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
            fewest_yields: if crowding.outnumbered {
                TURNS_OUTNUMBERED
            } else {
                0
            },
            yields: 0,
            times: None,
            nap: Duration::ZERO,
            has_slept: false,
        }
    }

    pub fn in_background(crowding: &'a Crowding) -> Self {
        Self {
            longest_spin: SPIN_IN_BACKGROUND,
            fewest_yields: 0,
            ..Self::new(crowding)
        }
    }

    /// Something has happened, so more may follow.
    #[inline]
    pub fn renew(&mut self) {
        (self.rounds, self.yields, self.times, self.nap) = (0, 0, None, Duration::ZERO);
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
        if now - *idle_since > limit && (self.yields >= self.fewest_yields || !contended) {
            return true;
        }
        if self.crowding.is_shy(now) {
            return now - *idle_since
                > if self.crowding.outnumbered {
                    SPIN_OUTNUMBERED
                } else {
                    BETWEEN_YIELDS
                };
        }
        if contended || now - *last_yield > BETWEEN_YIELDS {
            (*last_yield, self.yields) = (now, self.yields + 1);
            return !self.crowding.give_way(now);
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
