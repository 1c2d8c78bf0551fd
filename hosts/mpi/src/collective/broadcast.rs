//! `MPI_Bcast`.

use std::ops::Range;

use super::batch::Batch;
use super::data::Data;
use super::team::Team;
use super::{Collective, Role};
use crate::raw::Region;
use crate::{Communicator, Rank, Result};

/// Up to this many bytes, a send is cheap enough that a wider, shallower tree wins.
const WIDE_TREE_BYTES: usize = 2 << 10;
const PIECE_BYTES: usize = 128 << 10;
/// Below this many pieces, a pipeline spends most of its time filling.
const FEWEST_PIECES: usize = 4;

/// Copies the root's data to every process.
#[derive(Clone, Debug)]
pub struct Broadcast {
    /// The root's data, and the others' room for it.
    pub data: Region,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
}

impl Collective for Broadcast {
    #[inline]
    fn check(&self, comm: &Communicator) -> Result<()> {
        Role::of(comm, self.root).map(drop)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        let data = unsafe { Data::new(self.data.buffer()) };
        if data.size() == 0 {
            Ok(())
        } else if team.comm.is_inter() {
            Box::pin(between_groups(team, data, self.root)).await
        } else if data.size() <= PIECE_BYTES && team.hosts().is_none() {
            // Short broadcasts are spared two levels of futures.
            whole(team, data, self.root as usize).await
        } else {
            broadcast(team, data, self.root as usize).await
        }
    }
}

async fn between_groups(team: &Team<'_>, data: Data<'_>, root: Rank) -> Result<()> {
    match Role::of(team.comm, root)? {
        Role::Root => team.send(data, 0).await,
        Role::Bystander => Ok(()),
        Role::Member => {
            if team.rank == 0 {
                team.receive(data, root as usize).await?;
            }
            broadcast(&team.local(), data, 0).await
        }
    }
}

pub(super) async fn broadcast(team: &Team<'_>, data: Data<'_>, root: usize) -> Result<()> {
    let Some(hosts) = team.hosts() else {
        return flat(team, data, root).await;
    };
    let levels = team.levels(hosts, root);
    if let Some(leaders) = &levels.leaders {
        flat(leaders, data, levels.root).await?;
    }
    flat(&levels.host, data, levels.leader).await
}

/// A broadcast that takes no notice of hosts.
pub(super) async fn flat(team: &Team<'_>, data: Data<'_>, root: usize) -> Result<()> {
    let pieces = data.size() / PIECE_BYTES;
    if pieces < FEWEST_PIECES || team.size <= 2 || team.is_oversubscribed() {
        return whole(team, data, root).await;
    }
    // A chain sends each byte once from each member, but takes as many steps to fill.
    let fanout = if pieces >= 2 * team.size { 1 } else { 2 };
    let step = |team, bytes| relay(team, data, bytes, root, fanout);
    Box::pin(team.pipeline(data.size(), PIECE_BYTES, step)).await
}

/// In each round, each member that has the data passes all of it to `radix - 1` more.
pub(super) async fn whole(team: &Team<'_>, data: Data<'_>, root: usize) -> Result<()> {
    let radix = match data.size() {
        _ if team.is_oversubscribed() => team.size.next_power_of_two(),
        ..=WIDE_TREE_BYTES => 4,
        _ => 2,
    };
    let place = team.before(team.rank, root);
    // This member heads the `span` places from its own.
    let mut span = 1;
    while span < team.size && place & (span * radix - 1) == 0 {
        span *= radix;
    }
    if place != 0 {
        let parent = place & !(span * radix - 1);
        team.receive(data, team.after(root, parent)).await?;
    }
    let mut batch: Batch = Batch::new(team);
    while span > 1 {
        let end = team.size.min(place + span);
        span >>= radix.trailing_zeros();
        let mut child = place + span;
        while child < end {
            batch.send(data, team.after(root, child));
            child += span;
        }
    }
    batch.finish().await
}

/// Passes a range of the packed bytes down a tree in which each member has `fanout` children.
/// Bytes are what is cut, not items, as the members' datatypes may differ.
async fn relay(
    team: Team<'_>,
    data: Data<'_>,
    bytes: Range<usize>,
    root: usize,
    fanout: usize,
) -> Result<()> {
    let place = team.before(team.rank, root);
    let direct = data.as_bytes().map(|all| all.items(bytes.clone()));
    let mut packed = vec![0; if direct.is_some() { 0 } else { bytes.len() }];
    if place == 0 {
        data.read(bytes.start, &mut packed);
    } else {
        let parent = team.after(root, (place - 1) / fanout);
        team.receive(direct.unwrap_or(Data::of(&mut packed)), parent)
            .await?;
        data.write(bytes.start, &packed);
    }
    let piece = direct.unwrap_or(Data::of(&mut packed));
    let mut batch = Batch::<2>::new(&team);
    for child in (place * fanout + 1..team.size).take(fanout) {
        batch.send(piece, team.after(root, child));
    }
    batch.finish().await
}
