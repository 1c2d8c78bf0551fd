//! A module's descriptors, behind one.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::retry_on_intr;

/// Events from one call to epoll.
const BATCH: usize = 64;

/// An epoll set. A `T` says what a descriptor in it belongs to.
pub struct Poller<T> {
    epoll: OwnedFd,
    /// The rest of the batch, last event first.
    events: Vec<(T, EventFlags)>,
}

impl<T: From<u64> + Into<u64>> Poller<T> {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            events: Vec::with_capacity(BATCH),
        })
    }

    /// Starts to watch `socket`.
    pub fn add(&self, socket: impl AsFd, token: T, interest: EventFlags) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            socket,
            EventData::new_u64(token.into()),
            interest,
        )?)
    }

    /// Watches `socket` for something else.
    pub fn change(&self, socket: impl AsFd, token: T, interest: EventFlags) -> io::Result<()> {
        Ok(epoll::modify(
            &self.epoll,
            socket,
            EventData::new_u64(token.into()),
            interest,
        )?)
    }

    /// Stops watching `socket`. Closing is not enough: a forked child may hold it open.
    pub fn remove(&self, socket: impl AsFd) {
        epoll::delete(&self.epoll, socket).ok();
    }

    /// Fetches a batch of events for [`take`](Self::take), without waiting. Says whether it has any.
    pub fn fetch(&mut self) -> io::Result<bool> {
        let mut batch = [MaybeUninit::<Event>::uninit(); BATCH];
        let unpack = |event: &Event| (event.data.u64().into(), event.flags);
        self.events.clear();
        retry_on_intr(|| {
            let (fetched, _) = epoll::wait(&self.epoll, &mut batch, Some(&Timespec::default()))?;
            self.events.extend(fetched.iter().rev().map(unpack));
            Ok(!self.events.is_empty())
        })
        .map_err(Into::into)
    }

    /// An event of the batch. Its token may have been closed, or reused, since the fetch.
    pub fn take(&mut self) -> Option<(T, EventFlags)> {
        self.events.pop()
    }
}

impl<T> AsFd for Poller<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
