//! The allgather algorithms: direct, Bruck's and ring.

use mica_datatype::Result;
use mica_datatype::data::{Data, Parts, Scratch};

use super::alltoall;
use crate::comm::Comm;
use crate::params::Allgather as Algorithm;
use crate::reduction::doublings;

pub async fn run(comm: &Comm<'_>, own: Data<'_>, parts: Parts<'_>) -> Result<()> {
    let params = comm.tuned();
    let total = || -> usize { (0..comm.size).map(|rank| parts.get(rank).size()).sum() };
    let direct_ranks = match comm.is_oversubscribed() {
        true => params.allgather_oversubscribed_direct_ranks,
        false => params.allgather_direct_ranks,
    };
    let algorithm = match params.allgather {
        Algorithm::Auto if comm.size <= direct_ranks => Algorithm::Direct,
        Algorithm::Auto if total() / comm.size <= params.allgather_bruck_limit.0 => {
            Algorithm::Bruck
        }
        Algorithm::Auto => Algorithm::Ring,
        forced => forced,
    };
    if algorithm == Algorithm::Direct {
        return alltoall::linear(&comm.lenient(), Parts::Same(own), parts, params.max_peers).await;
    }
    own.copy_to(parts.get(comm.rank))?;
    match algorithm {
        Algorithm::Bruck => bruck(comm, parts, total()).await,
        _ => ring(comm, |rank| parts.get(rank)).await,
    }
}

/// Each rank keeps the blocks packed from its own on, and doubles their number in every round.
async fn bruck(comm: &Comm<'_>, parts: Parts<'_>, total: usize) -> Result<()> {
    let mut scratch = Scratch::new();
    let packed = scratch.bytes(total)?;
    parts.get(comm.rank).copy_to(packed)?;
    let bytes_in = |blocks| -> usize {
        let ranks = comm.round_from(comm.rank).take(blocks);
        ranks.map(|rank| parts.get(rank).size()).sum()
    };
    for held in doublings(comm.size) {
        let more = held.min(comm.size - held);
        let outgoing = packed.items(0..bytes_in(more));
        let incoming = packed.items(bytes_in(held)..bytes_in(held + more));
        let (to, from) = (comm.before(comm.rank, held), comm.after(comm.rank, held));
        comm.exchange((outgoing, to), (incoming, from)).await?;
    }
    parts.unpack(comm.round_from(comm.rank), packed)
}

/// Each rank passes on the block that it got last. With ranks placed host by host, each block
/// enters each host once.
pub async fn ring<'a>(comm: &Comm<'_>, block_of: impl Fn(usize) -> Data<'a>) -> Result<()> {
    let (to, from) = (comm.after(comm.rank, 1), comm.before(comm.rank, 1));
    let block = |age| block_of(comm.before(comm.rank, age));
    for age in 1..comm.size {
        comm.exchange((block(age - 1), to), (block(age), from))
            .await?;
    }
    Ok(())
}
