//! Collectives that move data without combining it (MPI 5.0, sections 6.3 to 6.8).

use mica::collective::{AllGather, AllToAll, Barrier, Broadcast, Gather, Scatter};
use mica::raw::Buffer;

use super::Form;
use super::blocks::{Part, even, listed, region, unless_in_place, varying};
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::failure::Result;
use crate::objects::{Comm, Type};

pub fn barrier(comm: Handle<Comm>, form: Form) -> Result {
    form.run(comm, Barrier)
}

pub fn bcast(
    buffer: Address,
    count: Int,
    datatype: Handle<Type>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let Part {
        root,
        is_root,
        is_member,
    } = Part::new(comm.communicator()?, root)?;
    let data = match is_root || is_member {
        true => region(buffer, count, datatype)?,
        false => Buffer::bytes(buffer.raw(), 0).into(),
    };
    form.run(comm, Broadcast { data, root })
}

pub fn gather(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let part = Part::new(comm.communicator()?, root)?;
    let send = part
        .has_own(sendbuf)
        .then(|| region(sendbuf, sendcount, sendtype))
        .transpose()?;
    let receive = part
        .is_root
        .then(|| even(recvbuf, recvcount, recvtype))
        .transpose()?;
    form.run(
        comm,
        Gather {
            send,
            receive,
            root: part.root,
            varying: false,
        },
    )
}

pub fn gatherv(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcounts: IntPtr,
    rdispls: IntPtr,
    recvtype: Handle<Type>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (part, peers) = (Part::new(comm.communicator()?, root)?, peers(comm)?);
    let send = part
        .has_own(sendbuf)
        .then(|| region(sendbuf, sendcount, sendtype))
        .transpose()?;
    let receive = part
        .is_root
        .then(|| varying(peers, recvbuf, recvcounts, rdispls, recvtype))
        .transpose()?;
    form.run(
        comm,
        Gather {
            send,
            receive,
            root: part.root,
            varying: true,
        },
    )
}

pub fn scatter(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let part = Part::new(comm.communicator()?, root)?;
    let send = part
        .is_root
        .then(|| even(sendbuf, sendcount, sendtype))
        .transpose()?;
    let receive = part
        .has_own(recvbuf)
        .then(|| region(recvbuf, recvcount, recvtype))
        .transpose()?;
    form.run(
        comm,
        Scatter {
            send,
            receive,
            root: part.root,
            varying: false,
        },
    )
}

pub fn scatterv(
    sendbuf: Address,
    sendcounts: IntPtr,
    sdispls: IntPtr,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (part, peers) = (Part::new(comm.communicator()?, root)?, peers(comm)?);
    let send = part
        .is_root
        .then(|| varying(peers, sendbuf, sendcounts, sdispls, sendtype))
        .transpose()?;
    let receive = part
        .has_own(recvbuf)
        .then(|| region(recvbuf, recvcount, recvtype))
        .transpose()?;
    form.run(
        comm,
        Scatter {
            send,
            receive,
            root: part.root,
            varying: true,
        },
    )
}

pub fn allgather(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = unless_in_place(comm.communicator()?, sendbuf, || {
        region(sendbuf, sendcount, sendtype)
    })?;
    form.run(
        comm,
        AllGather {
            send,
            receive: even(recvbuf, recvcount, recvtype)?,
        },
    )
}

pub fn allgatherv(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcounts: IntPtr,
    rdispls: IntPtr,
    recvtype: Handle<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = unless_in_place(comm.communicator()?, sendbuf, || {
        region(sendbuf, sendcount, sendtype)
    })?;
    let receive = varying(peers(comm)?, recvbuf, recvcounts, rdispls, recvtype)?;
    form.run(comm, AllGather { send, receive })
}

pub fn alltoall(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = unless_in_place(comm.communicator()?, sendbuf, || {
        even(sendbuf, sendcount, sendtype)
    })?;
    form.run(
        comm,
        AllToAll {
            send,
            receive: even(recvbuf, recvcount, recvtype)?,
        },
    )
}

pub fn alltoallv(
    sendbuf: Address,
    sendcounts: IntPtr,
    sdispls: IntPtr,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcounts: IntPtr,
    rdispls: IntPtr,
    recvtype: Handle<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let peers = peers(comm)?;
    let send = unless_in_place(comm.communicator()?, sendbuf, || {
        varying(peers, sendbuf, sendcounts, sdispls, sendtype)
    })?;
    let receive = varying(peers, recvbuf, recvcounts, rdispls, recvtype)?;
    form.run(comm, AllToAll { send, receive })
}

pub fn alltoallw(
    sendbuf: Address,
    sendcounts: IntPtr,
    sdispls: IntPtr,
    sendtypes: HandlePtr<Type>,
    recvbuf: Address,
    recvcounts: IntPtr,
    rdispls: IntPtr,
    recvtypes: HandlePtr<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let peers = peers(comm)?;
    let send = unless_in_place(comm.communicator()?, sendbuf, || {
        listed(peers, sendbuf, sendcounts, sdispls, sendtypes)
    })?;
    let receive = listed(peers, recvbuf, recvcounts, rdispls, recvtypes)?;
    form.run(comm, AllToAll { send, receive })
}

/// The length of the arrays of counts and displacements.
fn peers(comm: Handle<Comm>) -> Result<usize> {
    Ok(comm.communicator()?.peer_count() as usize)
}
