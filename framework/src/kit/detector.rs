//! The failure detector: the one policy that decides when a peer is lost.
//!
//! A component reports each [`Observation`] of a peer, and acts on the verdict. The policy:
//!
//! - A peer whose host answers is never lost, however long the process itself computes or is stopped.
//! - Silence adds up only while this process is there to hear an answer. Time in which it was
//!   itself stopped is not held against the peer.
//! - A refusal at an address where the peer has listened means that it has ended. Elsewhere it may
//!   be a firewall's, so it counts only once every address has refused.
//!
//! The detector reads no clock and does no I/O.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind};

/// How late an observation may come before this process is taken to have been stopped.
const LATENESS: Duration = Duration::from_millis(1500);

/// What a component has seen of a peer.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    /// The peer or its host has answered.
    Answered,
    /// An answer is overdue. The text says to what, for the error.
    Unanswered(&'a dyn Display),
    /// The peer's host has refused a connection or a datagram.
    Refused {
        /// Where.
        address: &'a dyn Display,
        /// The peer is known to have listened there.
        has_listened: bool,
        /// All its other addresses have refused too.
        is_last: bool,
    },
}

/// For how long one peer has been silent. The component keeps one for each peer or link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Suspicion {
    silence: Duration,
    /// When an answer was last seen to be overdue.
    observed: Option<Instant>,
}

/// The policy, under one component's timeout.
#[derive(Clone, Copy, Debug)]
pub struct Detector {
    /// The silence after which a peer is lost.
    limit: Duration,
    interval: Duration,
    parameter: &'static str,
}

impl Detector {
    /// For a `parameter` that promises a verdict within `seconds` of a failure. The component has
    /// two [intervals](Self::interval) to notice that an answer is overdue.
    pub fn within(seconds: u32, parameter: &'static str) -> Self {
        let timeout = Duration::from_secs(seconds.into());
        Self {
            limit: timeout * 3 / 5,
            interval: timeout / 6,
            parameter,
        }
    }

    /// For a `parameter` that tolerates `seconds` of silence, or with 0 any.
    pub fn after(seconds: u32, parameter: &'static str) -> Self {
        Self {
            limit: match seconds {
                0 => Duration::MAX,
                _ => Duration::from_secs(seconds.into()),
            },
            interval: Duration::from_secs(1),
            parameter,
        }
    }

    /// The longest time between two probes of an idle peer, or two observations of a silent one.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// How much more silence would be a loss.
    pub fn time_left(&self, suspicion: &Suspicion) -> Duration {
        self.limit.saturating_sub(suspicion.silence)
    }

    /// Whether the silence has lasted long enough to be worth a costly probe of the peer's host.
    pub fn is_suspect(&self, suspicion: &Suspicion) -> bool {
        suspicion.silence >= self.limit / 2
    }

    /// Takes an observation, and gives the cause if the peer is lost. Its kind is `PeerLost` if the
    /// peer has ended, `TimedOut` if it is silent, and `Unreachable` if it is refused everywhere.
    #[inline]
    pub fn observe(
        &self,
        suspicion: &mut Suspicion,
        observation: Observation<'_>,
        now: Instant,
    ) -> Option<Error> {
        match observation {
            Observation::Answered => {
                *suspicion = Suspicion::default();
                None
            }
            Observation::Unanswered(what) => self.add_silence(suspicion, what, now),
            Observation::Refused {
                address,
                has_listened: true,
                ..
            } => Some(Error::peer_lost(format_args!(
                "it has ended: {address} is closed"
            ))),
            Observation::Refused {
                address, is_last, ..
            } => is_last.then(|| {
                Error::unreachable(format_args!(
                    "{address} is closed; it has ended, or a firewall is in the way"
                ))
            }),
        }
    }

    fn add_silence(
        &self,
        suspicion: &mut Suspicion,
        what: &dyn Display,
        now: Instant,
    ) -> Option<Error> {
        let gap = suspicion.observed.replace(now).map(|last| now - last);
        let heard = gap.filter(|&gap| gap <= self.interval + LATENESS);
        suspicion.silence += heard.unwrap_or_default();
        (suspicion.silence >= self.limit).then(|| {
            Error::new(
                ErrorKind::TimedOut,
                format_args!(
                    "it does not answer ({what}); its host or the network is down, or a firewall \
                     drops the traffic. {} sets how long to wait",
                    self.parameter
                ),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of these seconds at which the peer is lost. It answers at the negative ones.
    fn lost_at(detector: Detector, seconds: impl IntoIterator<Item = i64>) -> Option<i64> {
        let (start, mut suspicion) = (Instant::now(), Suspicion::default());
        seconds.into_iter().find(|&second| {
            let observation = match second {
                ..0 => Observation::Answered,
                _ => Observation::Unanswered(&"a probe"),
            };
            let now = start + Duration::from_secs(second.unsigned_abs());
            let verdict = detector.observe(&mut suspicion, observation, now);
            verdict.is_some_and(|cause| cause.kind() == ErrorKind::TimedOut)
        })
    }

    #[test]
    fn silence_is_a_loss_at_the_limit_and_an_answer_starts_it_again() {
        let detector = Detector::after(10, "timeout");
        assert_eq!(lost_at(detector, 0..99), Some(10));
        assert_eq!(
            lost_at(detector, (0..9).chain([-9]).chain(10..99)),
            Some(20)
        );
        assert_eq!(lost_at(Detector::after(0, "timeout"), 0..99_999), None);
    }

    #[test]
    fn a_verdict_comes_within_the_timeout_though_the_silence_is_noticed_late() {
        let detector = Detector::within(60, "timeout");
        let noticed = 2 * detector.interval().as_secs() as i64;
        assert_eq!(lost_at(detector, noticed..99), Some(56));
    }

    #[test]
    fn time_in_which_this_process_was_stopped_does_not_count() {
        let stopped = (0..=4).chain(1000..1099);
        assert_eq!(lost_at(Detector::after(10, "timeout"), stopped), Some(1006));
    }

    #[test]
    fn a_refusal_counts_where_the_peer_has_listened_or_when_all_addresses_refuse() {
        let verdict = |has_listened, is_last| {
            let refused = Observation::Refused {
                address: &"a port",
                has_listened,
                is_last,
            };
            let (detector, now) = (Detector::within(60, "timeout"), Instant::now());
            Some(
                detector
                    .observe(&mut Suspicion::default(), refused, now)?
                    .kind(),
            )
        };
        assert_eq!(verdict(true, false), Some(ErrorKind::PeerLost));
        assert_eq!(verdict(false, true), Some(ErrorKind::Unreachable));
        assert_eq!(verdict(false, false), None);
    }
}
