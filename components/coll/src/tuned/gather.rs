//! The gather algorithms: linear, and a binomial tree.

use std::ops::Range;

use mica_datatype::Result;
use mica_datatype::data::{Data, Scratch};

use crate::batch::Batch;
use crate::call::Rooted;
use crate::comm::Comm;
use crate::params::Gather as Algorithm;
use crate::reduction::doublings;

pub async fn run(comm: &Comm<'_>, call: &Rooted<'_>) -> Result<()> {
    let params = comm.tuned();
    let takes_tree = |&bytes: &usize| match params.gather {
        Algorithm::Auto => {
            comm.size > params.gather_linear_ranks
                && bytes <= params.gather_binomial_limit.0
                && !comm.is_oversubscribed()
        }
        forced => forced == Algorithm::Binomial,
    };
    match call.even.filter(takes_tree) {
        Some(bytes @ 1..) => binomial(comm, call, bytes).await,
        _ => linear(&comm.lenient(), call).await,
    }
}

/// `0..size`, cut into the groups of at most `peers` that are dealt with together.
#[inline]
pub fn waves(size: usize, peers: usize) -> impl Iterator<Item = Range<usize>> {
    let wave = move |start: usize| (start < size).then(|| start..size.min(start + peers));
    std::iter::successors(wave(0), move |last| wave(last.end))
}

/// Each rank sends its block, unless that is empty, straight to the root.
async fn linear(comm: &Comm<'_>, call: &Rooted<'_>) -> Result<()> {
    let Rooted { mut own, root, .. } = *call;
    let Some(parts) = call.parts else {
        return match own.filter(|own| own.size() > 0) {
            Some(own) => comm.send(own, root).await,
            None => Ok(()),
        };
    };
    let mut result = Ok(());
    // One buffer may have been passed as both, and its first block is then about to be overwritten.
    if let Some(own) = own.take_if(|own| own.address == parts.get(0).address) {
        result = own.copy_to(parts.get(root));
    }
    for wave in waves(comm.size, comm.tuned().max_peers) {
        let mut batch: Batch = Batch::new(comm);
        for rank in wave.filter(|&rank| rank != root && parts.get(rank).size() > 0) {
            batch.receive(parts.get(rank), rank);
        }
        if let Some(own) = own.take() {
            result = own.copy_to(parts.get(root));
        }
        result = result.and(batch.finish().await);
    }
    result
}

/// A rank's part of a binomial tree, in places counted from the root.
pub struct Subtree {
    /// How many places it heads, from its own.
    pub size: usize,
    pub parent: Option<usize>,
}

impl Subtree {
    pub fn of(comm: &Comm, root: usize) -> Self {
        let place = comm.before(comm.rank, root);
        match place & place.wrapping_neg() {
            0 => Self {
                size: comm.size,
                parent: None,
            },
            lowest_bit => Self {
                size: lowest_bit.min(comm.size - place),
                parent: Some(comm.before(comm.rank, lowest_bit)),
            },
        }
    }

    /// Each child's distance, and its part of the subtree's `packed` blocks of `bytes` each.
    pub fn children<'d>(
        &self,
        packed: Data<'d>,
        bytes: usize,
    ) -> impl DoubleEndedIterator<Item = (usize, Data<'d>)> + use<'d> {
        let size = self.size;
        doublings(size).map(move |at| (at, packed.items(at * bytes..size.min(2 * at) * bytes)))
    }
}

async fn binomial(comm: &Comm<'_>, call: &Rooted<'_>, bytes: usize) -> Result<()> {
    let Rooted { parts, root, .. } = *call;
    let subtree = Subtree::of(comm, root);
    let mut scratch = Scratch::new();
    let packed = scratch.bytes(subtree.size * bytes)?;
    call.own_block(comm.rank).copy_to(packed.items(0..bytes))?;
    let mut batch: Batch = Batch::new(comm);
    for (distance, blocks) in subtree.children(packed, bytes) {
        batch.receive(blocks, comm.after(comm.rank, distance));
    }
    batch.finish().await?;
    if let Some(parent) = subtree.parent {
        comm.send(packed, parent).await?;
    }
    parts.map_or(Ok(()), |parts| parts.unpack(comm.round_from(root), packed))
}
