//! How much may be in flight, and how long an answer should take.

use std::time::Duration;

use crate::wire::MOST_SEGMENTS;

const FIRST_LIMIT: usize = 16;
/// Enough for later datagrams to reveal a loss, with no wait for the timer.
const LEAST_LIMIT: usize = 4;

/// The congestion limit (TCP's cwnd), in segments. It doubles each round trip until the first loss; from then
/// on it grows by one each round trip, and a round trip with losses takes 30% off.
pub struct Congestion {
    size: usize,
    /// The size up to which it doubles.
    threshold: usize,
    /// Acknowledgements toward the next step.
    credit: usize,
    /// Losses of datagrams up to this number have been paid for.
    recovered: u64,
}

impl Default for Congestion {
    fn default() -> Self {
        Self {
            size: FIRST_LIMIT,
            threshold: MOST_SEGMENTS,
            credit: 0,
            recovered: 0,
        }
    }
}

impl Congestion {
    pub fn size(&self) -> usize {
        self.size
    }

    /// `count` segments have arrived, of `flying`. A limit that is hardly used proves nothing.
    pub fn arrived(&mut self, count: usize, flying: usize) {
        if flying * 2 < self.size {
            return;
        }
        if self.size < self.threshold {
            self.size = self.threshold.min(self.size + count);
        } else {
            self.credit += count;
            if self.credit >= self.size {
                (self.size, self.credit) = (MOST_SEGMENTS.min(self.size + 1), 0);
            }
        }
    }

    /// Datagram `number` was lost, and `latest` is the last that was sent.
    pub fn lost(&mut self, number: u64, latest: u64) {
        if number > self.recovered {
            self.size = LEAST_LIMIT.max(self.size * 7 / 10);
            (self.threshold, self.credit, self.recovered) = (self.size, 0, latest);
        }
    }

    /// Nothing has got through for long, so what is known of the path is out of date.
    pub fn restart(&mut self) {
        self.size = self.size.min(FIRST_LIMIT);
    }
}

/// The smoothed round trip and its variation, as TCP keeps them (RFC 6298).
#[derive(Default)]
pub struct RoundTrip(Option<(Duration, Duration)>);

impl RoundTrip {
    const UNMEASURED: Duration = Duration::from_millis(2);
    const LEAST_MARGIN: Duration = Duration::from_micros(20);

    pub fn measured(&mut self, sample: Duration) {
        self.0 = Some(match self.0 {
            None => (sample, sample / 2),
            Some((mean, spread)) => (
                (mean * 7 + sample) / 8,
                (spread * 3 + mean.abs_diff(sample)) / 4,
            ),
        });
    }

    /// The time after which an answer is overdue.
    pub fn bound(&self) -> Duration {
        self.0.map_or(Self::UNMEASURED, |(mean, spread)| {
            mean + Self::LEAST_MARGIN.max(spread * 4)
        })
    }
}
