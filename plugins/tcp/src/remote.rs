//! What a module keeps for each peer.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use mica_framework::Error;
use mica_framework::av::Handle;
use mica_framework::kit::Suspicion;
use socket2::Socket;

/// What a module knows of one peer.
#[derive(Default)]
pub struct Remote {
    pub name: u64,
    pub standing: Standing,
    pub dialer: Dialer,
    /// The connection that takes this side's fragments.
    pub sending: Option<usize>,
    /// All of them. There are several after both sides dialed at once, and where several of the
    /// peer's modules lead to this one.
    pub connections: Vec<usize>,
    /// The last serial number from each of the peer's modules.
    pub serials: Vec<(u16, u64)>,
    /// Connections in a row that have come up and soon timed out.
    pub stalls: u32,
}

/// Whether a peer can be sent to.
#[derive(Default)]
pub enum Standing {
    #[default]
    Present,
    /// To be reported as lost, once all that it sent is in.
    Leaving(Error),
    /// It has ended.
    Lost,
}

impl Remote {
    /// Records a hello's serial number, unless it is not the newest.
    pub fn take_serial(&mut self, module: u16, serial: u64) -> bool {
        match self.serials.iter_mut().find(|(known, _)| *known == module) {
            Some((_, last)) if *last >= serial => return false,
            Some((_, last)) => *last = serial,
            None => self.serials.push((module, serial)),
        }
        true
    }
}

/// An address of one of a peer's modules.
pub struct Path {
    /// The address, in the module's av.
    pub target: Handle,
    pub source: Option<IpAddr>,
    /// The index of the peer's module.
    pub module: u16,
    pub is_internal: bool,
    /// The peer is known to have listened here, so a refusal means that it has ended.
    pub is_proven: bool,
}

/// The search for a working path to one peer.
#[derive(Default)]
pub struct Dialer {
    pub paths: Vec<Path>,
    /// The index of the path that is being tried, or is next.
    pub current: usize,
    /// The connection that is being set up.
    pub attempt: Option<Socket>,
    /// When to give up the attempt, or to make the next.
    pub due: Option<Instant>,
    pub failures: Failures,
    /// Set from the report of a loss until the next connection. Each path then gets one try, and
    /// not before this time.
    pub rests_until: Option<Instant>,
}

/// The present run of failed attempts.
#[derive(Default)]
pub struct Failures {
    pub suspicion: Suspicion,
    pub count: usize,
    pub refusals_in_a_row: usize,
}

impl Dialer {
    /// Forgets past failures: the peer's host has answered.
    pub fn succeeded(&mut self) {
        self.failures = Failures::default();
    }

    /// Ends a search that has failed. The next may begin after `pause`.
    pub fn rest(&mut self, pause: Duration) {
        (self.failures, self.rests_until) = (Failures::default(), Some(Instant::now() + pause));
    }

    /// How often every path has failed.
    pub fn rounds(&self) -> u32 {
        (self.failures.count / self.paths.len()).min(7) as u32
    }
}
