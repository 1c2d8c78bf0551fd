//! Blocking sends and receives (MPI 5.0, sections 3.2, 3.4 and 3.10).

use mica_framework::mtl;

use super::transfer::{Slot, source_in};
use super::{Buffer, Request};
use crate::{ANY_SOURCE, Communicator, PROC_NULL, Rank, Result, Status, Tag};

/// When a send is complete (MPI 5.0, section 3.4).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendMode {
    /// Once its buffer is free again, which may or may not take a matching receive.
    #[default]
    Standard,
    /// Once a receive has matched it.
    Synchronous,
    /// At once, as it is copied to a [`SendBuffer`](super::SendBuffer).
    Buffered,
    /// As `Standard`. The caller knows that the receive is posted.
    Ready,
}

impl SendMode {
    #[inline]
    pub(super) fn for_engine(self) -> mtl::SendMode {
        match self {
            Self::Synchronous => mtl::SendMode::Synchronous,
            _ => mtl::SendMode::Standard,
        }
    }
}

/// Sends in standard mode if that can be done now, as it can for most small messages. After `true`
/// the send is complete; after `false` nothing has happened.
///
/// # Safety
/// The buffer is valid to read.
#[inline(always)]
pub unsafe fn try_send(
    comm: &Communicator,
    buffer: Buffer<'_>,
    destination: Rank,
    tag: Tag,
) -> Result<bool> {
    // SAFETY: passed on from the caller.
    unsafe { Ok(send_at_once(comm, buffer, destination, tag, SendMode::Standard)?.is_none()) }
}

/// Completes a send that needs no operation. For any other, returns the envelope.
#[inline(always)]
pub(super) unsafe fn send_at_once(
    comm: &Communicator,
    buffer: Buffer<'_>,
    destination: Rank,
    tag: Tag,
    mode: SendMode,
) -> Result<Option<mtl::Envelope>> {
    if destination == PROC_NULL {
        return Ok(None);
    }
    let to = comm.envelope_to(destination, tag)?;
    let sent = match (mode, buffer.contiguous()) {
        (SendMode::Standard | SendMode::Ready, Some(start)) => {
            // SAFETY: the caller vouches for the buffer, and these are its bytes.
            comm.engine().try_send(to, unsafe {
                std::slice::from_raw_parts(start, buffer.size())
            })
        }
        // SAFETY: passed on from the caller.
        (SendMode::Buffered, _) => unsafe {
            super::buffered::send(comm, to, buffer).map(|()| true)?
        },
        _ => false,
    };
    Ok((!sent).then_some(to))
}

/// Sends, and returns once the buffer is free.
///
/// # Safety
/// The buffer is valid to read.
#[inline(always)]
pub unsafe fn send(
    comm: &Communicator,
    buffer: Buffer<'_>,
    destination: Rank,
    tag: Tag,
    mode: SendMode,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        if let Some(to) = send_at_once(comm, buffer, destination, tag, mode)? {
            send_and_wait(comm, to, buffer, mode)?;
        }
    }
    Ok(())
}

#[inline(never)]
unsafe fn send_and_wait(
    comm: &Communicator,
    to: mtl::Envelope,
    buffer: Buffer<'_>,
    mode: SendMode,
) -> Result<()> {
    let slot = const { Slot::new() };
    // SAFETY: the caller vouches for the buffer, and the slot outlasts the wait.
    unsafe {
        comm.engine()
            .start_send(&slot.operation, to, slot.lend(buffer), mode.for_engine())
    };
    Ok(comm.engine().wait(&slot.operation).map(drop)?)
}

/// Receives a message that is no longer than the buffer.
///
/// # Safety
/// The buffer is valid to write.
#[inline(always)]
pub unsafe fn receive(
    comm: &Communicator,
    buffer: Buffer<'_>,
    source: Rank,
    tag: Tag,
) -> Result<Status> {
    if source == PROC_NULL {
        return Ok(Status::NULL_PROCESS);
    }
    let from = comm.envelope_from(source, tag)?;
    let slot = const { Slot::new() };
    // SAFETY: the caller vouches for the buffer, and the slot stays until its operation is done.
    unsafe {
        comm.engine()
            .receive(&slot.operation, from, slot.lend(buffer))
    };
    slot.received(|peer| {
        if source == ANY_SOURCE {
            source_in(comm.peers(), peer)
        } else {
            source
        }
    })
}

/// Sends to one `(rank, tag)` and receives from another at the same time, so that a ring of these
/// calls cannot deadlock.
///
/// # Safety
/// `outgoing` is valid to read and `incoming` to write.
pub unsafe fn send_receive(
    comm: &Communicator,
    outgoing: Buffer<'_>,
    to: (Rank, Tag),
    incoming: Buffer<'_>,
    from: (Rank, Tag),
) -> Result<Status> {
    if outgoing.is_alias_of(incoming) {
        // SAFETY: passed on from the caller.
        return unsafe { send_receive_replace(comm, incoming, to, from) };
    }
    if from.0 != PROC_NULL {
        comm.envelope_from(from.0, from.1)?;
    }
    let (send, receive) = (Request::new(), Request::new());
    // The send goes first, since the peer is waiting for it.
    // SAFETY: the caller vouches for the buffers, and both requests are waited for.
    let posted = unsafe {
        send.start_send(comm, outgoing, to.0, to.1, SendMode::Standard)?;
        receive.start_receive(comm, incoming, from.0, from.1)
    };
    let sent = send.wait(comm.engine());
    if sent.is_err() {
        receive.cancel(comm.engine())?;
    }
    sent.and(posted).and(receive.wait(comm.engine()))
}

/// Like [`send_receive`], with the message that arrives replacing the one that leaves.
///
/// # Safety
/// The buffer is valid to read and write.
pub unsafe fn send_receive_replace(
    comm: &Communicator,
    buffer: Buffer<'_>,
    to: (Rank, Tag),
    from: (Rank, Tag),
) -> Result<Status> {
    // SAFETY: the caller vouches for the buffer, and the copy outlasts the call.
    unsafe {
        let copy = if to.0 == PROC_NULL {
            Vec::new()
        } else {
            buffer.to_packed()
        };
        send_receive(
            comm,
            Buffer::bytes(copy.as_ptr(), copy.len()),
            to,
            buffer,
            from,
        )
    }
}
