//! `MPI_Scatter` and `MPI_Scatterv`: a gather's routes, backwards.

use super::batch::Batch;
use super::data::{Data, Parts, Scratch};
use super::gather::{Rooted, Route, Staging, Subtree, waves};
use super::team::{Levels, Team};
use super::{Blocks, Collective, Role, required};
use crate::raw::Region;
use crate::{Communicator, Rank, Result};

/// Gives each process one of the root's blocks.
#[derive(Clone, Debug)]
pub struct Scatter {
    /// At the root: the blocks.
    pub send: Option<Blocks>,
    /// Where this process's block goes. At the root, `None` leaves it in place.
    pub receive: Option<Region>,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
    /// Whether the blocks may differ in size. All processes say the same.
    pub varying: bool,
}

impl Collective for Scatter {
    fn check(&self, comm: &Communicator) -> Result<()> {
        match Role::of(comm, self.root)? {
            Role::Root => {
                let blocks = required(&self.send, "sendbuf")?;
                blocks.check("sendbuf", comm.peer_count() as usize)
            }
            Role::Member => required(&self.receive, "recvbuf").map(drop),
            Role::Bystander => Ok(()),
        }
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        match unsafe { Rooted::new(team, &self.receive, &self.send, self.root, self.varying)? } {
            Some(Rooted {
                own,
                parts,
                root,
                even,
            }) => scatter(team, parts, own, root, even).await,
            None => Ok(()),
        }
    }
}

/// The arguments are those of a [`Rooted`].
pub(super) async fn scatter(
    team: &Team<'_>,
    parts: Option<Parts<'_>>,
    own: Option<Data<'_>>,
    root: usize,
    even: Option<usize>,
) -> Result<()> {
    match Route::of(team, even) {
        Route::Direct => direct(&team.lenient(), parts, own, root).await,
        Route::Tree(bytes) => binomial(team, parts, own, root, bytes).await,
        Route::Hosts(hosts, bytes) => {
            Box::pin(by_host(team.levels(hosts, root), parts, own, bytes)).await
        }
    }
}

async fn direct(
    team: &Team<'_>,
    parts: Option<Parts<'_>>,
    own: Option<Data<'_>>,
    root: usize,
) -> Result<()> {
    let Some(parts) = parts else {
        return match own.filter(|own| own.size() > 0) {
            Some(own) => team.receive(own, root).await,
            None => Ok(()),
        };
    };
    let (mut own, mut result) = (own, Ok(()));
    for wave in waves(team.size) {
        let mut batch: Batch = Batch::new(team);
        for member in wave.filter(|&member| member != root && parts.get(member).size() > 0) {
            batch.send(parts.get(member), member);
        }
        if let Some(own) = own.take() {
            result = parts.get(root).copy_to(own);
        }
        result = result.and(batch.finish().await);
    }
    result
}

async fn binomial(
    team: &Team<'_>,
    parts: Option<Parts<'_>>,
    own: Option<Data<'_>>,
    root: usize,
    bytes: usize,
) -> Result<()> {
    let subtree = Subtree::of(team, root);
    let mut scratch = Scratch::new();
    let packed = scratch.bytes(subtree.size * bytes)?;
    if let Some(parts) = parts {
        parts.pack(team.round_from(root), packed)?;
    }
    if let Some(parent) = subtree.parent {
        team.receive(packed, parent).await?;
    }
    let mut batch: Batch = Batch::new(team);
    for (distance, blocks) in subtree.children(packed, bytes).rev() {
        batch.send(blocks, team.after(team.rank, distance));
    }
    batch.finish().await?;
    own.map_or(Ok(()), |own| packed.items(0..bytes).copy_to(own))
}

async fn by_host(
    levels: Levels<'_>,
    parts: Option<Parts<'_>>,
    own: Option<Data<'_>>,
    bytes: usize,
) -> Result<()> {
    let mut scratch = Scratch::new();
    let staging = Staging::new(&mut scratch, &levels, bytes, parts.is_some())?;
    if let Some(parts) = parts {
        parts.pack(levels.hosts.order(), staging.packed)?;
    }
    if let Some(leaders) = &levels.leaders {
        direct(leaders, staging.hosts, staging.own_host, levels.root).await?;
    }
    direct(&levels.host, staging.members, own, levels.leader).await
}
