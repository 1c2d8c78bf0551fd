//! Slow, periodic work inside a progress loop.

use std::time::Duration;

use crate::WaitSet;
use rustix::time::{ClockId, clock_gettime};

/// Comes due once in each period. Asking costs a few nanoseconds.
pub struct Ticker {
    period: Duration,
    next: Duration,
}

impl Ticker {
    /// A ticker that first comes due one `period` from now.
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            next: now() + period,
        }
    }

    /// Whether a period has passed since this last answered true. A process that was stopped
    /// sees one tick and not many, so counting ticks never blames a peer for that time.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let now = now();
        let due = now >= self.next;
        if due {
            self.next = now + self.period;
        }
        due
    }

    /// Ends the coming sleep in time for the next tick.
    pub fn before_sleep(&self, wait: &mut WaitSet) {
        wait.within(self.next.saturating_sub(now()) + CLOCK_LAG);
    }
}

/// The coarse clock is behind by up to one of the kernel's ticks.
const CLOCK_LAG: Duration = Duration::from_millis(10);

#[inline]
fn now() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
