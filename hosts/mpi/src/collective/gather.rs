//! `MPI_Gather` and `MPI_Gatherv`.

use std::ops::Range;

use super::batch::Batch;
use super::data::{Data, Parts, Scratch};
use super::team::{Levels, Team, doublings};
use super::{Blocks, Collective, Role, required};
use crate::raw::Region;
use crate::{Communicator, Rank, Result};

/// Up to this many bytes in a block, passing it on costs less than a message to the root does.
pub(super) const RELAY_BYTES: usize = 2 << 10;
/// Up to this many members, the root takes a message from each sooner than a tree brings them.
const DIRECT_MEMBERS: usize = 8;
/// How many peers a member has messages under way with, when it deals with each directly.
pub(super) const PEERS_AT_ONCE: usize = 32;

/// Collects one block from each process at the root.
#[derive(Clone, Debug)]
pub struct Gather {
    /// This process's block. At the root, `None` means that it is in place.
    pub send: Option<Region>,
    /// At the root: where the blocks go.
    pub receive: Option<Blocks>,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
    /// Whether the blocks may differ in size. All processes say the same.
    pub varying: bool,
}

impl Collective for Gather {
    fn check(&self, comm: &Communicator) -> Result<()> {
        match Role::of(comm, self.root)? {
            Role::Root => {
                let blocks = required(&self.receive, "recvbuf")?;
                blocks.check("recvbuf", comm.peer_count() as usize)
            }
            Role::Member => required(&self.send, "sendbuf").map(drop),
            Role::Bystander => Ok(()),
        }
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        let call =
            unsafe { Rooted::new(team, &self.send, &self.receive, self.root, self.varying)? };
        let Some(Rooted {
            own,
            parts,
            root,
            even,
        }) = call
        else {
            return Ok(());
        };
        match Route::of(team, even) {
            Route::Direct => direct(&team.lenient(), own, parts, root).await,
            Route::Tree(bytes) => binomial(team, own, parts, root, bytes).await,
            Route::Hosts(hosts, bytes) => {
                Box::pin(by_host(team, team.levels(hosts, root), own, parts, bytes)).await
            }
        }
    }
}

/// The arguments of a gather or a scatter that matter at this process.
pub(super) struct Rooted<'a> {
    /// Its own block, unless that is in place or it has none.
    pub own: Option<Data<'a>>,
    /// All blocks, if it is the root.
    pub parts: Option<Parts<'a>>,
    pub root: usize,
    /// The packed size of each block, if all processes know it and may pass blocks on.
    pub even: Option<usize>,
}

impl<'a> Rooted<'a> {
    /// # Safety
    /// As for [`Data::new`], for the buffers that matter.
    #[inline]
    pub unsafe fn new(
        team: &Team,
        own: &'a Option<Region>,
        blocks: &'a Option<Blocks>,
        root: Rank,
        varying: bool,
    ) -> Result<Option<Self>> {
        let (role, inter) = (Role::of(team.comm, root)?, team.comm.is_inter());
        let own = own.as_ref().filter(|_| role == Role::Member || !inter);
        let blocks = blocks.as_ref().filter(|_| role == Role::Root);
        // SAFETY: passed on from the caller.
        let (own, parts) = unsafe {
            (
                own.map(|own| Data::new(own.buffer())),
                blocks.map(|blocks| blocks.parts(team.size)),
            )
        };
        let size = parts
            .map(|parts| parts.get(0))
            .or(own)
            .map(|block| block.size());
        let even = size.filter(|_| !varying && !inter);
        Ok((role != Role::Bystander).then_some(Self {
            own,
            parts,
            root: root as usize,
            even,
        }))
    }
}

/// How blocks travel between the root and the others. The relaying ways have the bytes in a block.
pub(super) enum Route<'c> {
    Direct,
    Tree(usize),
    Hosts(&'c super::hosts::Hosts, usize),
}

impl<'c> Route<'c> {
    #[inline]
    pub fn of(team: &Team<'c>, even: Option<usize>) -> Self {
        let Some(bytes @ 1..=RELAY_BYTES) = even else {
            return Self::Direct;
        };
        match team.hosts() {
            Some(hosts) => Self::Hosts(hosts, bytes),
            None if team.size > DIRECT_MEMBERS && !team.is_oversubscribed() => Self::Tree(bytes),
            None => Self::Direct,
        }
    }
}

/// `0..size`, cut into the groups of peers that are dealt with together.
#[inline]
pub(super) fn waves(size: usize) -> impl Iterator<Item = Range<usize>> {
    let wave = move |number| number * PEERS_AT_ONCE..size.min((number + 1) * PEERS_AT_ONCE);
    (0..size.div_ceil(PEERS_AT_ONCE)).map(wave)
}

