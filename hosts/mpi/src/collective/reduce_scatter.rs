//! `MPI_Reduce_scatter` and `MPI_Reduce_scatter_block`.

use std::ops::Range;

use super::batch::Batch;
use super::data::{Data, Parts, Scratch};
use super::reduce::{self, PIECE_BYTES};
use super::team::Team;
use super::tree::Reduction;
use super::{Collective, check_in_place, scatter, starts_of};
use crate::error::error;
use crate::op::Combiner;
use crate::raw::Region;
use crate::{Communicator, Op, Result};

/// Up to this many members, each sends the others their shares directly, however small.
const DIRECT_MEMBERS: usize = 8;
/// Up to this many bytes for each member, a larger team reduces everything at one member.
const CENTRAL_SHARE_BYTES: usize = 512;
/// The most that one member receives at a time, from all others together.
const ARRIVING_BYTES: usize = 1 << 20;

/// Combines the data of all processes, and gives each one block of the result.
#[derive(Clone, Debug)]
pub struct ReduceScatter {
    /// This process's data, all blocks one after another; `None` takes it from `receive`'s address.
    pub send: Option<*const u8>,
    /// Where this process's block goes.
    pub receive: Region,
    /// The items in the block of each rank of this process's group; `None` if all are like `receive`.
    pub counts: Option<Vec<usize>>,
    /// How to combine.
    pub op: Op,
}

// SAFETY: it only describes memory; every access to that is an `unsafe` call.
unsafe impl Send for ReduceScatter {}
// SAFETY: as above.
unsafe impl Sync for ReduceScatter {}

impl Collective for ReduceScatter {
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        let size = comm.size() as usize;
        if let Some(given) = self
            .counts
            .as_ref()
            .map(Vec::len)
            .filter(|&given| given != size)
        {
            return Err(error!(
                Count,
                "recvcounts has {given} entries, but comm has {size} ranks"
            ));
        }
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        let local = team.local();
        let starts = self
            .counts
            .as_ref()
            .map(|counts| starts_of(counts.iter().copied()));
        let blocks = Layout {
            starts: starts.as_deref(),
            each: self.receive.count,
        };
        let (total, own) = match &starts {
            Some(starts) => (
                starts[local.size],
                starts[team.rank + 1] - starts[team.rank],
            ),
            None => (local.size * blocks.each, blocks.each),
        };
        let receive = self.receive.buffer();
        let combiner = Combiner::new(&self.op, &self.receive.datatype)?;
        // SAFETY: passed on from the caller; the output is cut to this process's block.
        let mut reduction = unsafe { Reduction::new(self.send, receive.slice(0, total), combiner) };
        reduction.output = reduction.output.items(0..own);
        let bytes = reduction.input.size();
        let small = bytes <= CENTRAL_SHARE_BYTES * team.size;
        if bytes == 0 {
            Ok(())
        } else if team.comm.is_inter() || small && team.size > DIRECT_MEMBERS {
            Box::pin(central(team, reduction, blocks)).await
        } else {
            direct(team, reduction, blocks.of(reduction.input)).await
        }
    }
}

/// How the items are cut into blocks.
#[derive(Clone, Copy)]
struct Layout<'a> {
    starts: Option<&'a [usize]>,
    each: usize,
}

impl<'a> Layout<'a> {
    fn of(self, all: Data<'a>) -> Parts<'a> {
        match self.starts {
            Some(starts) => Parts::Ranges {
                all,
                unit: 1,
                starts,
            },
            None => Parts::Even {
                all,
                each: self.each,
            },
        }
    }
}

/// The first member gets the whole result, and scatters it.
async fn central(team: &Team<'_>, reduction: Reduction<'_>, blocks: Layout<'_>) -> Result<()> {
    let mut scratch = Scratch::new();
    let result = match team.rank {
        0 => Some(scratch.like(*reduction.input)?),
        _ => None,
    };
    let whole = Reduction {
        output: result.unwrap_or(reduction.input),
        ..reduction
    };
    match team.comm.is_inter() {
        true => reduce::for_remote(team, whole, 0, result).await?,
        false => reduce::reduce(team, &whole, 0).await?,
    }
    let (parts, own) = (result.map(|all| blocks.of(all)), Some(reduction.output));
    let even = blocks.starts.is_none().then(|| reduction.output.size());
    scatter::scatter(&team.local(), parts, own, 0, even).await
}

/// Each member combines its own block of everyone's input.
async fn direct(team: &Team<'_>, reduction: Reduction<'_>, inputs: Parts<'_>) -> Result<()> {
    let input = inputs.get(team.rank);
    if team.size == 1 {
        return input.copy_to(reduction.output);
    }
    // In place, the result would overwrite the input of lower ranks' blocks before that has gone.
    let overlaps = reduction.input.address == reduction.output.address && team.rank > 0;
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
    let longest = (0..team.size)
        .map(|member| inputs.get(member).count)
        .max()
        .unwrap_or(0);
    let items = own.items_in(PIECE_BYTES.min(ARRIVING_BYTES / team.size));
    if longest <= items {
        piece(*team, own, inputs, 0..longest).await?;
    } else {
        let step = |team, items| piece(team, own, inputs, items);
        Box::pin(team.pipeline(longest, items, step)).await?;
    }
    output.copy_to(reduction.output)
}

/// Reduces the same range of `items` in every block that is long enough to have some.
async fn piece(
    team: Team<'_>,
    own: Reduction<'_>,
    inputs: Parts<'_>,
    items: Range<usize>,
) -> Result<()> {
    let within = |count: usize| items.start.min(count)..items.end.min(count);
    let mut batch: Batch = Batch::new(&team);
    for member in team.others() {
        let block = inputs.get(member);
        if block.count > items.start {
            batch.send(block.items(within(block.count)), member);
        }
    }
    if own.input.count > items.start {
        own.items(within(own.input.count))
            .collect(&team, || ())
            .await?;
    }
    batch.finish().await
}
