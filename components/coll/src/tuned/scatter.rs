//! The scatter algorithms: those of a gather, backwards.

use mica_datatype::Result;
use mica_datatype::data::Scratch;

use super::gather::{Subtree, waves};
use crate::batch::Batch;
use crate::call::Rooted;
use crate::comm::Comm;
use crate::params::Scatter as Algorithm;

pub async fn run(comm: &Comm<'_>, call: &Rooted<'_>) -> Result<()> {
    let params = comm.tuned();
    let takes_tree = |&bytes: &usize| match params.scatter {
        Algorithm::Auto => {
            comm.size > params.scatter_linear_ranks
                && bytes <= params.scatter_binomial_limit.0
                && !comm.is_oversubscribed()
        }
        forced => forced == Algorithm::Binomial,
    };
    match call.even.filter(takes_tree) {
        Some(bytes @ 1..) => binomial(comm, call, bytes).await,
        _ => linear(&comm.lenient(), call).await,
    }
}

async fn linear(comm: &Comm<'_>, call: &Rooted<'_>) -> Result<()> {
    let Rooted {
        own, parts, root, ..
    } = *call;
    let Some(parts) = parts else {
        return match own.filter(|own| own.size() > 0) {
            Some(own) => comm.receive(own, root).await,
            None => Ok(()),
        };
    };
    let (mut own, mut result) = (own, Ok(()));
    for wave in waves(comm.size, comm.tuned().max_peers) {
        let mut batch: Batch = Batch::new(comm);
        for rank in wave.filter(|&rank| rank != root && parts.get(rank).size() > 0) {
            batch.send(parts.get(rank), rank);
        }
        if let Some(own) = own.take() {
            result = parts.get(root).copy_to(own);
        }
        result = result.and(batch.finish().await);
    }
    result
}

async fn binomial(comm: &Comm<'_>, call: &Rooted<'_>, bytes: usize) -> Result<()> {
    let Rooted {
        own, parts, root, ..
    } = *call;
    let subtree = Subtree::of(comm, root);
    let mut scratch = Scratch::new();
    let packed = scratch.bytes(subtree.size * bytes)?;
    if let Some(parts) = parts {
        parts.pack(comm.round_from(root), packed)?;
    }
    if let Some(parent) = subtree.parent {
        comm.receive(packed, parent).await?;
    }
    let mut batch: Batch = Batch::new(comm);
    for (distance, blocks) in subtree.children(packed, bytes).rev() {
        batch.send(blocks, comm.after(comm.rank, distance));
    }
    batch.finish().await?;
    own.map_or(Ok(()), |own| packed.items(0..bytes).copy_to(own))
}
