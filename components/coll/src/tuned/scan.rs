//! The scan algorithms: recursive doubling, and a pipeline through a chain.

use mica_datatype::Result;
use mica_datatype::data::Scratch;

use crate::batch::Batch;
use crate::comm::Comm;
use crate::params::Scan as Algorithm;
use crate::reduction::{Reduction, doublings};

pub async fn run(comm: &Comm<'_>, scan: Reduction<'_>, exclusive: bool) -> Result<()> {
    let (params, count) = (comm.tuned(), scan.input.count);
    let piece = comm.piece(params.scan_piece_size.0);
    let is_whole = scan.input.size() <= piece;
    let is_chain = match params.scan {
        Algorithm::Auto => !is_whole && scan.input.size().div_ceil(piece) >= comm.size,
        forced => forced == Algorithm::Chain,
    };
    if is_chain {
        let step = |comm, items| chain(comm, scan.items(items), exclusive);
        Box::pin(comm.pipeline(count, scan.items_in(piece), step)).await
    } else if is_whole {
        recursive_doubling(*comm, scan, exclusive).await
    } else {
        let step = |comm, items| recursive_doubling(comm, scan.items(items), exclusive);
        Box::pin(comm.pipeline(count, scan.items_in(piece), step)).await
    }
}

/// After each round, a rank's running result covers twice as many ranks, ending with its own.
async fn recursive_doubling(comm: Comm<'_>, scan: Reduction<'_>, exclusive: bool) -> Result<()> {
    let mut scratch = Scratch::new();
    let slots = scratch.slots(*scan.input, 2)?;
    let arrival = slots.get(0);
    let inclusive = if exclusive { slots.get(1) } else { scan.output };
    let mut running = scan.input;
    for distance in doublings(comm.size) {
        let mut batch = Batch::<2>::new(&comm);
        if comm.rank + distance < comm.size {
            batch.send(running, comm.rank + distance);
        }
        if comm.rank < distance {
            batch.finish().await?;
            continue;
        }
        batch.receive(arrival, comm.rank - distance);
        batch.finish().await?;
        scan.combiner.combine(arrival, running, inclusive)?;
        running = inclusive;
        match (exclusive, distance) {
            (false, _) => {}
            (true, 1) => arrival.copy_to(scan.output)?,
            (true, _) => scan.merge(scan.output, arrival, false)?,
        }
    }
    if exclusive {
        Ok(())
    } else {
        running.copy_to(scan.output)
    }
}

/// Each rank extends the result of the one before: the least work, but a step for each rank.
async fn chain(comm: Comm<'_>, scan: Reduction<'_>, exclusive: bool) -> Result<()> {
    let mut scratch = Scratch::new();
    let slots = scratch.slots(*scan.input, 2)?;
    let mut running = scan.input;
    if comm.rank > 0 {
        let arrival = slots.get(0);
        comm.receive(arrival, comm.rank - 1).await?;
        running = if exclusive { slots.get(1) } else { scan.output };
        scan.combiner.combine(arrival, scan.input, running)?;
        if exclusive {
            arrival.copy_to(scan.output)?;
        }
    } else if !exclusive {
        scan.input.copy_to(scan.output)?;
    }
    match comm.rank + 1 < comm.size {
        true => comm.send(running, comm.rank + 1).await,
        false => Ok(()),
    }
}
