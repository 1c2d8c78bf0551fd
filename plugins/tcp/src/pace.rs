//! When the module's epoll set is worth a system call.
//!
//! While one connection has all the traffic, `recv` on it is the quickest way to learn of more.
//! While several have, epoll is. While none has, calls are rare, so that a spinning rank's other
//! modules are not held up.

use rustix::time::{ClockId, Timespec, clock_gettime};

/// Arrivals in a row that make a connection the busy one.
const STREAK: u32 = 3;
/// Arrivals in a row, with no sleep, after which it is worth taking out of the epoll set.
const LONG_STREAK: u32 = 64;
/// Turns without traffic after which the module counts as idle.
const SPIN_TURNS: u32 = 4096;
/// Turns between calls to epoll while one connection is busy, and while none is.
const BUSY_PERIOD: u32 = 64;
const IDLE_PERIOD: u32 = 128;

/// Decides where each turn of `progress` looks.
#[derive(Default)]
pub struct Pace {
    /// The connection of the last arrival, and how many in a row it has had.
    latest: Option<(usize, u32)>,
    /// Turns left until the module counts as idle.
    spins_left: u32,
    /// Turns left until epoll is due.
    countdown: u32,
    /// The kernel's tick at the last call to epoll, for programs that take turns rarely.
    tick: Timespec,
}

impl Pace {
    /// Starts a turn, and returns the connection to read without asking epoll.
    #[inline]
    pub fn begin_turn(&mut self) -> Option<usize> {
        self.spins_left = self.spins_left.saturating_sub(1);
        self.countdown = self.countdown.saturating_sub(1);
        self.busy()
    }

    /// Whether this turn should ask epoll. Unless `is_urgent`, that is not worth delaying what the
    /// busy connection has just brought.
    #[inline]
    pub fn take_poll(&mut self, is_urgent: bool, has_news: bool) -> bool {
        let period = match (self.busy(), self.spins_left) {
            (Some(_), _) => BUSY_PERIOD,
            (None, 0) => IDLE_PERIOD,
            (None, _) => 0,
        };
        let tick = clock_gettime(ClockId::MonotonicCoarse);
        let is_due = period == 0 || (self.countdown == 0 && !has_news);
        if !(is_urgent || is_due || tick != self.tick) {
            return false;
        }
        (self.countdown, self.tick) = (period, tick);
        true
    }

    /// Something was sent or set up, so an answer is likely.
    #[inline]
    pub fn stir(&mut self) {
        self.spins_left = SPIN_TURNS;
    }

    /// Makes the next turn ask epoll.
    pub fn hurry(&mut self) {
        self.tick = Timespec::default();
    }

    /// Bytes have arrived on a connection.
    #[inline]
    pub fn arrived(&mut self, key: usize) {
        self.latest = match self.latest {
            Some((latest, streak)) if latest == key => Some((key, LONG_STREAK.min(streak + 1))),
            _ => Some((key, 1)),
        };
        self.stir();
    }

    /// Whether the busy connection has been so for long.
    #[inline]
    pub fn is_steady(&self) -> bool {
        self.latest.is_some_and(|(_, streak)| streak == LONG_STREAK)
    }

    /// A sleep is coming, or the busy connection is needed in the epoll set for another reason.
    pub fn unsettle(&mut self) {
        self.latest = self.latest.map(|(key, streak)| (key, streak.min(STREAK)));
    }

    /// A fragment has gone out on a connection. Unless that is the busy one, several are in use.
    #[inline]
    pub fn sent(&mut self, key: usize) {
        self.latest.take_if(|(latest, _)| *latest != key);
        self.stir();
    }

    #[inline]
    fn busy(&self) -> Option<usize> {
        let (key, streak) = self.latest?;
        (streak >= STREAK && self.spins_left > 0).then_some(key)
    }
}
