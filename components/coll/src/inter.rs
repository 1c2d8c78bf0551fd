//! Collectives of an intercommunicator.
//!
//! Each group reduces or broadcasts within itself, through the selected components, and the groups'
//! first ranks exchange the results. Blocks go straight from rank to rank.

use mica_datatype::data::{Data, Parts, Scratch};
use mica_datatype::{ROOT, Result};

use crate::batch::Batch;
use crate::call::{Call, Scattering};
use crate::comm::Comm;
use crate::reduction::Reduction;
use crate::{dispatch, tuned};

pub async fn run(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    comm.instance.leave_queue();
    let (local, is_first) = (comm.local(), comm.rank == 0);
    let within_group = async |call| Box::pin(dispatch::run(&local, &call)).await;
    let mut scratch = Scratch::new();
    match *call {
        Call::Barrier => {
            let signal = Data::nothing();
            within_group(Call::Barrier).await?;
            if is_first {
                comm.exchange((signal, 0), (signal, 0)).await?;
            }
            within_group(Call::Bcast(signal, 0)).await
        }
        Call::Bcast(data, ROOT) => comm.send(data, 0).await,
        Call::Bcast(data, root) => {
            if is_first {
                comm.receive(data, root as usize).await?;
            }
            within_group(Call::Bcast(data, 0)).await
        }
        Call::Reduce(reduction, ROOT) => comm.receive(reduction.output, 0).await,
        Call::Reduce(reduction, root) => for_remote(comm, reduction, root as usize, None).await,
        Call::Allreduce(reduction) => {
            for_remote(comm, reduction, 0, Some(reduction.output)).await?;
            within_group(Call::Bcast(reduction.output, 0)).await
        }
        Call::ReduceScatter(reduction, counts) => {
            let result = match is_first {
                true => Some(scratch.like(*reduction.input)?),
                false => None,
            };
            for_remote(comm, reduction, 0, result).await?;
            let blocks = Scattering::new(&reduction, counts);
            let scatter = Call::Scatter(blocks.scatter(result, reduction.output));
            Box::pin(dispatch::run(&local, &scatter)).await
        }
        Call::Allgather(own, parts) => exchange(comm, Parts::Same(own), parts).await,
        Call::Alltoall {
            outgoing, incoming, ..
        } => exchange(comm, outgoing.unwrap_or(incoming), incoming).await,
        // The API refuses scans and neighbourhood collectives here.
        _ => Box::pin(tuned::run(comm, call)).await,
    }
}

/// Reduces the own group's inputs and sends the result to the remote rank `to`. The group's first
/// rank also receives the remote group's result, if there is an `answer` to keep it in.
async fn for_remote(
    comm: &Comm<'_>,
    reduction: Reduction<'_>,
    to: usize,
    answer: Option<Data<'_>>,
) -> Result<()> {
    let mut scratch = Scratch::new();
    let output = match comm.rank {
        0 => scratch.like(*reduction.input)?,
        _ => reduction.input,
    };
    let reduce = Call::Reduce(reduction.with_output(output), 0);
    Box::pin(dispatch::run(&comm.local(), &reduce)).await?;
    match (comm.rank, answer) {
        (0, Some(answer)) => comm.exchange((output, to), (answer, to)).await,
        (0, None) => comm.send(output, to).await,
        _ => Ok(()),
    }
}

/// All messages at once: the groups may differ in size, so they have no common order of waves.
async fn exchange(comm: &Comm<'_>, outgoing: Parts<'_>, incoming: Parts<'_>) -> Result<()> {
    let comm = comm.lenient();
    let mut batch: Batch = Batch::new(&comm);
    for rank in 0..comm.size {
        batch.receive(incoming.get(rank), rank);
        batch.send(outgoing.get(rank), rank);
    }
    batch.finish().await
}