/// Each member sends its block, unless that is empty, straight to the root, which has `parts`.
pub(super) async fn direct(
    team: &Team<'_>,
    own: Option<Data<'_>>,
    parts: Option<Parts<'_>>,
    root: usize,
) -> Result<()> {
    let Some(parts) = parts else {
        return match own.filter(|own| own.size() > 0) {
            Some(own) => team.send(own, root).await,
            None => Ok(()),
        };
    };
    let mut result = own.map_or(Ok(()), |own| own.copy_to(parts.get(root)));
    for wave in waves(team.size) {
        let mut batch: Batch = Batch::new(team);
        for member in wave.filter(|&member| member != root && parts.get(member).size() > 0) {
            batch.receive(parts.get(member), member);
        }
        result = result.and(batch.finish().await);
    }
    result
}

/// A member's part of a binomial tree, in places counted from the root.
pub(super) struct Subtree {
    /// How many places it heads, from its own.
    pub size: usize,
    pub parent: Option<usize>,
}

impl Subtree {
    pub fn of(team: &Team, root: usize) -> Self {
        let place = team.before(team.rank, root);
        match place & place.wrapping_neg() {
            0 => Self {
                size: team.size,
                parent: None,
            },
            lowest_bit => Self {
                size: lowest_bit.min(team.size - place),
                parent: Some(team.before(team.rank, lowest_bit)),
            },
        }
    }

    /// Each child's distance, and its part of the subtree's `packed` blocks of `bytes` each.
    pub fn children<'d>(
        &self,
        packed: Data<'d>,
        bytes: usize,
    ) -> impl DoubleEndedIterator<Item = (usize, Data<'d>)> + use<'d> {
        let size = self.size;
        doublings(size).map(move |at| (at, packed.items(at * bytes..size.min(2 * at) * bytes)))
    }
}

/// This process's block, wherever it is.
pub(super) fn own_block<'a>(
    team: &Team,
    own: Option<Data<'a>>,
    parts: Option<Parts<'a>>,
) -> Data<'a> {
    own.or(parts.map(|parts| parts.get(team.rank)))
        .unwrap_or(Data::nothing())
}

async fn binomial(
    team: &Team<'_>,
    own: Option<Data<'_>>,
    parts: Option<Parts<'_>>,
    root: usize,
    bytes: usize,
) -> Result<()> {
    let subtree = Subtree::of(team, root);
    let mut scratch = Scratch::new();
    let packed = scratch.bytes(subtree.size * bytes)?;
    own_block(team, own, parts).copy_to(packed.items(0..bytes))?;
    let mut batch: Batch = Batch::new(team);
    for (distance, blocks) in subtree.children(packed, bytes) {
        batch.receive(blocks, team.after(team.rank, distance));
    }
    batch.finish().await?;
    if let Some(parent) = subtree.parent {
        team.send(packed, parent).await?;
    }
    parts.map_or(Ok(()), |parts| parts.unpack(team.round_from(root), packed))
}

/// Packed blocks of `bytes` each, host by host, as one process sees them.
pub(super) struct Staging<'a> {
    /// Every block if the process holds all, those of its host if it leads that, else none.
    pub packed: Data<'a>,
    /// A part for each host, if it holds all.
    pub hosts: Option<Parts<'a>>,
    /// The blocks of its own host, if it leads that.
    pub own_host: Option<Data<'a>>,
    /// The same, with a part for each member.
    pub members: Option<Parts<'a>>,
}

impl<'a> Staging<'a> {
    pub fn new(
        scratch: &'a mut Scratch,
        levels: &Levels<'a>,
        bytes: usize,
        holds_all: bool,
    ) -> Result<Self> {
        let starts = &levels.hosts.starts;
        let blocks = match levels.leaders {
            _ if holds_all => starts[levels.hosts.count()],
            Some(_) => levels.host.size,
            None => 0,
        };
        let packed = scratch.bytes(blocks * bytes)?;
        let hosts = holds_all.then_some(Parts::Ranges {
            all: packed,
            unit: bytes,
            starts,
        });
        let own_host = levels
            .leaders
            .map(|leaders| hosts.map_or(packed, |hosts| hosts.get(leaders.rank)));
        let members = own_host.map(|all| Parts::Even { all, each: bytes });
        Ok(Self {
            packed,
            hosts,
            own_host,
            members,
        })
    }
}

async fn by_host(
    team: &Team<'_>,
    levels: Levels<'_>,
    own: Option<Data<'_>>,
    parts: Option<Parts<'_>>,
    bytes: usize,
) -> Result<()> {
    let mut scratch = Scratch::new();
    let staging = Staging::new(&mut scratch, &levels, bytes, parts.is_some())?;
    direct(
        &levels.host,
        Some(own_block(team, own, parts)),
        staging.members,
        levels.leader,
    )
    .await?;
    if let Some(leaders) = &levels.leaders {
        direct(leaders, staging.own_host, staging.hosts, levels.root).await?;
    }
    parts.map_or(Ok(()), |parts| {
        parts.unpack(levels.hosts.order(), staging.packed)
    })
}
