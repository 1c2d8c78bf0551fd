//! Probes and matched receives (MPI 5.0, section 3.8).

use std::sync::Mutex;

use mica::{Status, raw};

use super::blocks::Items;
use super::point_to_point::from;
use crate::arguments::{Handle, HandlePtr, Int, IntPtr, StatusPtr};
use crate::constants::MPI_MESSAGE_NO_PROC;
use crate::failure::{Failure, NO_OWNER, Result};
use crate::objects::{Comm, Message, Request};
use crate::process::lock;

pub fn probe(source: Int, tag: Int, comm: Handle<Comm>, status: StatusPtr) -> Result {
    let comm = comm.communicator()?;
    let (source, tag) = from(comm, source, tag)?;
    status.set(&raw::probe(comm, source, tag)?)
}

pub fn iprobe(
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    flag: IntPtr,
    status: StatusPtr,
) -> Result {
    let comm = comm.communicator()?;
    let (source, tag) = from(comm, source, tag)?;
    let found = raw::try_probe(comm, source, tag)?;
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| status.set(&found))
}

fn return_claim(
    owner: u32,
    (claimed, found): (raw::Message, Status),
    message: HandlePtr<Message>,
    status: StatusPtr,
) -> Result {
    status.set(&found)?;
    if found.source == mica::PROC_NULL {
        return message.set(MPI_MESSAGE_NO_PROC.handle());
    }
    let claimed = Mutex::new(Some(claimed));
    message.create_for(owner, Message { message: claimed })
}

pub fn mprobe(
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    message: HandlePtr<Message>,
    status: StatusPtr,
) -> Result {
    let (owner, comm) = (comm.raw, comm.communicator()?);
    let (source, tag) = from(comm, source, tag)?;
    message.set_null()?;
    return_claim(owner, raw::claim(comm, source, tag)?, message, status)
}

pub fn improbe(
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    flag: IntPtr,
    message: HandlePtr<Message>,
    status: StatusPtr,
) -> Result {
    let (owner, comm) = (comm.raw, comm.communicator()?);
    let (source, tag) = from(comm, source, tag)?;
    message.set_null()?;
    flag.set(false)?;
    let Some(claim) = raw::try_claim(comm, source, tag)? else {
        return Ok(());
    };
    flag.set(true)?;
    return_claim(owner, claim, message, status)
}

/// Frees the handle, and returns its message and the communicator that this came on.
fn take(message: HandlePtr<Message>) -> Result<(raw::Message, u32)> {
    let handle = message.handle()?;
    if handle.raw == MPI_MESSAGE_NO_PROC.handle() {
        message.set_null()?;
        return Ok((raw::Message::NULL_PROCESS, NO_OWNER));
    }
    let object = handle.get()?;
    let taken = (
        lock(&object.message)
            .take()
            .unwrap_or(raw::Message::NULL_PROCESS),
        handle.owner(),
    );
    message.free()?;
    Ok(taken)
}

pub fn mrecv(items: Items, message: HandlePtr<Message>, status: StatusPtr) -> Result {
    let buffer = items.buffer()?;
    let (message, owner) = take(message)?;
    // SAFETY: the caller's contract.
    status
        .report(unsafe { message.receive(buffer) })
        .map_err(|failure: Failure| failure.owned_by(owner))
}

pub fn imrecv(items: Items, message: HandlePtr<Message>, request: HandlePtr<Request>) -> Result {
    let buffer = items.buffer()?;
    request.check()?;
    let (message, owner) = take(message)?;
    request.start(owner, |request| {
        // SAFETY: the caller's contract, and see `start`.
        unsafe { request.start_receive_claimed(message, buffer) };
        Ok(())
    })
}
