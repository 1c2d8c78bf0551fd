//! The reduce-scatter algorithms: direct, and a reduce that a scatter follows.

use std::ops::Range;

use mica_datatype::Result;
use mica_datatype::data::{Parts, Scratch};

use super::{reduce, scatter};
use crate::batch::Batch;
use crate::call::Scattering;
use crate::comm::Comm;
use crate::params::ReduceScatter as Algorithm;
use crate::reduction::Reduction;

pub async fn run(
    comm: &Comm<'_>,
    reduction: Reduction<'_>,
    counts: Option<&[usize]>,
) -> Result<()> {
    let (params, blocks) = (comm.tuned(), Scattering::new(&reduction, counts));
    let is_direct = match params.reduce_scatter {
        Algorithm::Auto => {
            comm.size <= params.reduce_scatter_direct_ranks
                || reduction.input.size() / comm.size > params.reduce_scatter_nonoverlapping_limit.0
        }
        forced => forced == Algorithm::Direct,
    };
    match is_direct {
        true => direct(comm, reduction, blocks.of(reduction.input)).await,
        false => Box::pin(nonoverlapping(comm, reduction, &blocks)).await,
    }
}

/// Rank 0 gets the whole result, and scatters it.
async fn nonoverlapping(
    comm: &Comm<'_>,
    reduction: Reduction<'_>,
    blocks: &Scattering,
) -> Result<()> {
    let mut scratch = Scratch::new();
    let result = match comm.rank {
        0 => Some(scratch.like(*reduction.input)?),
        _ => None,
    };
    let whole = reduction.with_output(result.unwrap_or(reduction.input));
    reduce::run(comm, &whole, 0).await?;
    scatter::run(comm, &blocks.scatter(result, reduction.output)).await
}

/// Each rank combines its own block of everyone's input.
async fn direct(comm: &Comm<'_>, reduction: Reduction<'_>, inputs: Parts<'_>) -> Result<()> {
    let input = inputs.get(comm.rank);
    if comm.size == 1 {
        return input.copy_to(reduction.output);
    }
    // In place, the result would overwrite the input of lower ranks' blocks before that has gone.
    let overlaps = reduction.input.address == reduction.output.address && comm.rank > 0;
    let mut scratch = Scratch::new();
    let output = if overlaps {
        scratch.like(*input)?
    } else {
        reduction.output
    };
    let own = Reduction {
        input,
        output,
        ..reduction
    };
    let longest = (0..comm.size)
        .map(|rank| inputs.get(rank).count)
        .max()
        .unwrap_or(0);
    let params = comm.tuned();
    let bytes = comm
        .piece(params.reduce_piece_size.0)
        .min(comm.piece(params.reduce_scatter_piece_size.0) / comm.size);
    let items = own.items_in(bytes);
    if longest <= items {
        piece(*comm, own, inputs, 0..longest).await?;
    } else {
        let step = |comm, items| piece(comm, own, inputs, items);
        Box::pin(comm.pipeline(longest, items, step)).await?;
    }
    output.copy_to(reduction.output)
}

/// Reduces the same range of `items` in every block that is long enough to have some.
async fn piece(
    comm: Comm<'_>,
    own: Reduction<'_>,
    inputs: Parts<'_>,
    items: Range<usize>,
) -> Result<()> {
    let within = |count: usize| items.start.min(count)..items.end.min(count);
    let mut batch: Batch = Batch::new(&comm);
    for rank in comm.others() {
        let block = inputs.get(rank);
        if block.count > items.start {
            batch.send(block.items(within(block.count)), rank);
        }
    }
    if own.input.count > items.start {
        reduce::collect(&comm, &own.items(within(own.input.count)), || ()).await?;
    }
    batch.finish().await
}
