//! The allreduce algorithms: recursive doubling, Rabenseifner's, direct, ring, and a reduce that
//! a broadcast follows. All combine the ranks in one [order](Tree), and so give the same bits.

use std::ops::Range;

use mica_datatype::Result;
use mica_datatype::data::{Data, Scratch};

use super::{allgather, bcast, reduce};
use crate::batch::Batch;
use crate::comm::Comm;
use crate::params::Allreduce as Algorithm;
use crate::reduction::{Reduction, Tree, doublings};

/// The choice of an allreduce algorithm, for one piece.
#[inline(always)]
fn choose(comm: &Comm, reduction: &Reduction) -> Algorithm {
    let (params, bytes) = (comm.tuned(), reduction.input.size());
    let is_short = || {
        bytes <= params.allreduce_recursive_doubling_limit.0 || reduction.input.count < comm.size
    };
    match params.allreduce {
        // For two, sharing out would move as many bytes, in two steps.
        Algorithm::Auto if comm.size == 2 => Algorithm::RecursiveDoubling,
        Algorithm::Auto
            if comm.is_oversubscribed()
                && bytes / comm.size < params.allreduce_reduce_bcast_limit.0 =>
        {
            Algorithm::ReduceBcast
        }
        Algorithm::Auto if is_short() => Algorithm::RecursiveDoubling,
        Algorithm::Auto if comm.size <= params.allreduce_direct_ranks => Algorithm::Direct,
        Algorithm::Auto => Algorithm::Rabenseifner,
        forced => forced,
    }
}

pub async fn run(comm: &Comm<'_>, reduction: &Reduction<'_>) -> Result<()> {
    let piece = comm.piece(comm.tuned().allreduce_piece_size.0);
    if comm.size == 1 {
        reduction.input.copy_to(reduction.output)
    } else if reduction.input.size() > piece {
        let step = async |comm, items| whole(&comm, &reduction.items(items)).await;
        Box::pin(comm.pipeline(reduction.input.count, reduction.items_in(piece), step)).await
    } else {
        whole(comm, reduction).await
    }
}

/// Reduces in one piece.
async fn whole(comm: &Comm<'_>, reduction: &Reduction<'_>) -> Result<()> {
    match choose(comm, reduction) {
        Algorithm::ReduceBcast => {
            reduce::whole(comm, reduction, 0).await?;
            bcast::whole(comm, reduction.output, 0).await
        }
        Algorithm::Direct => Box::pin(direct(comm, reduction)).await,
        Algorithm::Ring => Box::pin(ring(comm, reduction)).await,
        Algorithm::Rabenseifner => butterfly::<true>(comm, reduction).await,
        _ => butterfly::<false>(comm, reduction).await,
    }
}

/// The items whose result `rank` computes.
fn share<'a>(comm: &Comm, reduction: &Reduction<'a>, rank: usize) -> Reduction<'a> {
    let count = reduction.input.count;
    reduction.items(rank * count / comm.size..(rank + 1) * count / comm.size)
}

/// Each rank combines one share of everyone's input, and sends the result to all.
async fn direct(comm: &Comm<'_>, reduction: &Reduction<'_>) -> Result<()> {
    let share = |rank| share(comm, reduction, rank);
    let own = share(comm.rank);
    let mut batch = Batch::<32>::new(comm);
    let send_inputs = || {
        for rank in comm.others() {
            // Even in place this is safe: a result cannot come before the input has gone.
            batch.receive(share(rank).output, rank);
            batch.send(share(rank).input, rank);
        }
    };
    reduce::collect(comm, &own, send_inputs).await?;
    comm.others().for_each(|rank| batch.send(own.output, rank));
    batch.finish().await
}

/// Each rank combines one share of everyone's input, and the results go round a ring. The inputs
/// go straight to their share's rank, since combining them on their way would change the order.
async fn ring(comm: &Comm<'_>, reduction: &Reduction<'_>) -> Result<()> {
    let share = |rank| share(comm, reduction, rank);
    let mut batch = Batch::<32>::new(comm);
    let send_inputs = || (comm.others()).for_each(|rank| batch.send(share(rank).input, rank));
    reduce::collect(comm, &share(comm.rank), send_inputs).await?;
    batch.finish().await?;
    allgather::ring(comm, |rank| share(rank).output).await
}

/// Recursive doubling: partners at distances 1, 2, 4 and so on combine their results.
///
/// If `HALVE`, it is Rabenseifner's algorithm: each keeps only half of what it had at every step,
/// and the steps are then retraced to gather the whole.
async fn butterfly<const HALVE: bool>(comm: &Comm<'_>, reduction: &Reduction<'_>) -> Result<()> {
    let Reduction { input, output, .. } = reduction;
    let tree = Tree::new(comm.size);
    let (leaf, twin) = (tree.leaf_of(comm.rank), tree.twin_of(comm.rank));
    let mut scratch = Scratch::new();
    let mut partial = input;
    if let Some(twin) = twin {
        if twin < comm.rank {
            comm.send(*input, twin).await?;
            return comm.receive(*output, twin).await;
        }
        let arrival = landing(*input, *output, &mut scratch)?;
        comm.receive(arrival, twin).await?;
        reduction.merge(*input, arrival, true)?;
        partial = output;
    }
    let kept_by = |leaf, distance| match HALVE {
        true => kept(input.count, leaf, distance),
        false => 0..input.count,
    };
    for distance in doublings(tree.leaves) {
        let partner = tree.first_of(leaf ^ distance);
        let own = || kept_by(leaf, distance);
        let arrival = landing(partial.items(own()), output.items(own()), &mut scratch)?;
        let mut batch = Batch::<2>::new(comm);
        batch.send(partial.items(kept_by(leaf ^ distance, distance)), partner);
        batch.receive(arrival, partner);
        batch.finish().await?;
        reduction
            .items(own())
            .merge(partial.items(own()), arrival, comm.rank < partner)?;
        partial = output;
    }
    if HALVE {
        for distance in doublings(tree.leaves).rev() {
            let partner = tree.first_of(leaf ^ distance);
            let (own, other) = (kept_by(leaf, distance), kept_by(leaf ^ distance, distance));
            comm.exchange((output.items(own), partner), (output.items(other), partner))
                .await?;
        }
    }
    match twin {
        Some(twin) => comm.send(*output, twin).await,
        None => Ok(()),
    }
}

/// Where to receive the operand for `partial`: where their result goes, while that is still free.
#[inline(always)]
fn landing<'a>(partial: Data<'a>, output: Data<'a>, scratch: &'a mut Scratch) -> Result<Data<'a>> {
    match partial.address == output.address {
        true => scratch.like(*output),
        false => Ok(output),
    }
}

/// Which of `count` items a leaf keeps after halving them with its partner at `distance`.
fn kept(count: usize, leaf: usize, distance: usize) -> Range<usize> {
    doublings(2 * distance).fold(0..count, |items, bit| {
        let middle = items.start + items.len() / 2;
        if leaf & bit == 0 {
            items.start..middle
        } else {
            middle..items.end
        }
    })
}
