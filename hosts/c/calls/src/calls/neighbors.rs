//! Collectives among the neighbours of a topology (MPI 5.0, sections 8.6 to 8.8).

use mica::collective::{NeighborAllGather, NeighborAllToAll};

use super::Form;
use super::blocks::{even, listed, region, varying};
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::failure::Result;
use crate::objects::{Comm, Type};

/// The numbers of sources and of destinations.
fn degrees(comm: Handle<Comm>) -> Result<(usize, usize)> {
    let neighbors = comm.communicator()?.neighbors()?;
    Ok((neighbors.sources.len(), neighbors.destinations.len()))
}

/// A process without neighbours on one side need not pass a buffer for it.
fn count_for(degree: usize, count: Int) -> Int {
    if degree == 0 {
        Int { value: 0, ..count }
    } else {
        count
    }
}

pub fn neighbor_allgather(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (sources, destinations) = degrees(comm)?;
    let send = region(sendbuf, count_for(destinations, sendcount), sendtype)?;
    let receive = even(recvbuf, count_for(sources, recvcount), recvtype)?;
    form.run(comm, NeighborAllGather { send, receive })
}

pub fn neighbor_allgatherv(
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
    let (sources, destinations) = degrees(comm)?;
    let send = region(sendbuf, count_for(destinations, sendcount), sendtype)?;
    let receive = varying(sources, recvbuf, recvcounts, rdispls, recvtype)?;
    form.run(comm, NeighborAllGather { send, receive })
}

pub fn neighbor_alltoall(
    sendbuf: Address,
    sendcount: Int,
    sendtype: Handle<Type>,
    recvbuf: Address,
    recvcount: Int,
    recvtype: Handle<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (sources, destinations) = degrees(comm)?;
    let send = even(sendbuf, count_for(destinations, sendcount), sendtype)?;
    let receive = even(recvbuf, count_for(sources, recvcount), recvtype)?;
    form.run(comm, NeighborAllToAll { send, receive })
}

pub fn neighbor_alltoallv(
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
    let (sources, destinations) = degrees(comm)?;
    let send = varying(destinations, sendbuf, sendcounts, sdispls, sendtype)?;
    let receive = varying(sources, recvbuf, recvcounts, rdispls, recvtype)?;
    form.run(comm, NeighborAllToAll { send, receive })
}

pub fn neighbor_alltoallw(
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
    let (sources, destinations) = degrees(comm)?;
    let send = listed(destinations, sendbuf, sendcounts, sdispls, sendtypes)?;
    let receive = listed(sources, recvbuf, recvcounts, rdispls, recvtypes)?;
    form.run(comm, NeighborAllToAll { send, receive })
}
