//! A queue from one writer to one reader, in memory that the caller supplies.
//!
//! There are two regions, both zero at the start. The writer writes *entries* and the reader reads
//! them; the reader writes *credits*, which are [`CREDITS_SIZE`] bytes, and the writer reads them.
//! So each region can lie next to the side that polls it. The two ends may be made in any order,
//! in different processes, and the writer may push before there is a reader.
//!
//! No call blocks. A side that is about to sleep calls `arm`. From then on, a call on the other
//! side that gives it something to do answers "wake the peer", and the btl rings its doorbell.

use abi_stable::StableAbi;

pub use crate::abi::fifo::{ReaderModule, WriterModule};
use crate::abi::{Growable, Spare};
use crate::btl::{Header, Inbox, Packer};
use crate::{Params, PeerId, ReadRegion, Result, SharedMemory, WriteRegion};

/// Everything that a fifo's author needs.
pub mod prelude {
    pub use super::{Armed, Drained, Fifo, Pairing, Pushed, Reader, Writer};
    pub use crate::btl::{Header, Inbox, Packer};
    pub use crate::prelude::*;
    pub use crate::{ReadRegion, WriteRegion};
}

/// The size of the credits region.
pub const CREDITS_SIZE: usize = 256;

/// The least size of the memory in a [`Pairing`].
pub const PAIRING_SIZE: usize = 12 << 10;

/// Memory that all four ends share, where two processes have a fifo each way and either can read
/// and write quickly. A fifo may ignore it, or use it to answer in the lines that a question came in.
///
/// The memory is zero at first. A btl that has it gives it to its writer and its reader together,
/// once, as soon as it has both. So when a paired writer pushes, the reader is paired before it
/// can see that entry. From then on it never calls the two at the same time.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Pairing {
    /// The memory, for reading.
    pub read: ReadRegion,
    /// The same memory, for writing.
    pub write: WriteRegion,
    /// True in one of the two processes.
    pub is_first: bool,
    spare: Spare<23>,
}

impl Pairing {
    /// The first bytes of `memory`: [`PAIRING_SIZE`], and `extra` more for long payloads.
    pub fn new(memory: &SharedMemory, extra: usize, is_first: bool) -> Result<Self> {
        let size = PAIRING_SIZE.saturating_add(extra);
        Ok(Self {
            read: memory.read_region(0, size)?,
            write: memory.write_region(0, size)?,
            is_first,
            spare: Spare::ZERO,
        })
    }
}

/// The answer to [`Writer::push`].
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[must_use]
pub enum Pushed {
    /// The entry is in the queue.
    Yes,
    /// The entry is in the queue, and the reader needs waking.
    WakePeer,
    /// No room: try again.
    Full,
    /// No room, and the reader has closed.
    Closed,
}

/// The answer to [`Reader::drain`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi, Growable)]
#[growable(bytes = 8)]
#[must_use]
pub struct Drained {
    /// How many entries were delivered.
    pub entries: u32,
    /// The writer waits for room, has some now, and needs waking.
    pub wake_peer: bool,
    /// The queue holds something that no writer wrote. Nothing more can be read.
    pub corrupt: bool,
}

/// The answer to `arm`.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[must_use]
pub enum Armed {
    /// Do not sleep: there is an entry to read, or room for the entry that was refused.
    Ready,
    /// Sleep; the other side will be told to wake this one.
    Doorbell,
    /// This fifo has no wake-up, so poll it.
    Polled,
    /// The other side has closed, and a reader has read everything.
    Closed,
}

/// One design of queue. See the [module's documentation](self).
pub trait Fifo: 'static {
    /// The component's parameters, which both ends must agree on.
    type Params: Params;
    /// The writing end.
    type Writer: Writer;
    /// The reading end.
    type Reader: Reader;

    /// Makes the writing end. Regions that are too small are an error.
    fn writer(
        params: &Self::Params,
        entries: WriteRegion,
        credits: ReadRegion,
    ) -> Result<Self::Writer>;

    /// Makes the reading end. Regions that are too small are an error.
    fn reader(
        params: &Self::Params,
        entries: ReadRegion,
        credits: WriteRegion,
    ) -> Result<Self::Reader>;
}

/// The writing end of a [`Fifo`].
pub trait Writer: Send + 'static {
    /// The largest payload of an entry. It depends only on the parameters and the regions' sizes.
    fn max_payload(&self) -> usize;

    /// Reserves, fills and commits one entry.
    fn push(&mut self, header: Header, payload: &[u8]) -> Pushed;

    /// Like [`push`](Self::push), with the payload [packed](WriteRegion::pack) straight into the
    /// queue. After `None` the caller packs it, and calls `push`.
    fn push_packed(&mut self, _header: Header, _payload: &Packer<'_>) -> Option<Pushed> {
        None
    }

    /// Offers memory that it may use beside its own. See [`Pairing`].
    fn pair(&mut self, _pairing: Pairing) {}

    /// Asks to be woken when the entry that was last refused may fit.
    fn arm(&mut self) -> Armed {
        Armed::Polled
    }

    /// Withdraws [`arm`](Self::arm).
    fn disarm(&mut self) {}

    /// Says that no more will be pushed. Returns whether the reader needs waking.
    fn close(&mut self) -> bool;
}

/// The reading end of a [`Fifo`].
pub trait Reader: Send + 'static {
    /// Delivers entries, oldest first and a bounded number, to `inbox` as coming from `from`.
    fn drain(&mut self, from: PeerId, inbox: &mut Inbox<'_>) -> Drained;

    /// Offers memory that it may use beside its own. See [`Pairing`].
    fn pair(&mut self, _pairing: Pairing) {}

    /// Asks to be woken, once, by the next entry.
    fn arm(&mut self) -> Armed;

    /// Withdraws [`arm`](Self::arm).
    fn disarm(&mut self) {}

    /// Says that no more will be read. Returns whether the writer needs waking.
    fn close(&mut self) -> bool;
}
