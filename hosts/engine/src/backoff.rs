//! The spin and back-off policy: how long a waiting thread keeps its core.
//!
//! Spinning is fastest if nothing else wants the core, and slowest if the awaited rank does. The
//! number of ranks does not tell which, as they may all be asleep, and other jobs count too. So a
//! waiter yields now and then, and asks the kernel whether another thread ran. While one does, it
//! yields at once. But a yield to a thread that computes loses a whole time slice, whereas a sleeper
//! gets its core back when woken. After repeated losses yields are banned for a while: the waiter spins
//! briefly, and sleeps.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::thread::sched_getaffinity;

use crate::home_core::HomeCore;

/// Waking up takes some 30 µs, which is lost in a wait of this length.
const SPIN_ALONE: Duration = Duration::from_millis(2);
/// Where spinning costs others their turn, or the job its CPU quota.
const SPIN_SHARING: Duration = Duration::from_micros(200);
/// With many ranks to a core, one turn of all may outlast that. Sleeping then would cost every
/// message a wake-up.
const TURNS_OVERSUBSCRIBED: u32 = 8;
/// The service thread shares its cores with a program that computes.
const SPIN_IN_BACKGROUND: Duration = Duration::from_micros(40);
/// Longer than a round trip over loopback TCP.
pub const BETWEEN_YIELDS: Duration = Duration::from_micros(30);
const ROUNDS_PER_CLOCK_READING: u32 = 32;
/// Asking whether another thread ran costs two more system calls.
const YIELDS_PER_QUESTION: u32 = 16;
/// Two ranks can yield to each other for long while another core is idle. A wake-up moves one there.
const YIELDS_PER_SLEEP: u32 = 512;
/// A yield that takes this long has gone to a thread that computes.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// With many ranks to a core it must also outlast a short turn of each, or all would sleep, and every
/// message would cost a wake-up.
const SHORT_TURN: Duration = Duration::from_micros(250);
/// From so many ranks to a core, a yield is long because the others have work, and none is a loss.
/// Sleepers would each be woken for every single message, with a cold cache.
const MANY_TO_A_CORE: u32 = 8;
/// One loss proves nothing, as any rank starts or touches fresh memory now and then. A loss adds
/// this to a score, and any other yield takes 1 from it.
const LOSS_SCORE: u32 = 4;
const SCORE_FOR_BAN: u32 = 3 * LOSS_SCORE;
/// Not yielding for this many times the loss keeps such losses to a few percent.
const YIELD_BAN_FACTOR: u32 = 32;
const LONGEST_YIELD_BAN: Duration = Duration::from_millis(200);
/// Before sleeping in place of a yield, where the awaited rank may need this very core.
const SPIN_OVERSUBSCRIBED: Duration = Duration::from_micros(2);
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// What is known of the competition for this process's cores.
pub struct Load {
    /// This host's ranks outnumber their cores.
    oversubscribed: bool,
    /// They outnumber the cgroup's quota, which a yield does not reveal.
    throttled: bool,
    /// Another thread ran during a recent yield.
    contended: AtomicBool,
    yields: AtomicU32,
    /// Threads that are in a yield now.
    yielding: AtomicU32,
    ranks_per_core: u32,
    /// See [`LOSS_SCORE`].
    losses: AtomicU32,
    /// Only if ranks outnumber the cores.
    home: Option<HomeCore>,
    began: Instant,
    /// Microseconds after `began` until which a waiter sleeps where it would have yielded.
    yield_ban_ends: AtomicU64,
}

impl Load {
    pub fn observe(local_ranks: u32, local_rank: u32) -> Self {
        let cores = sched_getaffinity(None).unwrap_or_default();
        let own = cores.count().max(1);
        // A pinned rank's own mask says nothing of the others'; its launcher's covers them all.
        let joint =
            own.max(sched_getaffinity(rustix::process::getppid()).map_or(0, |it| it.count()));
        let allowed = std::thread::available_parallelism().map_or(1, NonZero::get) as u32;
        let throttled = allowed < own && allowed < local_ranks;
        let oversubscribed = local_ranks > joint;
        tracing::debug!(
            local_ranks,
            cores = joint,
            oversubscribed,
            throttled,
            "back-off policy"
        );
        Self {
            oversubscribed,
            throttled,
            contended: oversubscribed.into(),
            yields: 0.into(),
            yielding: 0.into(),
            ranks_per_core: local_ranks / joint,
            losses: 0.into(),
            home: HomeCore::among(&cores, local_rank).filter(|_| oversubscribed && own == joint),
            began: Instant::now(),
            yield_ban_ends: 0.into(),
        }
    }

    pub fn is_oversubscribed(&self) -> bool {
        self.oversubscribed || self.throttled
    }

