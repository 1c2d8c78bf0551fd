//! `MPI_Scan` and `MPI_Exscan`.

use super::Collective;
use super::batch::Batch;
use super::data::Scratch;
use super::team::{Team, doublings};
use super::tree::Reduction;
use crate::op::Combiner;
use crate::raw::Region;
use crate::{Communicator, Op, Result};

/// Small, so that a chain soon has work for all its members.
const PIECE_BYTES: usize = 64 << 10;

/// Gives each process the combination of the data of all ranks up to its own.
#[derive(Clone, Debug)]
pub struct Scan {
    /// This process's data; `None` takes it from `receive`.
    pub send: Option<*const u8>,
    /// Where the result goes.
    pub receive: Region,
    /// How to combine.
    pub op: Op,
    /// Whether a process's own data is left out. Rank 0's `receive` then stays as it is.
    pub exclusive: bool,
}

// SAFETY: it only describes memory; every access to that is an `unsafe` call.
unsafe impl Send for Scan {}
// SAFETY: as above.
unsafe impl Sync for Scan {}

impl Collective for Scan {
    fn check(&self, comm: &Communicator) -> Result<()> {
        comm.require_intra("a scan")?;
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        let combiner = Combiner::new(&self.op, &self.receive.datatype)?;
        // SAFETY: passed on from the caller.
        let scan = unsafe { Reduction::new(self.send, self.receive.buffer(), combiner) };
        let (exclusive, count) = (self.exclusive, scan.input.count);
        let pieces = scan.input.size().div_ceil(PIECE_BYTES);
        if pieces == 0 {
            Ok(())
        } else if pieces == 1 {
            doubling(*team, scan, exclusive).await
        } else if pieces >= team.size {
            let step = |team, items| chain(team, scan.items(items), exclusive);
            Box::pin(team.pipeline(count, scan.items_in(PIECE_BYTES), step)).await
        } else {
            let step = |team, items| doubling(team, scan.items(items), exclusive);
            Box::pin(team.pipeline(count, scan.items_in(PIECE_BYTES), step)).await
        }
    }
}

/// After each round, a member's running result covers twice as many ranks, ending with its own.
async fn doubling(team: Team<'_>, scan: Reduction<'_>, exclusive: bool) -> Result<()> {
    let mut scratch = Scratch::new();
    let slots = scratch.slots(*scan.input, 2)?;
    let arrival = slots.get(0);
    let inclusive = if exclusive { slots.get(1) } else { scan.output };
    let mut running = scan.input;
    for distance in doublings(team.size) {
        let mut batch = Batch::<2>::new(&team);
        if team.rank + distance < team.size {
            batch.send(running, team.rank + distance);
        }
        if team.rank < distance {
            batch.finish().await?;
            continue;
        }
        batch.receive(arrival, team.rank - distance);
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

/// Each member extends the result of the one before: the least work, but a step for each member.
async fn chain(team: Team<'_>, scan: Reduction<'_>, exclusive: bool) -> Result<()> {
    let mut scratch = Scratch::new();
    let slots = scratch.slots(*scan.input, 2)?;
    let mut running = scan.input;
    if team.rank > 0 {
        let arrival = slots.get(0);
        team.receive(arrival, team.rank - 1).await?;
        running = if exclusive { slots.get(1) } else { scan.output };
        scan.combiner.combine(arrival, scan.input, running)?;
        if exclusive {
            arrival.copy_to(scan.output)?;
        }
    } else if !exclusive {
        scan.input.copy_to(scan.output)?;
    }
    match team.rank + 1 < team.size {
        true => team.send(running, team.rank + 1).await,
        false => Ok(()),
    }
}
