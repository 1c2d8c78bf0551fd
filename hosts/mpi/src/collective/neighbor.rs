//! The neighbourhood collectives (MPI 5.0, section 8.6).

use super::batch::Batch;
use super::data::Data;
use super::team::Team;
use super::{Blocks, Collective};
use crate::raw::Region;
use crate::topology::{Neighbors, Topology};
use crate::{Communicator, PROC_NULL, Result};

/// Each process sends one block to all of its [neighbours](Communicator::neighbors).
#[derive(Clone, Debug)]
pub struct NeighborAllGather {
    /// This process's block.
    pub send: Region,
    /// A block for each source.
    pub receive: Blocks,
}

/// Each process sends each of its [neighbours](Communicator::neighbors) a block of its own.
#[derive(Clone, Debug)]
pub struct NeighborAllToAll {
    /// A block for each destination.
    pub send: Blocks,
    /// A block for each source.
    pub receive: Blocks,
}

impl Collective for NeighborAllGather {
    fn check(&self, comm: &Communicator) -> Result<()> {
        self.receive
            .check("recvbuf", comm.neighbors()?.sources.len())
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        let neighbors = team.comm.neighbors()?;
        // SAFETY: passed on from the caller.
        let (own, incoming) = unsafe {
            (
                Data::new(self.send.buffer()),
                self.receive.parts(neighbors.sources.len()),
            )
        };
        exchange(team, &neighbors, |_| own, |index| incoming.get(index)).await
    }
}

impl Collective for NeighborAllToAll {
    fn check(&self, comm: &Communicator) -> Result<()> {
        let neighbors = comm.neighbors()?;
        self.send.check("sendbuf", neighbors.destinations.len())?;
        self.receive.check("recvbuf", neighbors.sources.len())
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        let neighbors = team.comm.neighbors()?;
        // SAFETY: passed on from the caller.
        let (outgoing, incoming) = unsafe {
            (
                self.send.parts(neighbors.destinations.len()),
                self.receive.parts(neighbors.sources.len()),
            )
        };
        exchange(
            team,
            &neighbors,
            |index| outgoing.get(index),
            |index| incoming.get(index),
        )
        .await
    }
}

async fn exchange<'a>(
    team: &Team<'_>,
    neighbors: &Neighbors,
    outgoing: impl Fn(usize) -> Data<'a>,
    incoming: impl Fn(usize) -> Data<'a>,
) -> Result<()> {
    let team = team.lenient();
    let mut batch: Batch = Batch::new(&team);
    for (index, &to) in neighbors.destinations.iter().enumerate() {
        if to != PROC_NULL {
            batch.send(outgoing(index), to as usize);
        }
    }
    // On a short ring of a grid, one process is the neighbour on both sides. The block that it
    // sends downwards, which is its first, arrives from above.
    let swap = usize::from(matches!(team.comm.topology(), Some(Topology::Cartesian(_))));
    for index in (0..neighbors.sources.len()).map(|index| index ^ swap) {
        if neighbors.sources[index] != PROC_NULL {
            batch.receive(incoming(index), neighbors.sources[index] as usize);
        }
    }
    batch.finish().await
}
