//! coll `tuned`: collectives by messages, for any communicator.
//!
//! Each file has one collective: the choice of its algorithm, and then the algorithms. The limits
//! between them, and the names that force one, are the [parameters](crate::params::Tuned).

mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod bcast;
mod gather;
mod neighbor;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;

use mica_datatype::Result;

use crate::call::Call;
use crate::comm::Comm;
use crate::params::{self, Tuned};

/// Runs any call.
pub async fn run(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    match call {
        Call::Barrier => barrier::run(comm).await,
        Call::Bcast(data, root) => bcast::run(comm, *data, *root as usize).await,
        Call::Reduce(reduction, root) => reduce::run(comm, reduction, *root as usize).await,
        Call::Allreduce(reduction) => allreduce::run(comm, reduction).await,
        Call::ReduceScatter(reduction, counts) => {
            reduce_scatter::run(comm, *reduction, *counts).await
        }
        Call::Scan {
            reduction,
            exclusive,
        } => scan::run(comm, *reduction, *exclusive).await,
        Call::Gather(rooted) => gather::run(comm, rooted).await,
        Call::Scatter(rooted) => scatter::run(comm, rooted).await,
        Call::Allgather(own, parts) => allgather::run(comm, *own, *parts).await,
        Call::Alltoall {
            outgoing, incoming, ..
        } => alltoall::run(comm, *outgoing, *incoming).await,
        Call::Neighbor(neighborhood) => neighbor::run(comm, neighborhood).await,
    }
}

/// Whether the user has forced the algorithm of this call's collective.
#[inline(always)]
pub fn is_forced(tuned: &Tuned, call: &Call<'_>) -> bool {
    match call {
        Call::Barrier => tuned.barrier != params::Barrier::Auto,
        Call::Bcast(..) => tuned.bcast != params::Bcast::Auto,
        Call::Reduce(..) => tuned.reduce != params::Reduce::Auto,
        Call::Allreduce(_) => tuned.allreduce != params::Allreduce::Auto,
        Call::ReduceScatter(..) => tuned.reduce_scatter != params::ReduceScatter::Auto,
        Call::Scan { .. } => tuned.scan != params::Scan::Auto,
        Call::Gather(_) => tuned.gather != params::Gather::Auto,
        Call::Scatter(_) => tuned.scatter != params::Scatter::Auto,
        Call::Allgather(..) => tuned.allgather != params::Allgather::Auto,
        Call::Alltoall { .. } => tuned.alltoall != params::Alltoall::Auto,
        Call::Neighbor(_) => false,
    }
}
