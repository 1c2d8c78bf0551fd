//! `MPI_Reduce`.

use super::data::{Data, Scratch};
use super::hosts::Hosts;
use super::team::Team;
use super::tree::{Reduction, Tree};
use super::{Collective, Role, required};
use crate::op::Combiner;
use crate::raw::{Buffer, Region};
use crate::{Communicator, Op, Rank, Result};

/// Up to this many bytes, a crowded team sends everything straight to one member.
const STAR_BYTES: usize = 8 << 10;
/// An operand, the one that arrives and their result fit the second-level cache. Smaller pieces
/// lose more to each message's handshake than they gain.
pub(super) const PIECE_BYTES: usize = 256 << 10;

/// Combines the data of all processes at the root.
#[derive(Clone, Debug)]
pub struct Reduce {
    /// This process's data. At the root, `None` takes it from `receive`.
    pub send: Option<*const u8>,
    /// Where the root's result goes. Elsewhere only its count and datatype matter.
    pub receive: Region,
    /// How to combine.
    pub op: Op,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
}

// SAFETY: it only describes memory; every access to that is an `unsafe` call.
unsafe impl Send for Reduce {}
// SAFETY: as above.
unsafe impl Sync for Reduce {}

impl<'a> Reduction<'a> {
    /// # Safety
    /// As for [`Data::new`], for `receive` and for as many items at `send`.
    #[inline(always)]
    pub unsafe fn new(
        send: Option<*const u8>,
        receive: Buffer<'a>,
        combiner: Combiner<'a>,
    ) -> Self {
        let address = send.map_or(receive.address, <*const u8>::cast_mut);
        // SAFETY: passed on from the caller.
        let (input, output) =
            unsafe { (Data::new(Buffer { address, ..receive }), Data::new(receive)) };
        Self {
            input,
            output,
            combiner,
        }
    }
}

impl Collective for Reduce {
    #[inline]
    fn check(&self, comm: &Communicator) -> Result<()> {
        match Role::of(comm, self.root)? {
            Role::Bystander => return Ok(()),
            Role::Member => required(&self.send, "sendbuf").map(drop)?,
            Role::Root => {}
        }
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        let role = Role::of(team.comm, self.root)?;
        if role == Role::Bystander || self.receive.buffer().size() == 0 {
            return Ok(());
        }
        let combiner = Combiner::new(&self.op, &self.receive.datatype)?;
        // SAFETY: passed on from the caller; only the root's output is used.
        let reduction = unsafe { Reduction::new(self.send, self.receive.buffer(), combiner) };
        let root = self.root as usize;
        match (team.comm.is_inter(), role) {
            (false, _) => reduce(team, &reduction, root).await,
            (true, Role::Root) => team.receive(reduction.output, 0).await,
            (true, _) => Box::pin(for_remote(team, reduction, root, None)).await,
        }
    }
}

/// Reduces the own group's inputs and sends the result to the remote rank `to`. The group's first
/// member also receives the remote group's result, if there is an `answer` to keep it in.
pub(super) async fn for_remote(
    team: &Team<'_>,
    reduction: Reduction<'_>,
    to: usize,
    answer: Option<Data<'_>>,
) -> Result<()> {
    if team.rank != 0 {
        return reduce(&team.local(), &reduction, 0).await;
    }
    let mut scratch = Scratch::new();
    let output = scratch.like(*reduction.input)?;
    reduce(
        &team.local(),
        &Reduction {
            output,
            ..reduction
        },
        0,
    )
    .await?;
    match answer {
        Some(answer) => team.exchange((output, to), (answer, to)).await,
        None => team.send(output, to).await,
    }
}

/// The hosts, if the operation allows a reduction to go host by host.
#[inline(always)]
pub(super) fn hosts_for<'c>(team: &Team<'c>, reduction: &Reduction) -> Option<&'c Hosts> {
    team.hosts()
        .filter(|hosts| hosts.keep_order || reduction.combiner.is_commutative())
}

/// Only the root's output is touched.
pub(super) async fn reduce(team: &Team<'_>, reduction: &Reduction<'_>, root: usize) -> Result<()> {
    let hosts = hosts_for(team, reduction);
    if reduction.input.size() <= PIECE_BYTES && hosts.is_none() {
        return flat(team, reduction, root).await;
    }
    let step = |team, items| piece(team, hosts, reduction.items(items), root);
    Box::pin(team.pipeline(reduction.input.count, reduction.items_in(PIECE_BYTES), step)).await
}

async fn piece<'c>(
    team: Team<'c>,
    hosts: Option<&'c Hosts>,
    reduction: Reduction<'_>,
    root: usize,
) -> Result<()> {
    let Some(hosts) = hosts else {
        return flat(&team, &reduction, root).await;
    };
    let levels = team.levels(hosts, root);
    let mut scratch = Scratch::new();
    let of_host = scratch.like(*reduction.input)?;
    flat(
        &levels.host,
        &Reduction {
            output: of_host,
            ..reduction
        },
        levels.leader,
    )
    .await?;
    match &levels.leaders {
        Some(leaders) => {
            flat(
                leaders,
                &Reduction {
                    input: of_host,
                    ..reduction
                },
                levels.root,
            )
            .await
        }
        None => Ok(()),
    }
}

/// Reduces one piece, with no notice of hosts.
pub(super) async fn flat(team: &Team<'_>, reduction: &Reduction<'_>, root: usize) -> Result<()> {
    if team.size == 1 {
        reduction.input.copy_to(reduction.output)
    } else if reduction.input.size() > STAR_BYTES || !team.is_oversubscribed() {
        climb(team, reduction, root).await
    } else if team.rank == root {
        reduction.collect(team, || ()).await
    } else {
        team.send(reduction.input, root).await
    }
}

/// Up the tree. A subtree's result is kept by the root if that is in it, else by its first member.
async fn climb(team: &Team<'_>, reduction: &Reduction<'_>, root: usize) -> Result<()> {
    let mut scratch = Scratch::new();
    let slots = scratch.slots(*reduction.input, 2)?;
    let output = if team.rank == root {
        reduction.output
    } else {
        slots.get(1)
    };
    let (arrival, step) = (
        slots.get(0),
        Reduction {
            output,
            ..*reduction
        },
    );
    let mut partial = reduction.input;
    for sibling in Tree::new(team.size).siblings_of(team.rank) {
        let keeper = if sibling.contains(&root) {
            root
        } else {
            sibling.start
        };
        if team.rank != root && (keeper == root || keeper < team.rank) {
            return team.send(partial, keeper).await;
        }
        team.receive(arrival, keeper).await?;
        step.merge(partial, arrival, team.rank < keeper)?;
        partial = output;
    }
    Ok(())
}
