//! Collectives among the neighbours of a topology (MPI 5.0, sections 8.6 to 8.8).

use mica::collective::{NeighborAllGather, NeighborAllToAll};

use super::Form;
use super::blocks::{Items, Layout};
use crate::arguments::Handle;
use crate::failure::Result;
use crate::objects::Comm;

/// The numbers of sources and of destinations.
fn degrees(comm: Handle<Comm>) -> Result<(usize, usize)> {
    let neighbors = comm.communicator()?.neighborhood()?;
    Ok((neighbors.sources.len(), neighbors.destinations.len()))
}

pub fn neighbor_allgather(
    send: Items,
    receive: impl Layout,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (sources, destinations) = degrees(comm)?;
    let send = send.for_peers(destinations).region()?;
    let receive = receive.blocks(sources)?;
    form.run(comm, NeighborAllGather { send, receive })
}

pub fn neighbor_alltoall<L: Layout>(send: L, receive: L, comm: Handle<Comm>, form: Form) -> Result {
    let (sources, destinations) = degrees(comm)?;
    let (send, receive) = (send.blocks(destinations)?, receive.blocks(sources)?);
    form.run(comm, NeighborAllToAll { send, receive })
}
