//! The module's one epoll descriptor, and when it is worth a system call.
//!
//! While one connection has all the traffic, `recv` on it is the quickest way to learn of more.
//! While several have, epoll is. While none has, calls are rare, so that a spinning rank's other
//! modules are not held up.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mica_framework::PeerId;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{ClockId, Timespec, clock_gettime};

/// Events from one call to epoll.
const BATCH: usize = 64;
/// Arrivals in a row that make a connection the busy one.
const STREAK: u32 = 3;
/// Arrivals in a row, with no sleep, after which it is worth taking out of the epoll set.
const LONG_STREAK: u32 = 64;
/// Turns without traffic after which the module counts as idle.
const PATIENCE: u32 = 4096;
/// Turns between calls to epoll while one connection is busy, and while none is.
const BUSY_PERIOD: u32 = 64;
const IDLE_PERIOD: u32 = 128;

/// What a descriptor in the set belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    Listener,
    Stranger(usize),
    Dial(PeerId),
    Connection(usize),
}

impl Token {
    fn pack(self) -> EventData {
        EventData::new_u64(match self {
            Self::Listener => 0,
            Self::Stranger(key) => (key as u64) << 2 | 1,
            Self::Dial(peer) => u64::from(peer.0) << 2 | 2,
            Self::Connection(key) => (key as u64) << 2 | 3,
        })
    }

    fn unpack(data: EventData) -> Self {
        let key = data.u64() >> 2;
        match data.u64() & 3 {
            0 => Self::Listener,
            1 => Self::Stranger(key as usize),
            2 => Self::Dial(PeerId(key as u32)),
            _ => Self::Connection(key as usize),
        }
    }
}

/// An epoll set.
pub struct Poller {
    epoll: OwnedFd,
    events: Vec<(Token, EventFlags)>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            events: Vec::with_capacity(BATCH),
        })
    }

    pub fn add(&self, socket: impl AsFd, token: Token, interest: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, socket, token.pack(), interest)?)
    }

    pub fn change(&self, socket: impl AsFd, token: Token, interest: EventFlags) -> io::Result<()> {
        Ok(epoll::modify(&self.epoll, socket, token.pack(), interest)?)
    }

    /// Closing is not enough: a forked child may hold the socket open.
    pub fn remove(&self, socket: impl AsFd) {
        epoll::delete(&self.epoll, socket).ok();
    }

    /// Fetches a batch of events without waiting, for [`next`](Self::next).
    pub fn fetch(&mut self) -> io::Result<()> {
        let mut batch = [MaybeUninit::<Event>::uninit(); BATCH];
        let fetched = match epoll::wait(&self.epoll, &mut batch, Some(&Timespec::default())) {
            Err(Errno::INTR) => return Ok(()),
            outcome => outcome?.0,
        };
        let unpack = |event: &Event| (Token::unpack(event.data), event.flags);
        self.events.extend(fetched.iter().map(unpack));
        Ok(())
    }

    /// An event of the batch. Its token may have been closed, or reused, since the fetch.
    pub fn next(&mut self) -> Option<(Token, EventFlags)> {
        self.events.pop()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// Decides where each turn of `progress` looks.
#[derive(Default)]
pub struct Pace {
    /// The connection of the last arrival, and how many in a row it has had.
    latest: Option<(usize, u32)>,
    /// Turns left until the module counts as idle.
    patience: u32,
    /// Turns left until epoll is due.
    countdown: u32,
    /// The kernel's tick at the last call to epoll, for programs that take turns rarely.
    tick: Timespec,
}

impl Pace {
    /// Starts a turn, and returns the connection to read without asking epoll.
    #[inline]
    pub fn begin_turn(&mut self) -> Option<usize> {
        self.patience = self.patience.saturating_sub(1);
        self.countdown = self.countdown.saturating_sub(1);
        self.busy()
    }

    /// Whether this turn should ask epoll. Unless `is_urgent`, that is not worth delaying what the
    /// busy connection has just brought.
    #[inline]
    pub fn take_poll(&mut self, is_urgent: bool, has_news: bool) -> bool {
        let period = match (self.busy(), self.patience) {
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
        self.patience = PATIENCE;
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
        (streak >= STREAK && self.patience > 0).then_some(key)
    }
}
