//! The limit on open files, for modules that need a descriptor for each peer.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Error;

/// What is left to the program and to other modules.
const MARGIN: u64 = 64;

/// The descriptors that a module will hold if it talks to all its peers.
#[derive(Clone, Copy, Debug)]
pub struct Need(u64);

impl Need {
    /// For a descriptor that is not held for long.
    pub const NONE: Self = Self(0);

    /// Raises the soft limit by `count` if that would take a large part of it.
    pub fn reserve(count: u64) -> Self {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        if let Some(soft) = current.filter(|&soft| soft < 4 * (count + MARGIN)) {
            let current = Some((soft + count + MARGIN).min(maximum.unwrap_or(u64::MAX)));
            // If it stays low, `explain` says so when a descriptor is really refused.
            let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
        }
        Self(count)
    }

    /// The error for a failed `call`, with the limit to set if that was the cause.
    pub fn explain(self, call: &str, cause: impl Into<io::Error>) -> Error {
        let cause = cause.into();
        if Errno::from_io_error(&cause) != Some(Errno::MFILE) {
            return Error::failed(format_args!("{call}: {cause}"));
        }
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Error::failed(format_args!(
            "{call}: the limit of {limit} open files is too low; this job needs {} (ulimit -n)",
            limit.saturating_add(MARGIN).max(self.0 + MARGIN)
        ))
    }
}

/// Lets a listener sit out a passing lack of descriptors. The connection stays queued meanwhile.
#[derive(Debug, Default)]
pub struct Shortage(Cell<Option<(Instant, Instant)>>);

impl Shortage {
    /// A limit that is too low for the job still ends it with an error, after this long.
    const RETRY_TIME: Duration = Duration::from_secs(3);

    /// Whether `cause` is a lack of descriptors that has not lasted long yet.
    pub fn may_pass(&self, cause: impl Into<io::Error>) -> bool {
        let now = Instant::now();
        let ongoing = self
            .0
            .get()
            .filter(|&(_, last)| now - last < Self::RETRY_TIME);
        let first = ongoing.map_or(now, |(first, _)| first);
        self.0.set(Some((first, now)));
        let is_lack = matches!(
            Errno::from_io_error(&cause.into()),
            Some(Errno::MFILE | Errno::NFILE)
        );
        is_lack && now - first < Self::RETRY_TIME
    }
}
