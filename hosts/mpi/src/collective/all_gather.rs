//! `MPI_Allgather` and `MPI_Allgatherv`.

use super::data::{Data, Parts, Scratch};
use super::gather::{self, Staging};
use super::team::{Levels, Tags, Team, doublings};
use super::{Blocks, Collective, all_to_all, broadcast, check_in_place};
use crate::raw::Region;
use crate::{Communicator, Result};

/// Up to this many members, each sends its block to all others; more if they are crowded.
const DIRECT_MEMBERS: usize = 4;
const CROWDED_DIRECT_MEMBERS: usize = 32;
/// Up to this many bytes in a block, on average, fewer steps are worth packing the blocks for.
const PACKED_BLOCK_BYTES: usize = 4 << 10;
/// Up to this many bytes in a block, hosts exchange packed blocks through their leaders.
const BY_HOST_BLOCK_BYTES: usize = 32 << 10;

/// Gives every process one block from each. On an intercommunicator, those of the other group.
#[derive(Clone, Debug)]
pub struct AllGather {
    /// This process's block; `None` if it is in place in `receive`.
    pub send: Option<Region>,
    /// Where the blocks go.
    pub receive: Blocks,
}

impl Collective for AllGather {
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        self.receive.check("recvbuf", comm.peer_count() as usize)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        let parts = unsafe { self.receive.parts(team.size) };
        // SAFETY: as above.
        let own = self
            .send
            .as_ref()
            .map(|send| unsafe { Data::new(send.buffer()) });
        let own = match own {
            Some(own) if team.comm.is_inter() || own.address != parts.get(0).address => own,
            // The receive buffer was passed twice, so the first block is about to be overwritten.
            Some(own) => own
                .copy_to(parts.get(team.rank))
                .map(|()| parts.get(team.rank))?,
            None => parts.get(team.rank),
        };
        all_gather(team, own, parts).await
    }
}

/// Everyone's `mine`, which all have one length, in the order of the ranks of `comm.peers()`.
pub(crate) fn allgather_bytes(
    comm: &Communicator,
    mut mine: Vec<u8>,
) -> impl Future<Output = Result<Vec<u8>>> + Send + use<> {
    let (comm, tags) = (comm.clone(), Tags::take(comm, super::Form::Nonblocking));
    async move {
        let (team, each) = (Team::new(&comm, tags), mine.len());
        let mut all = vec![0; each * team.size];
        let parts = Parts::Even {
            all: Data::of(&mut all),
            each,
        };
        all_gather(&team, Data::of(&mut mine), parts).await?;
        Ok(all)
    }
}

async fn all_gather(team: &Team<'_>, own: Data<'_>, parts: Parts<'_>) -> Result<()> {
    if !team.comm.is_inter()
        && let Some(hosts) = team.hosts()
        && let Some(bytes @ 1..=BY_HOST_BLOCK_BYTES) = parts.even_size()
    {
        return Box::pin(by_host(team.levels(hosts, 0), own, parts, bytes)).await;
    }
    flat(team, own, parts).await
}

async fn flat(team: &Team<'_>, own: Data<'_>, parts: Parts<'_>) -> Result<()> {
    if team.comm.is_inter()
        || team.size <= DIRECT_MEMBERS
        || team.size <= CROWDED_DIRECT_MEMBERS && team.is_oversubscribed()
    {
        return all_to_all::direct(&team.lenient(), &|_| own, parts).await;
    }
    own.copy_to(parts.get(team.rank))?;
    let total = (0..team.size).map(|member| parts.get(member).size()).sum();
    match total <= PACKED_BLOCK_BYTES * team.size {
        true => bruck(team, parts, total).await,
        false => ring(team, parts).await,
    }
}

/// Each member keeps the blocks packed from its own on, and doubles their number in every round.
async fn bruck(team: &Team<'_>, parts: Parts<'_>, total: usize) -> Result<()> {
    let mut scratch = Scratch::new();
    let packed = scratch.bytes(total)?;
    parts.get(team.rank).copy_to(packed)?;
    let bytes_in = |blocks| -> usize {
        let members = team.round_from(team.rank).take(blocks);
        members.map(|member| parts.get(member).size()).sum()
    };
    for held in doublings(team.size) {
        let more = held.min(team.size - held);
        let outgoing = packed.items(0..bytes_in(more));
        let incoming = packed.items(bytes_in(held)..bytes_in(held + more));
        let (to, from) = (team.before(team.rank, held), team.after(team.rank, held));
        team.exchange((outgoing, to), (incoming, from)).await?;
    }
    parts.unpack(team.round_from(team.rank), packed)
}

/// Each member passes on the block that it got last. With ranks placed host by host, each block
/// enters each host once.
async fn ring(team: &Team<'_>, parts: Parts<'_>) -> Result<()> {
    let (to, from) = (team.after(team.rank, 1), team.before(team.rank, 1));
    let block = |age| parts.get(team.before(team.rank, age));
    for age in 1..team.size {
        team.exchange((block(age - 1), to), (block(age), from))
            .await?;
    }
    Ok(())
}

async fn by_host(levels: Levels<'_>, own: Data<'_>, parts: Parts<'_>, bytes: usize) -> Result<()> {
    let mut scratch = Scratch::new();
    let staging = Staging::new(&mut scratch, &levels, bytes, true)?;
    gather::direct(&levels.host, Some(own), staging.members, levels.leader).await?;
    if let (Some(leaders), Some(hosts)) = (&levels.leaders, staging.hosts) {
        flat(leaders, hosts.get(leaders.rank), hosts).await?;
    }
    broadcast::flat(&levels.host, staging.packed, levels.leader).await?;
    parts.unpack(levels.hosts.order(), staging.packed)
}
