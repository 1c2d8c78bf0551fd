//! The module's sockets, behind one descriptor, and when they are worth a system call.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mica_framework::handover::Listener;
use mica_framework::prelude::*;
use rustix::event::{Timespec, epoll};
use rustix::time::{ClockId, clock_gettime};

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

impl Socket {
    fn token(self) -> u64 {
        match self {
            Self::Listener => 0,
            Self::Outbound(peer) => 1 << 32 | u64::from(peer.0),
            Self::Inbound(slot) => 2 << 32 | u64::from(slot),
        }
    }

    fn from_token(token: u64) -> Self {
        match token >> 32 {
            0 => Self::Listener,
            1 => Self::Outbound(PeerId(token as u32)),
            _ => Self::Inbound(token as u32),
        }
    }
}

pub struct Sockets {
    pub listener: Listener,
    epoll: OwnedFd,
    rounds_left: u32,
    /// The coarse clock at the last look.
    looked_at: Timespec,
}

impl Sockets {
    pub fn open(host: &Host) -> Result<Self> {
        let listener = Listener::open(host)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).context("epoll_create")?;
        let sockets = Self {
            listener,
            epoll,
            rounds_left: 0,
            looked_at: Timespec::default(),
        };
        sockets.watch(&sockets.listener, Socket::Listener)?;
        Ok(sockets)
    }

    pub fn watch(&self, fd: impl AsFd, socket: Socket) -> Result<()> {
        let token = epoll::EventData::new_u64(socket.token());
        epoll::add(&self.epoll, fd, token, epoll::EventFlags::IN).context("epoll_ctl")
    }

    /// Closing is not enough, as a forked child may hold a copy.
    pub fn unwatch(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.epoll, fd);
    }

    pub fn look_next_time(&mut self) {
        self.rounds_left = 0;
    }

    /// Counts one round of progress. A program that polls rarely is served by the clock.
    #[inline]
    pub fn are_due(&mut self, is_idle: bool) -> bool {
        self.rounds_left = self.rounds_left.saturating_sub(1);
        self.rounds_left == 0
            || ((is_idle || self.rounds_left.is_multiple_of(8))
                && clock_gettime(ClockId::MonotonicCoarse) != self.looked_at)
    }

    pub fn readable(&mut self) -> impl Iterator<Item = Socket> + use<> {
        const BATCH: usize = 32;
        let mut events = [MaybeUninit::uninit(); BATCH];
        let ready = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        let mut sockets = [None; BATCH];
        for (socket, event) in sockets
            .iter_mut()
            .zip(ready.map_or(&[][..], |(ready, _)| ready))
        {
            *socket = Some(Socket::from_token({ event.data }.u64()));
        }
        self.rounds_left = if sockets[0].is_some() {
            0
        } else {
            ROUNDS_PER_LOOK
        };
        self.looked_at = clock_gettime(ClockId::MonotonicCoarse);
        sockets.into_iter().flatten()
    }
}

impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
