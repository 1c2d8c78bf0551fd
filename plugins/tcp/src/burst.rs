//! Bursts of small sends, during which Nagle's algorithm is on.
//!
//! The kernel then holds frames while an earlier one is unacknowledged. It lets them go when this
//! rank next waits, or else when the reader acknowledges, which [`Kind::Burst`] asks it to do.
//! So nothing is held for long, even if the sender goes off to compute.

use std::time::{Duration, Instant};

use socket2::Socket;

use crate::wire::Kind;

/// Larger payloads gain little from sharing a packet.
const COALESCED: usize = 2048;
/// Sends that are closer than this, with no wait between them, are a burst.
const BURST_GAP: Duration = Duration::from_micros(10);

/// After a burst this long, the next send is taken for the start of another. That saves a packet.
const LONG_BURST: usize = 8;
/// How long the reader lets a burst build up before it acknowledges.
pub const ACK_DELAY: Duration = Duration::from_micros(150);

/// Sends the acknowledgement that the kernel would delay for 40 ms. Later ones are delayed again,
/// as each would release a packet of only a few frames.
pub fn acknowledge(socket: &Socket) {
    socket.set_tcp_quickack(true).ok();
    socket.set_tcp_quickack(false).ok();
}

/// The sender's side.
#[derive(Default)]
pub struct Burst {
    /// When the last send ended, and in which turn.
    last: Option<(Instant, u64)>,
    is_on: bool,
    /// The frames that have followed the first of this burst, or of the last one.
    followers: usize,
}

impl Burst {
    /// The kind of frame for a payload of `len` bytes. `turn` counts the calls of `progress`.
    #[inline]
    pub fn kind(&self, len: usize, turn: u64) -> Kind {
        let is_expected = !self.is_on && self.followers >= LONG_BURST;
        let follows = |(at, then): (Instant, u64)| {
            then == turn && (self.is_untimed() || at.elapsed() < BURST_GAP)
        };
        match len <= COALESCED && (is_expected || self.last.is_some_and(follows)) {
            true => Kind::Burst,
            false => Kind::Data,
        }
    }

    /// Whether the kernel may hold the next frame back.
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Follows each write, so that the frame that the kernel waits on is itself a `Burst`.
    #[inline]
    pub fn written(&mut self, socket: &Socket, kind: Kind, turn: u64) {
        self.followers = if self.is_on { self.followers + 1 } else { 0 };
        self.switch(socket, kind == Kind::Burst);
        if !self.is_untimed() {
            self.last = Some((Instant::now(), turn));
        }
    }

    /// Within a burst, only some gaps are worth two readings of the clock.
    #[inline]
    fn is_untimed(&self) -> bool {
        self.is_on && !self.followers.is_multiple_of(LONG_BURST)
    }

    /// Sends what the kernel holds.
    pub fn end(&mut self, socket: &Socket) {
        self.switch(socket, false);
    }

    #[inline]
    fn switch(&mut self, socket: &Socket, on: bool) {
        if self.is_on != on && socket.set_tcp_nodelay(!on).is_ok() {
            self.is_on = on;
        }
    }
}
