//! `MPI_Allreduce`.

use std::ops::Range;

use super::batch::Batch;
use super::data::Scratch;
use super::hosts::Hosts;
use super::reduce::{self, PIECE_BYTES, STAR_BYTES};
use super::team::{Team, doublings};
use super::tree::{Reduction, Tree};
use super::{Collective, broadcast, check_in_place};
use crate::op::Combiner;
use crate::raw::Region;
use crate::{Communicator, Op, Result};

/// Up to this many bytes, fewer steps count for more than less data and less arithmetic.
const WHOLE_BYTES: usize = 8 << 10;
/// Up to this many members, each exchanges its shares with all others.
const DIRECT_MEMBERS: usize = 16;
/// The piece where members share it out in ways other than [`direct`].
const LARGE_PIECE_BYTES: usize = 8 * PIECE_BYTES;

/// Combines the data of all processes, and gives each the same result. On an intercommunicator,
/// each group gets the result of the other.
#[derive(Clone, Debug)]
pub struct AllReduce {
    /// This process's data; `None` takes it from `receive`.
    pub send: Option<*const u8>,
    /// Where the result goes.
    pub receive: Region,
    /// How to combine.
    pub op: Op,
}

// SAFETY: it only describes memory; every access to that is an `unsafe` call.
unsafe impl Send for AllReduce {}
// SAFETY: as above.
unsafe impl Sync for AllReduce {}

impl Collective for AllReduce {
    #[inline]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        let reduction = unsafe { Reduction::new(self.send, self.receive.buffer(), &self.op)? };
        if reduction.input.size() == 0 {
            Ok(())
        } else if team.comm.is_inter() {
            Box::pin(between_groups(team, reduction)).await
        } else if let Some(hosts) = reduce::hosts_for(team, &reduction) {
            let step = |team, items| by_host(team, hosts, reduction.items(items));
            let piece = reduction.items_in(LARGE_PIECE_BYTES);
            Box::pin(team.pipeline(reduction.input.count, piece, step)).await
        } else if is_small(team, &reduction) {
            small(team, &reduction).await
        } else {
            let piece = match team.size <= DIRECT_MEMBERS {
                true => reduction.items_in(PIECE_BYTES) * team.size,
                false => reduction.items_in(LARGE_PIECE_BYTES),
            };
            let step = |team, items| flat(team, reduction.items(items));
            Box::pin(team.pipeline(reduction.input.count, piece, step)).await
        }
    }
}

async fn between_groups(team: &Team<'_>, reduction: Reduction<'_>) -> Result<()> {
    reduce::for_remote(team, reduction, 0, Some(reduction.output)).await?;
    broadcast::broadcast(&team.local(), reduction.output, 0).await
}

async fn by_host<'c>(team: Team<'c>, hosts: &'c Hosts, reduction: Reduction<'_>) -> Result<()> {
    let levels = team.levels(hosts, 0);
    reduce::flat(&levels.host, &reduction, levels.leader).await?;
    if let Some(leaders) = levels.leaders {
        flat(
            leaders,
            Reduction {
                input: reduction.output,
                ..reduction
            },
        )
        .await?;
    }
    broadcast::whole(&levels.host, reduction.output, levels.leader).await
}

/// Whether there is too little to share out among the members.
#[inline]
fn is_small(team: &Team, reduction: &Reduction) -> bool {
    reduction.input.size() <= WHOLE_BYTES || reduction.input.count < team.size || team.size == 1
}

/// Reduces one piece, with no notice of hosts.
async fn flat(team: Team<'_>, reduction: Reduction<'_>) -> Result<()> {
    if is_small(&team, &reduction) {
        small(&team, &reduction).await
    } else if team.size <= DIRECT_MEMBERS {
        direct(&team, &reduction).await
    } else {
        butterfly::<true>(&team, &reduction).await
    }
}

async fn small(team: &Team<'_>, reduction: &Reduction<'_>) -> Result<()> {
    if team.size == 1 {
        reduction.input.copy_to(reduction.output)
    } else if team.is_crowded() && reduction.input.size() <= STAR_BYTES {
        reduce::flat(team, reduction, 0).await?;
        broadcast::whole(team, reduction.output, 0).await
    } else {
        butterfly::<false>(team, reduction).await
    }
}

/// Each member combines one share of everyone's input, and sends the result to all.
async fn direct(team: &Team<'_>, reduction: &Reduction<'_>) -> Result<()> {
    let count = reduction.input.count;
    let share =
        |member| reduction.items(member * count / team.size..(member + 1) * count / team.size);
    let own = share(team.rank);
    let mut batch = Batch::<32>::new(team);
    let send_inputs = || {
        for member in team.others() {
            // Even in place this is safe: a result cannot come before the input has gone.
            batch.receive(share(member).output, member);
            batch.send(share(member).input, member);
        }
    };
    own.collect(team, send_inputs).await?;
    team.others()
        .for_each(|member| batch.send(own.output, member));
    batch.finish().await
}

/// Partners at distances 1, 2, 4 and so on combine their results. If `HALVE`, each keeps only half
/// of what it had at every step, and the steps are then retraced to gather the whole.
async fn butterfly<const HALVE: bool>(team: &Team<'_>, reduction: &Reduction<'_>) -> Result<()> {
    let Reduction { input, output, .. } = *reduction;
    let tree = Tree::new(team.size);
    let (leaf, twin) = (tree.leaf_of(team.rank), tree.twin_of(team.rank));
    let mut scratch = Scratch::new();
    let arrival = scratch.like(*input)?;
    let mut partial = input;
    if let Some(twin) = twin {
        if twin < team.rank {
            team.send(input, twin).await?;
            return team.receive(output, twin).await;
        }
        team.receive(arrival, twin).await?;
        reduction.merge(input, arrival, true)?;
        partial = output;
    }
    let kept_by = |leaf, distance| match HALVE {
        true => kept(input.count, leaf, distance),
        false => 0..input.count,
    };
    for distance in doublings(tree.leaves) {
        let partner = tree.first_of(leaf ^ distance);
        let (own, other) = (kept_by(leaf, distance), kept_by(leaf ^ distance, distance));
        let arrival = arrival.items(0..own.len());
        team.exchange((partial.items(other), partner), (arrival, partner))
            .await?;
        reduction
            .items(own.clone())
            .merge(partial.items(own), arrival, team.rank < partner)?;
        partial = output;
    }
    if HALVE {
        for distance in doublings(tree.leaves).rev() {
            let partner = tree.first_of(leaf ^ distance);
            let (own, other) = (kept_by(leaf, distance), kept_by(leaf ^ distance, distance));
            team.exchange((output.items(own), partner), (output.items(other), partner))
                .await?;
        }
    }
    match twin {
        Some(twin) => team.send(output, twin).await,
        None => Ok(()),
    }
}

/// Which of `count` items a leaf keeps after halving them with its partner at `distance`.
fn kept(count: usize, leaf: usize, distance: usize) -> Range<usize> {
    doublings(2 * distance).fold(0..count, |items, bit| {
        let middle = items.start + items.len() / 2;
        if leaf & bit == 0 {
            items.start..middle
        } else {
            middle..items.end
        }
    })
}
