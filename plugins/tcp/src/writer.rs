//! Frames into a socket.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::ops::Range;
use std::time::{Duration, Instant};

use mica_framework::btl::Header;
use mica_framework::pool::{Fragment, Limits, Pool};
use rustix::net::SendFlags;
use socket2::Socket;

use crate::wire::{Kind, Prefix};

/// Up to this size, copying a payload behind its prefix is cheaper than a vectored write.
const JOINED: usize = 4096;
/// Larger payloads gain little from sharing a packet.
const COALESCED: usize = 2048;
/// Sends that are closer than this, with no wait between them, are a burst.
const BURST_GAP: Duration = Duration::from_micros(10);

const NO_SIGNAL: SendFlags = SendFlags::NOSIGNAL;

/// The memory that a module's writers share.
pub struct Buffers {
    joined: Box<[u8; Prefix::SIZE + JOINED]>,
    /// For what a socket did not take: the eager class, then the max class.
    pools: [Pool; 2],
}

impl Buffers {
    pub fn new(max_payload: usize, limits: Limits) -> Self {
        Self {
            joined: Box::new([0; _]),
            pools: [JOINED, max_payload].map(|size| Pool::new(Prefix::SIZE + size, limits)),
        }
    }
}

/// The end of a frame that the socket took only in part.
struct Unsent {
    class: usize,
    fragment: Fragment,
    range: Range<usize>,
}

/// The sending half of a connection.
#[derive(Default)]
pub struct Writer {
    unsent: Option<Unsent>,
    /// The socket was full, so nothing is tried until [`flush`](Self::flush).
    is_blocked: bool,
    /// Why writing failed. The socket is shut down, so its reader meets the end soon.
    failure: Option<io::Error>,
}

impl Writer {
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Takes the whole frame, or none of it.
    #[inline]
    pub fn write(
        &mut self,
        socket: &Socket,
        buffers: &mut Buffers,
        (kind, header): (Kind, Header),
        payload: &[u8],
    ) -> bool {
        if self.is_blocked || self.failure.is_some() {
            return false;
        }
        let len = payload.len();
        let class = usize::from(len > JOINED);
        let pool = &mut buffers.pools[class];
        // Taken first, as there is no way back after a partial write.
        let Ok(Some(fragment)) = pool.take() else {
            return false;
        };
        let prefix = Prefix { kind, header, len }.emit();
        let outcome = if len <= JOINED {
            let frame = &mut buffers.joined[..Prefix::SIZE + len];
            frame[..Prefix::SIZE].copy_from_slice(&prefix);
            frame[Prefix::SIZE..].copy_from_slice(payload);
            send(socket, frame)
        } else {
            let parts = [IoSlice::new(&prefix), IoSlice::new(payload)];
            socket.send_vectored_with_flags(&parts, NO_SIGNAL.bits() as i32)
        };
        let written = self.taken(socket, outcome);
        if written == 0 || written == Prefix::SIZE + len {
            pool.release(fragment);
            return written > 0;
        }
        let (bytes, sent) = (
            pool.bytes_mut(&fragment),
            written.saturating_sub(Prefix::SIZE),
        );
        bytes[..Prefix::SIZE].copy_from_slice(&prefix);
        bytes[Prefix::SIZE..][sent..len].copy_from_slice(&payload[sent..]);
        self.is_blocked = true;
        self.unsent = Some(Unsent {
            class,
            fragment,
            range: written..Prefix::SIZE + len,
        });
        true
    }

    /// Resumes once the socket has room.
    pub fn flush(&mut self, socket: &Socket, buffers: &mut Buffers) {
        self.is_blocked = false;
        let Some(mut unsent) = self.unsent.take() else {
            return;
        };
        let pool = &mut buffers.pools[unsent.class];
        let outcome = send(socket, &pool.bytes(&unsent.fragment)[unsent.range.clone()]);
        unsent.range.start += self.taken(socket, outcome);
        if unsent.range.is_empty() || self.failure.is_some() {
            pool.release(unsent.fragment);
        } else {
            (self.unsent, self.is_blocked) = (Some(unsent), true);
        }
    }

    /// Gives back what it holds, and says why writing failed, if it did.
    pub fn close(self, buffers: &mut Buffers) -> Option<io::Error> {
        if let Some(unsent) = self.unsent {
            buffers.pools[unsent.class].release(unsent.fragment);
        }
        self.failure
    }

    /// How many bytes a write took.
    #[inline]
    fn taken(&mut self, socket: &Socket, outcome: io::Result<usize>) -> usize {
        outcome.unwrap_or_else(|error| {
            if error.kind() == io::ErrorKind::WouldBlock {
                self.is_blocked = true;
            } else {
                socket.shutdown(Shutdown::Both).ok();
                self.failure = Some(error);
            }
            0
        })
    }
}

/// `send`, without the signal that a closed connection would raise.
#[inline]
pub fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, NO_SIGNAL)?)
}

/// Finds bursts of small sends, during which Nagle's algorithm is on.
///
/// The kernel then holds frames while an earlier one is unacknowledged. It lets them go when this
/// rank next waits, or else when the reader acknowledges, which [`Kind::Burst`] asks it to do.
/// So nothing is held for long, even if the sender goes off to compute.
#[derive(Default)]
pub struct Burst {
    /// When the last small send ended, unless there was a wait since.
    last: Option<(Instant, u64)>,
    is_on: bool,
}

impl Burst {
    /// The kind of frame for a payload of `len` bytes. `turn` counts the calls of `progress`.
    #[inline]
    pub fn kind(&self, len: usize, turn: u64) -> Kind {
        match self.last {
            Some((at, then)) if then == turn && len <= COALESCED && at.elapsed() < BURST_GAP => {
                Kind::Burst
            }
            _ => Kind::Data,
        }
    }

    /// Follows each write, so that the frame that the kernel waits on is itself a `Burst`.
    /// Returns whether a burst has begun.
    #[inline]
    pub fn written(&mut self, socket: &Socket, kind: Kind, turn: u64) -> bool {
        let begins = kind == Kind::Burst && !self.is_on;
        self.switch(socket, kind == Kind::Burst);
        self.last = Some((Instant::now(), turn));
        begins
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
