//! The all-to-all algorithms: linear, pairwise, Bruck's, and swaps in place.

use mica_datatype::Result;
use mica_datatype::data::{Data, Parts, Scratch};

use super::gather::waves;
use crate::batch::Batch;
use crate::comm::Comm;
use crate::params::Alltoall as Algorithm;
use crate::reduction::doublings;

/// With no `outgoing` blocks, those of `incoming` are swapped.
pub async fn run(comm: &Comm<'_>, outgoing: Option<Parts<'_>>, incoming: Parts<'_>) -> Result<()> {
    let params = comm.tuned();
    let linear_ranks = || match comm.is_oversubscribed() {
        true => params.alltoall_oversubscribed_linear_ranks,
        false => params.alltoall_linear_ranks,
    };
    let takes_bruck = |&bytes: &usize| match params.alltoall {
        Algorithm::Auto => bytes <= params.alltoall_bruck_limit.0 && comm.size > linear_ranks(),
        forced => forced == Algorithm::Bruck,
    };
    let peers = match params.alltoall {
        Algorithm::Pairwise => 1,
        _ => params.max_peers,
    };
    match (incoming.even_size().filter(takes_bruck), outgoing) {
        (Some(bytes @ 1..), _) => bruck(comm, outgoing.unwrap_or(incoming), incoming, bytes).await,
        (_, Some(outgoing)) => linear(&comm.lenient(), outgoing, incoming, peers).await,
        (_, None) => swap(comm, incoming).await,
    }
}

/// One message for each block that is not empty, with so many `peers` at a time.
pub async fn linear(
    comm: &Comm<'_>,
    outgoing: Parts<'_>,
    incoming: Parts<'_>,
    peers: usize,
) -> Result<()> {
    let mut result = Ok(());
    for wave in waves(comm.size, peers) {
        let distances = wave.start.max(1)..wave.end;
        let mut batch: Batch = Batch::new(comm);
        for to in distances
            .clone()
            .map(|distance| comm.after(comm.rank, distance))
        {
            let block = outgoing.get(to);
            if block.size() > 0 {
                batch.send(block, to);
            }
        }
        for from in distances.map(|distance| comm.before(comm.rank, distance)) {
            let block = incoming.get(from);
            if block.size() > 0 {
                batch.receive(block, from);
            }
        }
        if wave.start == 0 {
            result = outgoing.get(comm.rank).copy_to(incoming.get(comm.rank));
        }
        result = result.and(batch.finish().await);
    }
    result
}

/// In place: in each round the ranks whose numbers have the same sum swap their blocks.
async fn swap(comm: &Comm<'_>, parts: Parts<'_>) -> Result<()> {
    let (mut scratch, piece) = (Scratch::new(), comm.tuned().alltoall_piece_size.0);
    for partner in (0..comm.size).map(|sum| comm.before(sum, comm.rank)) {
        let block = parts.get(partner);
        let length = if partner == comm.rank {
            0
        } else {
            block.size()
        };
        for start in (0..length).step_by(piece) {
            let size = piece.min(length - start);
            let room = scratch.bytes(2 * size)?;
            let (leaving, spare) = (room.items(0..size), room.items(size..2 * size));
            let direct: Option<Data> = block.as_bytes().map(|all| all.items(start..start + size));
            block.pack_to(start, leaving);
            comm.exchange((leaving, partner), (direct.unwrap_or(spare), partner))
                .await?;
            if direct.is_none() {
                block.unpack_from(start, spare);
            }
        }
    }
    Ok(())
}

/// A block makes one hop for each bit in the distance that it has to go, bundled with all others
/// that make the same hop.
async fn bruck(
    comm: &Comm<'_>,
    outgoing: Parts<'_>,
    incoming: Parts<'_>,
    bytes: usize,
) -> Result<()> {
    let mut scratch = Scratch::new();
    let (whole, half) = (comm.size * bytes, comm.size / 2 * bytes);
    let room = scratch.bytes(whole + 2 * half)?;
    let all = room.items(0..whole);
    let by_distance = Parts::Even { all, each: bytes };
    outgoing.pack(comm.round_from(comm.rank), all)?;
    for hop in doublings(comm.size) {
        let hopping = || (0..comm.size).filter(move |distance| distance & hop != 0);
        let bundle = |start| room.items(start..start + hopping().count() * bytes);
        let (leaving, arriving) = (bundle(whole), bundle(whole + half));
        by_distance.pack(hopping(), leaving)?;
        let (to, from) = (comm.after(comm.rank, hop), comm.before(comm.rank, hop));
        comm.exchange((leaving, to), (arriving, from)).await?;
        by_distance.unpack(hopping(), arriving)?;
    }
    incoming.unpack(
        (0..comm.size).map(|distance| comm.before(comm.rank, distance)),
        all,
    )
}