    /// Whether another thread has lately wanted this one's core.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.contended.load(Relaxed)
    }

    /// Whether a thread that waits or polls has lent its core, and will make progress when it is back.
    pub fn has_yielding_thread(&self) -> bool {
        self.yielding.load(Relaxed) > 0
    }

    /// How long a thread that is in a yield now may well stay there.
    pub fn time_to_next_turn(&self) -> Duration {
        TIME_SLICE * self.ranks_per_core * u32::from(self.has_yielding_thread())
    }

    /// For a program that polls by itself, and has found nothing.
    #[inline]
    pub fn yield_if_contended(&self) {
        if self.contended.load(Relaxed) || self.count_yield().is_multiple_of(1024) {
            self.offer_core(Instant::now());
        }
    }

    /// Yields, unless that has lately lost time slices.
    pub fn offer_core(&self, now: Instant) {
        // Where ranks outnumber the cores, the one that keeps the core is the awaited one.
        if self.oversubscribed || !self.is_yield_banned(now) {
            self.yield_and_measure(now);
        }
    }

    fn count_yield(&self) -> u32 {
        // Threads may lose each other's counts, which only shifts the next look.
        let count = self.yields.load(Relaxed).wrapping_add(1);
        self.yields.store(count, Relaxed);
        count
    }

    fn is_yield_banned(&self, now: Instant) -> bool {
        (now - self.began).as_micros() < self.yield_ban_ends.load(Relaxed).into()
    }

    /// Yields, and learns from it. False means that sleeping is the better way this time.
    fn yield_and_measure(&self, now: Instant) -> bool {
        let count = self.contended.load(Relaxed).then(|| self.count_yield());
        self.yielding.fetch_add(1, Relaxed);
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
            if let Some(home) = (self.home.as_ref()).filter(|_| others_ran && count.is_some()) {
                home.return_to();
            }
        }
        self.yielding.fetch_sub(1, Relaxed);
        let (lost, score) = (now.elapsed(), self.losses.load(Relaxed));
        let is_loss = lost > TIME_SLICE.max(SHORT_TURN * self.ranks_per_core)
            && self.ranks_per_core < MANY_TO_A_CORE;
        let score = match is_loss {
            true => (score + LOSS_SCORE).min(SCORE_FOR_BAN),
            false => score.saturating_sub(1),
        };
        self.losses.store(score, Relaxed);
        if score == SCORE_FOR_BAN {
            tracing::trace!(
                ?lost,
                "yields lose time slices, so waits will sleep instead"
            );
            let until = now - self.began + (lost * YIELD_BAN_FACTOR).min(LONGEST_YIELD_BAN);
            self.yield_ban_ends.store(until.as_micros() as u64, Relaxed);
        }
        count.is_none_or(|count| !count.is_multiple_of(YIELDS_PER_SLEEP))
    }
}

/// How often this thread has been taken off its core while it could still run.
fn forced_switches() -> i64 {
    crate::usage::of(libc::RUSAGE_THREAD).ru_nivcsw
}

/// One wait's progress from spinning through yielding to sleeping.
pub struct Backoff<'a> {
    load: &'a Load,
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

impl<'a> Backoff<'a> {
    #[inline]
    pub fn new(load: &'a Load) -> Self {
        let longest_spin = if load.throttled {
            SPIN_SHARING
        } else {
            SPIN_ALONE
        };
        Self {
            load,
            longest_spin,
            rounds: 0,
            fewest_yields: if load.oversubscribed {
                TURNS_OVERSUBSCRIBED
            } else {
                0
            },
            yields: 0,
            times: None,
            nap: Duration::ZERO,
            has_slept: false,
        }
    }

    pub fn in_background(load: &'a Load) -> Self {
        Self {
            longest_spin: SPIN_IN_BACKGROUND,
            fewest_yields: 0,
            ..Self::new(load)
        }
    }

    /// Something has happened, so more may follow.
    #[inline]
    pub fn reset(&mut self) {
        (self.rounds, self.yields, self.times, self.nap) = (0, 0, None, Duration::ZERO);
    }

    /// Passes one idle round, and says whether it is time to sleep.
    #[inline]
    pub fn should_sleep(&mut self) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        let contended = self.load.contended.load(Relaxed);
        let is_due = contended || self.rounds.is_multiple_of(ROUNDS_PER_CLOCK_READING);
        !self.nap.is_zero() || (is_due && self.check_clock(contended))
    }

    fn check_clock(&mut self, contended: bool) -> bool {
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
        if self.load.is_yield_banned(now) {
            return now - *idle_since
                > if self.load.oversubscribed {
                    SPIN_OVERSUBSCRIBED
                } else {
                    BETWEEN_YIELDS
                };
        }
        if contended || now - *last_yield > BETWEEN_YIELDS {
            (*last_yield, self.yields) = (now, self.yields + 1);
            return !self.load.yield_and_measure(now);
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
