//! What ends a sleep besides the components: a thread's bell, a descriptor, or a deadline.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use mica_framework::{Context, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::sleepers::Ring;

/// Ends one thread's sleep.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(Self)
            .context("eventfd")
    }

    /// Sleeps until it rings, or for `timeout`. Says whether it rang.
    pub fn wait(&self, timeout: Duration) -> bool {
        let has_rung = block(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(timeout));
        if has_rung {
            self.silence();
        }
        has_rung
    }
}

impl Ring for Bell {
    fn ring(&self) {
        // The only failure is a full counter, and then it rings already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Says whether a descriptor is ready. A signal ends the sleep early, which callers allow for.
pub fn block(fds: &mut [PollFd<'_>], timeout: Option<Duration>) -> bool {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    poll(fds, timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

/// What ends a wait besides the components.
#[derive(Clone, Copy, Default)]
pub struct Alarm<'a> {
    pub fd: Option<BorrowedFd<'a>>,
    pub deadline: Option<Instant>,
}

impl Alarm<'_> {
    pub fn has_rung(&self) -> bool {
        let is_readable = |fd| block(&mut [PollFd::new(&fd, PollFlags::IN)], Some(Duration::ZERO));
        self.deadline
            .is_some_and(|deadline| deadline <= Instant::now())
            || self.fd.is_some_and(is_readable)
    }
}
