//! `MPI_Allreduce`.

use std::ops::Range;

use super::batch::Batch;
use super::data::{Data, Scratch};
use super::hosts::Hosts;
use super::reduce;
use super::stage::Stage;
use super::team::{Team, doublings};
use super::tree::{Reduction, Tree};
use super::{Collective, broadcast, check_in_place};
use crate::op::Combiner;
use crate::raw::Region;
use crate::{Communicator, Op, Result};

/// Up to this many bytes, fewer steps count for more than less data and less arithmetic.
const WHOLE_BYTES: usize = 8 << 10;
/// Below this many bytes for each member, a crowded team's shares are not worth their messages.
const CROWDED_SHARE_BYTES: usize = 32 << 10;
/// Up to this many members, each exchanges its shares with all others.
const DIRECT_MEMBERS: usize = 16;
const PIECE_BYTES: usize = 1 << 20;
/// Smaller, as it passes through three steps.
const PIECE_BY_HOST_BYTES: usize = 512 << 10;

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
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        let combiner = Combiner::new(&self.op, &self.receive.datatype)?;
        // SAFETY: passed on from the caller.
        let reduction = unsafe { Reduction::new(self.send, self.receive.buffer(), combiner) };
        if reduction.input.size() == 0 {
            Ok(())
        } else if team.comm.is_inter() {
            Box::pin(between_groups(team, reduction)).await
        } else if let Some(stage) = Stage::suiting(team, &reduction)
            && Box::pin(stage.all_reduce(team, &reduction)).await?
        {
            Ok(())
        } else if let Some(stage) = Stage::suiting_short(team, &reduction, &self.op) {
            stage.all_reduce_short(team, &reduction).await
        } else if let Some(hosts) = reduce::hosts_for(team, &reduction) {
            let step = |team, items| by_host(team, hosts, reduction.items(items));
            let piece = reduction.items_in(PIECE_BY_HOST_BYTES);
            Box::pin(team.pipeline(reduction.input.count, piece, step)).await
        } else if reduction.input.size() > PIECE_BYTES {
            let piece = reduction.items_in(PIECE_BYTES);
            let step = |team, items| flat(team, reduction.items(items));
            Box::pin(team.pipeline(reduction.input.count, piece, step)).await
        } else if Way::of(team, &reduction) == Way::Doubling {
            // The commonest collective of all is spared a level of futures.
            butterfly::<false>(team, &reduction).await
        } else {
            flat(*team, reduction).await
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

#[derive(PartialEq)]
enum Way {
    Alone,
    ThroughRoot,
    Doubling,
    Direct,
    Halving,
}

impl Way {
    #[inline(always)]
    fn of(team: &Team, reduction: &Reduction) -> Self {
        let bytes = reduction.input.size();
        match team.size {
            1 => Self::Alone,
            // For two, sharing out would move as many bytes, in two steps.
            2 => Self::Doubling,
            size if bytes < size * CROWDED_SHARE_BYTES && team.is_oversubscribed() => {
                Self::ThroughRoot
            }
            size if bytes <= WHOLE_BYTES || reduction.input.count < size => Self::Doubling,
            ..=DIRECT_MEMBERS => Self::Direct,
            _ => Self::Halving,
        }
    }
}

/// Reduces one piece, with no notice of hosts.
async fn flat(team: Team<'_>, reduction: Reduction<'_>) -> Result<()> {
    match Way::of(&team, &reduction) {
        Way::Alone => reduction.input.copy_to(reduction.output),
        Way::ThroughRoot => {
            reduce::flat(&team, &reduction, 0).await?;
            broadcast::whole(&team, reduction.output, 0).await
        }
        Way::Doubling => butterfly::<false>(&team, &reduction).await,
        Way::Direct => Box::pin(direct(&team, &reduction)).await,
        Way::Halving => butterfly::<true>(&team, &reduction).await,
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
    let Reduction { input, output, .. } = reduction;
    let tree = Tree::new(team.size);
    let (leaf, twin) = (tree.leaf_of(team.rank), tree.twin_of(team.rank));
    let mut scratch = Scratch::new();
    let mut partial = input;
    if let Some(twin) = twin {
        if twin < team.rank {
            team.send(*input, twin).await?;
            return team.receive(*output, twin).await;
        }
        let arrival = landing(*input, *output, &mut scratch)?;
        team.receive(arrival, twin).await?;
        reduction.merge(*input, arrival, true)?;
        partial = output;
    }
    let kept_by = |leaf, distance| match HALVE {
        true => kept(input.count, leaf, distance),
        false => 0..input.count,
    };
    for distance in doublings(tree.leaves) {
        let partner = tree.first_of(leaf ^ distance);
        let own = || kept_by(leaf, distance);
        let arrival = landing(partial.items(own()), output.items(own()), &mut scratch)?;
        let mut batch = Batch::<2>::new(team);
        batch.send(partial.items(kept_by(leaf ^ distance, distance)), partner);
        batch.receive(arrival, partner);
        batch.finish().await?;
        reduction
            .items(own())
            .merge(partial.items(own()), arrival, team.rank < partner)?;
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
        Some(twin) => team.send(*output, twin).await,
        None => Ok(()),
    }
}

/// Where to receive the operand for `partial`: where their result goes, while that is still free.
#[inline(always)]
fn landing<'a>(partial: Data<'a>, output: Data<'a>, scratch: &'a mut Scratch) -> Result<Data<'a>> {
    match partial.address == output.address {
        true => scratch.like(*output),
        false => Ok(output),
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
