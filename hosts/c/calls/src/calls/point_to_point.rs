//! Sends and receives in every mode and form (MPI 5.0, chapter 3).

use mica::raw::{self, Buffer, Persistent, SendMode};
use mica::{Communicator, Rank, Tag};

use crate::arguments::{Address, Handle, HandlePtr, Int, StatusPtr};
use crate::failure::Result;
use crate::objects::{Comm, Request, Type};

#[inline(always)]
fn to(comm: &Communicator, dest: Int, tag: Int) -> Result<(Rank, Tag)> {
    Ok((dest.peer(comm.peer_count())?, tag.tag()?))
}

#[inline(always)]
pub fn from(comm: &Communicator, source: Int, tag: Int) -> Result<(Rank, Tag)> {
    Ok((source.source(comm.peer_count())?, tag.tag_or_any()?))
}

/// The checked arguments of a send.
struct Outgoing {
    comm: &'static Communicator,
    owner: u32,
    buffer: Buffer<'static>,
    dest: Rank,
    tag: Tag,
}

impl Outgoing {
    #[inline(always)]
    fn new(
        buf: Address,
        count: Int,
        datatype: Handle<Type>,
        dest: Int,
        tag: Int,
        comm: Handle<Comm>,
    ) -> Result<Self> {
        let (owner, comm) = (comm.raw, comm.communicator()?);
        let buffer = buf.buffer(count, datatype)?;
        let (dest, tag) = to(comm, dest, tag)?;
        Ok(Self {
            comm,
            owner,
            buffer,
            dest,
            tag,
        })
    }

    #[inline(always)]
    fn send(self, mode: SendMode) -> Result {
        // SAFETY: the caller's contract.
        Ok(unsafe { raw::send(self.comm, self.buffer, self.dest, self.tag, mode) }?)
    }

    /// Starts a standard send, without a request if it can leave at once.
    #[inline(always)]
    fn start_standard(self, request: HandlePtr<Request>) -> Result {
        request.check()?;
        // SAFETY: the caller's contract.
        match unsafe { raw::try_send(self.comm, self.buffer, self.dest, self.tag) }? {
            true => request.set(Request::SENT),
            false => self.start(SendMode::Standard, request),
        }
    }

    #[inline(never)]
    fn start(self, mode: SendMode, request: HandlePtr<Request>) -> Result {
        // SAFETY: the caller's contract, and see `start`.
        request.start(self.owner, |request| unsafe {
            request.start_send(self.comm, self.buffer, self.dest, self.tag, mode)
        })
    }

    fn prepare(self, mode: SendMode, request: HandlePtr<Request>) -> Result {
        let persistent = Persistent::send(self.comm, self.buffer, self.dest, self.tag, mode)?;
        request.prepare(self.owner, persistent)
    }
}

#[inline(always)]
pub fn send(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.send(SendMode::Standard)
}

pub fn bsend(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.send(SendMode::Buffered)
}

pub fn ssend(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.send(SendMode::Synchronous)
}

pub fn rsend(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.send(SendMode::Ready)
}

#[inline(always)]
pub fn isend(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.start_standard(request)
}

pub fn ibsend(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.start(SendMode::Buffered, request)
}

pub fn issend(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.start(SendMode::Synchronous, request)
}

pub fn irsend(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.start(SendMode::Ready, request)
}

pub fn send_init(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.prepare(SendMode::Standard, request)
}

pub fn bsend_init(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.prepare(SendMode::Buffered, request)
}

pub fn ssend_init(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.prepare(SendMode::Synchronous, request)
}

pub fn rsend_init(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    Outgoing::new(buf, count, datatype, dest, tag, comm)?.prepare(SendMode::Ready, request)
}

#[inline(always)]
pub fn recv(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    status: StatusPtr,
) -> Result {
    let comm = comm.communicator()?;
    let (buffer, (source, tag)) = (buf.buffer(count, datatype)?, from(comm, source, tag)?);
    // SAFETY: the caller's contract.
    status.report(unsafe { raw::receive(comm, buffer, source, tag) })
}

#[inline(always)]
pub fn irecv(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    let (owner, comm) = (comm.raw, comm.communicator()?);
    let (buffer, (source, tag)) = (buf.buffer(count, datatype)?, from(comm, source, tag)?);
    // SAFETY: the caller's contract, and see `start`.
    request.start(
        owner,
        #[inline(always)]
        move |request| unsafe { request.start_receive(comm, buffer, source, tag) },
    )
}

pub fn recv_init(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    let (owner, comm) = (comm.raw, comm.communicator()?);
    let (buffer, (source, tag)) = (buf.buffer(count, datatype)?, from(comm, source, tag)?);
    request.prepare(owner, Persistent::receive(comm, buffer, source, tag)?)
}

pub fn sendrecv(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    dest: Int,
    sendtag: Int,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    status: StatusPtr,
) -> Result {
    let comm = comm.communicator()?;
    let (outgoing, to) = (
        sendbuf.buffer(sendcount, sendtype)?,
        to(comm, dest, sendtag)?,
    );
    let (incoming, from) = (
        recvbuf.buffer(recvcount, recvtype)?,
        from(comm, source, recvtag)?,
    );
    // SAFETY: the caller's contract.
    status.report(unsafe { raw::send_receive(comm, outgoing, to, incoming, from) })
}

pub fn isendrecv(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    dest: Int,
    sendtag: Int,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    let (owner, comm) = (comm.raw, comm.communicator()?);
    let (outgoing, to) = (
        sendbuf.buffer(sendcount, sendtype)?,
        to(comm, dest, sendtag)?,
    );
    let (incoming, from) = (
        recvbuf.buffer(recvcount, recvtype)?,
        from(comm, source, recvtag)?,
    );
    // SAFETY: the caller's contract, and see `start`.
    request.start(owner, |request| unsafe {
        request.start_send_receive(comm, Some(outgoing), to, incoming, from)
    })
}

pub fn sendrecv_replace(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    sendtag: Int,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    status: StatusPtr,
) -> Result {
    let (comm, buffer) = (comm.communicator()?, buf.buffer(count, datatype)?);
    let (to, from) = (to(comm, dest, sendtag)?, from(comm, source, recvtag)?);
    // SAFETY: the caller's contract.
    status.report(unsafe { raw::send_receive_replace(comm, buffer, to, from) })
}

pub fn isendrecv_replace(
    buf: Address,
    count: Int,
    datatype: Handle<Type>,
    dest: Int,
    sendtag: Int,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    request: HandlePtr<Request>,
) -> Result {
    let (owner, comm, buffer) = (comm.raw, comm.communicator()?, buf.buffer(count, datatype)?);
    let (to, from) = (to(comm, dest, sendtag)?, from(comm, source, recvtag)?);
    // SAFETY: the caller's contract, and see `start`.
    request.start(owner, |request| unsafe {
        request.start_send_receive(comm, None, to, buffer, from)
    })
}
