//! The module's sockets, behind one descriptor, and when they are worth a system call.

use std::os::fd::{AsFd, BorrowedFd};

use mica_framework::kit::Poller;
use mica_framework::kit::fd_passing::Listener;
use mica_framework::prelude::*;
use rustix::event::epoll::EventFlags;
use rustix::time::{ClockId, Timespec, clock_gettime};

/// Some 100 µs of spinning.
const ROUNDS_PER_LOOK: u32 = 1024;

/// Which socket is readable.
#[derive(Clone, Copy)]
pub enum Socket {
    Listener,
    /// Of the fifo to this peer.
    Outbound(PeerId),
    /// Of the fifo in this slot.
    Inbound(u32),
}

impl From<Socket> for u64 {
    fn from(socket: Socket) -> Self {
        match socket {
            Socket::Listener => 0,
            Socket::Outbound(peer) => 1 << 32 | u64::from(peer.0),
            Socket::Inbound(slot) => 2 << 32 | u64::from(slot),
        }
    }
}

impl From<u64> for Socket {
    fn from(token: u64) -> Self {
        match token >> 32 {
            0 => Self::Listener,
            1 => Self::Outbound(PeerId(token as u32)),
            _ => Self::Inbound(token as u32),
        }
    }
}

pub struct Sockets {
    pub listener: Listener,
    poller: Poller<Socket>,
    rounds_left: u32,
    /// The coarse clock at the last look.
    looked_at: Timespec,
}

impl Sockets {
    pub fn open(host: &Host) -> Result<Self> {
        let listener = Listener::open(host)?;
        let sockets = Self {
            listener,
            poller: Poller::new().context("epoll_create")?,
            rounds_left: 0,
            looked_at: Timespec::default(),
        };
        sockets.watch(&sockets.listener, Socket::Listener)?;
        Ok(sockets)
    }

    pub fn watch(&self, fd: impl AsFd, socket: Socket) -> Result<()> {
        self.poller
            .add(fd, socket, EventFlags::IN)
            .context("epoll_ctl")
    }

    pub fn unwatch(&self, fd: impl AsFd) {
        self.poller.remove(fd);
    }

    pub fn look_next_time(&mut self) {
        self.rounds_left = 0;
    }

    /// Counts one round of progress. If it `may_be_last` for a long time, the clock decides too.
    #[inline]
    pub fn are_due(&mut self, may_be_last: bool) -> bool {
        self.rounds_left = self.rounds_left.saturating_sub(1);
        self.rounds_left == 0
            || ((may_be_last || self.rounds_left.is_multiple_of(8))
                && clock_gettime(ClockId::MonotonicCoarse) != self.looked_at)
    }

    /// Looks for the sockets that [`next_readable`](Self::next_readable) then gives.
    pub fn look(&mut self) -> Result<()> {
        let has_news = self.poller.fetch().context("epoll_wait")?;
        self.rounds_left = if has_news { 0 } else { ROUNDS_PER_LOOK };
        self.looked_at = clock_gettime(ClockId::MonotonicCoarse);
        Ok(())
    }

    pub fn next_readable(&mut self) -> Option<Socket> {
        self.poller.take().map(|(socket, _)| socket)
    }
}

impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
