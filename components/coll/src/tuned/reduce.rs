//! The reduce algorithms: linear, and a binomial tree.

use mica_datatype::Result;
use mica_datatype::data::Scratch;

use crate::batch::Batch;
use crate::comm::Comm;
use crate::params::Reduce as Algorithm;
use crate::reduction::{Reduction, Tree};

/// Only the root's output is touched.
pub async fn run(comm: &Comm<'_>, reduction: &Reduction<'_>, root: usize) -> Result<()> {
    let piece = comm.piece(comm.tuned().reduce_piece_size.0);
    if reduction.input.size() <= piece {
        return whole(comm, reduction, root).await;
    }
    let step = async |comm, items| whole(&comm, &reduction.items(items), root).await;
    Box::pin(comm.pipeline(reduction.input.count, reduction.items_in(piece), step)).await
}

/// Reduces in one piece.
pub async fn whole(comm: &Comm<'_>, reduction: &Reduction<'_>, root: usize) -> Result<()> {
    let params = comm.tuned();
    let is_linear = match params.reduce {
        Algorithm::Auto => {
            reduction.input.size() <= params.reduce_linear_limit.0 && comm.is_oversubscribed()
        }
        forced => forced == Algorithm::Linear,
    };
    if comm.size == 1 {
        reduction.input.copy_to(reduction.output)
    } else if !is_linear {
        binomial(comm, reduction, root).await
    } else if comm.rank == root {
        collect(comm, reduction, || ()).await
    } else {
        comm.send(reduction.input, root).await
    }
}

/// Receives the input of every other rank, and combines all in the output. `meanwhile` starts more
/// messages once those receives are posted.
pub async fn collect(
    comm: &Comm<'_>,
    reduction: &Reduction<'_>,
    meanwhile: impl FnOnce(),
) -> Result<()> {
    let mut scratch = Scratch::new();
    let slots = scratch.slots(*reduction.input, comm.size - 1)?;
    let operand = |rank: usize| match rank == comm.rank {
        true => reduction.input,
        false => slots.get(rank - usize::from(rank > comm.rank)),
    };
    let mut batch: Batch = Batch::new(comm);
    comm.others()
        .for_each(|rank| batch.receive(operand(rank), rank));
    meanwhile();
    batch.finish().await?;
    reduction.combine_all(comm.size, &operand)
}

/// Up the tree. A subtree's result is kept by the root if that is in it, else by its first rank.
async fn binomial(comm: &Comm<'_>, reduction: &Reduction<'_>, root: usize) -> Result<()> {
    let mut scratch = Scratch::new();
    let slots = scratch.slots(*reduction.input, 2)?;
    let output = if comm.rank == root {
        reduction.output
    } else {
        slots.get(1)
    };
    let (arrival, step) = (
        slots.get(0),
        Reduction {
            output,
            ..*reduction
        },
    );
    let mut partial = reduction.input;
    for sibling in Tree::new(comm.size).siblings_of(comm.rank) {
        let holder = if sibling.contains(&root) {
            root
        } else {
            sibling.start
        };
        if comm.rank != root && (holder == root || holder < comm.rank) {
            return comm.send(partial, holder).await;
        }
        comm.receive(arrival, holder).await?;
        step.merge(partial, arrival, comm.rank < holder)?;
        partial = output;
    }
    Ok(())
}
