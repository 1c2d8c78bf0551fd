//! The broadcast algorithms: linear, k-nomial and binomial trees, and pipelines through a binary
//! tree or a chain.

use std::ops::Range;

use mica_datatype::Result;
use mica_datatype::data::Data;

use crate::batch::Batch;
use crate::comm::Comm;
use crate::params::Bcast as Algorithm;

/// The choice of a broadcast algorithm.
#[inline(always)]
fn choose(comm: &Comm, bytes: usize) -> Algorithm {
    let params = comm.tuned();
    let chain_bytes =
        (params.bcast_piece_size.0).saturating_mul(params.bcast_chain_pieces as usize);
    match params.bcast {
        // A pipeline has no piece to carry a mere signal.
        Algorithm::BinaryTree | Algorithm::Chain if bytes == 0 => Algorithm::Binomial,
        Algorithm::Auto if comm.is_for_devices => Algorithm::Binomial,
        Algorithm::Auto if comm.size <= 2 || comm.is_oversubscribed() => Algorithm::Linear,
        Algorithm::Auto if bytes <= params.bcast_knomial_limit.0 => Algorithm::Knomial,
        Algorithm::Auto if bytes <= params.bcast_binomial_limit.0 => Algorithm::Binomial,
        // A chain sends each byte once from each rank, but takes as many steps to fill.
        Algorithm::Auto if bytes / comm.size >= chain_bytes => Algorithm::Chain,
        Algorithm::Auto => Algorithm::BinaryTree,
        forced => forced,
    }
}

pub async fn run(comm: &Comm<'_>, data: Data<'_>, root: usize) -> Result<()> {
    match choose(comm, data.size()) {
        algorithm @ (Algorithm::BinaryTree | Algorithm::Chain) => {
            let fanout = if algorithm == Algorithm::Chain { 1 } else { 2 };
            let step = |comm, bytes| relay(comm, data, bytes, root, fanout);
            Box::pin(comm.pipeline(data.size(), comm.tuned().bcast_piece_size.0, step)).await
        }
        _ => whole(comm, data, root).await,
    }
}

/// A broadcast in one piece, so that it can itself be a step of a pipeline.
#[inline(always)]
pub fn whole(comm: &Comm<'_>, data: Data<'_>, root: usize) -> impl Future<Output = Result<()>> {
    let radix = match choose(comm, data.size()) {
        Algorithm::Linear => comm.size.next_power_of_two(),
        Algorithm::Knomial => 4,
        _ => 2,
    };
    knomial(comm, data, root, radix)
}

/// The root sends to each.
pub fn linear(comm: &Comm<'_>, data: Data<'_>, root: usize) -> impl Future<Output = Result<()>> {
    knomial(comm, data, root, comm.size.next_power_of_two())
}

/// In each round, each rank that has the data passes all of it to `radix - 1` more.
async fn knomial(comm: &Comm<'_>, data: Data<'_>, root: usize, radix: usize) -> Result<()> {
    let place = comm.before(comm.rank, root);
    // This rank heads the `span` places from its own.
    let mut span = 1;
    while span < comm.size && place & (span * radix - 1) == 0 {
        span *= radix;
    }
    if place != 0 {
        let parent = place & !(span * radix - 1);
        comm.receive(data, comm.after(root, parent)).await?;
    }
    let mut batch: Batch = Batch::new(comm);
    while span > 1 {
        let end = comm.size.min(place + span);
        span >>= radix.trailing_zeros();
        let mut child = place + span;
        while child < end {
            batch.send(data, comm.after(root, child));
            child += span;
        }
    }
    batch.finish().await
}

/// Passes a range of the packed bytes down a tree in which each rank has `fanout` children.
/// Bytes are what is cut, not items, as the ranks' datatypes may differ.
async fn relay(
    comm: Comm<'_>,
    data: Data<'_>,
    bytes: Range<usize>,
    root: usize,
    fanout: usize,
) -> Result<()> {
    let place = comm.before(comm.rank, root);
    let direct = data.as_dense().map(|all| all.items(bytes.clone()));
    let mut packed = vec![0; if direct.is_some() { 0 } else { bytes.len() }];
    if place == 0 {
        data.read(bytes.start, &mut packed);
    } else {
        let parent = comm.after(root, (place - 1) / fanout);
        comm.receive(direct.unwrap_or(Data::of(&mut packed)), parent)
            .await?;
        data.write(bytes.start, &packed);
    }
    let piece = direct.unwrap_or(Data::of(&mut packed));
    let mut batch = Batch::<2>::new(&comm);
    for child in (place * fanout + 1..comm.size).take(fanout) {
        batch.send(piece, comm.after(root, child));
    }
    batch.finish().await
}
