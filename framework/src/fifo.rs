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
use crate::btl::{Header, Inbox};
use crate::{Params, PeerId, ReadRegion, Result, WriteRegion};

/// Everything that a fifo's author needs.
pub mod prelude {
    pub use super::{Armed, Drained, Fifo, Pushed, Reader, Writer};
    pub use crate::btl::{Header, Inbox};
    pub use crate::prelude::*;
    pub use crate::{ReadRegion, WriteRegion};
}

/// The size of the credits region.
pub const CREDITS_SIZE: usize = 256;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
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

    /// A hint that an entry may follow within some tens of nanoseconds.
    fn prepare(&mut self) {}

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

    /// Asks to be woken, once, by the next entry.
    fn arm(&mut self) -> Armed;

    /// Withdraws [`arm`](Self::arm).
    fn disarm(&mut self) {}

    /// Says that no more will be read. Returns whether the writer needs waking.
    fn close(&mut self) -> bool;
}
