//! Anonymous memory that all processes of a communicator map.
//!
//! Rank 0 makes a `memfd` and passes it over Unix sockets with abstract names, so no file exists at
//! any time. The sockets' names are random, and travel only in the job's own messages; so does the
//! memory's inode, by which a receiver tells it from anything that a stranger might send.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use mica_framework::SharedMemory;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::create::{all_or_none, exchange};
use crate::collective::is_on_one_host;
use crate::error::error;
use crate::{Communicator, ErrorClass, Result};

type Name = [u8; 16];
/// A file's device and inode.
type Identity = [u64; 2];

/// Collective.
pub(super) fn map_everywhere(comm: &Communicator, size: usize) -> Result<SharedMemory> {
    if !is_on_one_host(comm) {
        return Err(error!(
            RmaShared,
            "a shared window needs all of comm on one host; split it by MPI_COMM_TYPE_SHARED first"
        ));
    }
    let class = ErrorClass::RmaShared;
    let failed = |cause| {
        error!(
            RmaShared,
            "the memory of a shared window could not be handed over: {cause}"
        )
    };
    let (mailbox, name) = all_or_none(comm, class, open_mailbox().map_err(failed))?;
    let names = exchange(comm, name)?;
    let made = (comm.rank() == 0).then(|| {
        let no_memory = |cause| {
            error!(
                NoMem,
                "no memory for a shared window of {size} bytes: {cause}"
            )
        };
        let (_, file) = SharedMemory::create("mica-window", size.max(1)).map_err(no_memory)?;
        names
            .iter()
            .try_for_each(|name| send(&file, name))
            .map_err(failed)?;
        identify(&file).map_err(failed)
    });
    let mut identity = all_or_none(comm, class, made.transpose())?.unwrap_or_default();
    comm.process_at_rank(0).broadcast_into(&mut identity)?;
    let mapped = receive(&mailbox, identity)
        .map_err(failed)
        .and_then(|file| Ok(SharedMemory::attach(file)?));
    all_or_none(comm, class, mapped)
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        flags,
        None,
    )?)
}

fn open_mailbox() -> io::Result<(OwnedFd, Name)> {
    let (mailbox, mut name) = (socket()?, Name::default());
    rustix::rand::getrandom(&mut name, rustix::rand::GetRandomFlags::empty())?;
    net::bind(&mailbox, &SocketAddrUnix::new_abstract_name(&name)?)?;
    Ok((mailbox, name))
}

fn identify(file: &OwnedFd) -> io::Result<Identity> {
    let status = rustix::fs::fstat(file)?;
    Ok([status.st_dev, status.st_ino])
}

fn send(file: &OwnedFd, to: &Name) -> io::Result<()> {
    let (files, address) = ([file.as_fd()], SocketAddrUnix::new_abstract_name(to)?);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    // One socket's buffer would hold the unread messages of only a few hundred ranks.
    net::sendmsg_addr(
        socket()?,
        &address,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::empty(),
    )?;
    Ok(())
}

/// The file was sent before this is called, so an empty mailbox is an error.
fn receive(mailbox: &OwnedFd, wanted: Identity) -> io::Result<OwnedFd> {
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            mailbox,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next()
            && let Some(file) = files.next()
            && identify(&file)? == wanted
        {
            return Ok(file);
        }
    }
}
