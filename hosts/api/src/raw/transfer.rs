//! The step from this crate's terms to the engine's: buffers on the way in, statuses on the way out.

use std::cell::UnsafeCell;
use std::marker::PhantomPinned;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use mica_engine::{Drive, Engine};
use mica_framework::mtl::{self, Cursor, Envelope, Operation};

use super::{Buffer, Region};
use crate::{ANY_SOURCE, ANY_TAG, Communicator, Datatype, Error, Group, Rank, Result, Status, Tag};

/// An engine operation, with room for the cursor of a buffer that is not contiguous.
#[derive(Default)]
pub(crate) struct Slot {
    pub operation: Operation,
    cursor: UnsafeCell<Option<Spread>>,
    /// The engine points here, so not even a `&mut` is the only way in.
    _aliased: PhantomPinned,
}

/// Callers see to it that this never happens. If it did, the mtl would write to freed memory.
impl Drop for Slot {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.operation.is_done() {
            std::process::abort();
        }
    }
}

// SAFETY: only `lend`, whose caller excludes other threads, writes the cursor.
unsafe impl Sync for Slot {}

/// A region of host memory that is valid whenever the engine uses it as a cursor.
struct Spread(Region);

impl Cursor for Spread {
    fn pack(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the region is valid, and the framework keeps pieces within the size it was given.
        unsafe { (self.0.buffer()).copy_on_host::<false>(offset, into.as_mut_ptr(), into.len()) }
    }

    fn unpack(&self, offset: usize, from: &[u8]) {
        // SAFETY: as for `pack`.
        unsafe {
            (self.0.buffer()).copy_on_host::<true>(offset, from.as_ptr().cast_mut(), from.len())
        }
    }
}

impl Slot {
    pub const fn new() -> Self {
        Self {
            operation: Operation::new(),
            cursor: UnsafeCell::new(None),
            _aliased: PhantomPinned,
        }
    }

    /// `buffer`, as the engine takes it.
    ///
    /// # Safety
    /// The operation is done, and no other thread uses the slot. The slot stays in place, and the
    /// buffer valid, for as long as the engine has the result.
    #[inline(always)]
    pub unsafe fn lend(&self, buffer: Buffer<'_>) -> mtl::Buffer {
        // SAFETY: the caller gives the result to one operation, which the slot outlasts.
        unsafe { buffer.for_mtl(|it| self.spread(it.address, it.count, it.datatype)) }
    }

    /// The buffer comes in parts, so that the caller need not keep it in memory.
    #[inline(never)]
    unsafe fn spread(&self, address: *mut u8, count: usize, datatype: &Datatype) -> *const Spread {
        // SAFETY: the operation is done, so nothing else refers to the cursor.
        let cursor = unsafe { &mut *self.cursor.get() };
        cursor.insert(Spread(Buffer::new(address, count, datatype).into()))
    }

    /// How a send ended.
    #[inline]
    pub fn sent(&self) -> Result<Status> {
        Ok(Status {
            cancelled: self.operation.outcome()?.cancelled,
            ..Status::EMPTY
        })
    }

    /// How a receive ended. `rank_of` names the peer that sent the message.
    #[inline(always)]
    pub fn received(&self, rank_of: impl Fn(u32) -> Rank) -> Result<Status> {
        match self.operation.success() {
            Some(status) => Ok(translate(status, rank_of)),
            None => Err(self.failure(&rank_of)),
        }
    }

    #[cold]
    fn failure(&self, rank_of: &dyn Fn(u32) -> Rank) -> Error {
        let error = self
            .operation
            .outcome()
            .expect_err("it is done, and no success");
        Error::from(error).with_status(translate(self.operation.status(), rank_of))
    }
}

#[inline(always)]
pub(super) fn translate(status: mtl::Status, rank_of: impl Fn(u32) -> Rank) -> Status {
    let tag = if status.tag == mtl::ANY_TAG {
        ANY_TAG
    } else {
        status.tag
    };
    Status {
        source: rank_of(status.source.0),
        tag,
        bytes: status.len,
        cancelled: status.cancelled,
    }
}

/// The rank of a message's sender. A receive that matched nothing has none.
#[inline]
pub(super) fn source_in(group: &Group, peer: u32) -> Rank {
    group.rank_of(peer).unwrap_or(ANY_SOURCE)
}

/// A send or receive that has started, for an engine task to await. It may be moved, which a `Box`
/// that the engine points into may not.
#[doc(hidden)]
pub struct Transfer(Option<Arc<Slot>>, Engine);

impl Transfer {
    /// # Safety
    /// The buffer stays valid to read until the transfer has ended, or the engine has closed.
    pub unsafe fn send(engine: &Engine, to: Envelope, buffer: Buffer<'_>) -> Self {
        let slot = Arc::<Slot>::default();
        // SAFETY: the slot is new, and `drop` frees it only when done.
        unsafe {
            engine.start_send(
                &slot.operation,
                to,
                slot.lend(buffer),
                mtl::SendMode::Standard,
            )
        };
        Self(Some(slot), engine.clone())
    }

    /// # Safety
    /// The buffer stays valid to write until the transfer has ended, or the engine has closed.
    pub unsafe fn receive(engine: &Engine, from: Envelope, buffer: Buffer<'_>) -> Self {
        let slot = Arc::<Slot>::default();
        // SAFETY: the slot is new, and `drop` frees it only when done.
        unsafe { engine.start_receive(&slot.operation, from, slot.lend(buffer)) };
        Self(Some(slot), engine.clone())
    }
}

impl Communicator {
    /// Sends a short message of Mica's own, to a valid rank, without waiting. It is lost only with
    /// its receiver, and whoever needs an answer learns of the loss by that.
    #[doc(hidden)]
    pub fn post(&self, to: Rank, tag: Tag, message: &[u8]) {
        let (engine, Ok(to)) = (self.engine(), self.envelope_to(to, tag)) else {
            return;
        };
        if !engine.try_send(to, message) {
            let message = message.to_vec();
            // SAFETY: the task keeps the message, and is dropped early only after the engine has closed.
            let send = unsafe {
                Transfer::send(engine, to, Buffer::bytes(message.as_ptr(), message.len()))
            };
            engine.spawn(async move { drop((send.await, message)) }, Drive::Always);
        }
    }
}

impl Future for Transfer {
    /// The status names its source by peer, not by rank.
    type Output = Result<Status>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let slot = self.0.as_ref().expect("only `drop` takes the slot");
        ready!(self.1.poll_operation(&slot.operation, context));
        Poll::Ready(slot.received(|peer| peer as Rank))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        // The engine still points at an unfinished operation.
        std::mem::forget(self.0.take_if(|slot| !slot.operation.is_done()));
    }
}
