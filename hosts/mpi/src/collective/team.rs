//! The processes that run one step of a collective.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::task::Poll;

use mica_engine::{Engine, Envelope};

use super::hosts::{Hosts, Placement};
use crate::{Communicator, Rank, Result, Tag};

/// How a collective is called.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// The tags of one collective call. Each is even, and the next one is the call's too.
#[derive(Clone, Copy)]
pub struct Tags {
    own: Tag,
    /// For the steps within an intercommunicator's own group.
    local: Tag,
    form: Form,
}

impl Tags {
    #[inline(always)]
    pub(super) fn take(comm: &Communicator, form: Form) -> Self {
        let own = comm.next_collective_tag(form);
        let local = if comm.is_inter() {
            comm.local().next_collective_tag(form)
        } else {
            own
        };
        Self { own, local, form }
    }
}

/// Some or all of a communicator's processes, numbered from 0.
///
/// All steps of a call share a tag, so any two members send and receive in the same order.
#[derive(Clone, Copy)]
pub struct Team<'c> {
    pub(super) comm: &'c Communicator,
    tags: Tags,
    /// This process's number.
    pub(super) rank: usize,
    /// The number of members; on an intercommunicator, of the remote ones that messages go to.
    pub(super) size: usize,
    members: Members<'c>,
    pub(super) allows_short_blocks: bool,
}

#[derive(Clone, Copy)]
enum Members<'c> {
    All,
    /// The ranks on this process's host.
    Host(&'c [Rank]),
    /// One rank for each host: the lowest, but `root` for its own host.
    Leaders {
        hosts: &'c Hosts,
        root_host: u32,
        root: Rank,
    },
}

/// A collective's view of the hierarchy: first within each host, then between their leaders.
pub(super) struct Levels<'c> {
    pub hosts: &'c Hosts,
    pub host: Team<'c>,
    /// The leader's number in `host`.
    pub leader: usize,
    /// The leaders, if this process is one.
    pub leaders: Option<Team<'c>>,
    /// The root's number among the leaders.
    pub root: usize,
}

impl<'c> Team<'c> {
    #[inline(always)]
    pub(super) fn new(comm: &'c Communicator, tags: Tags) -> Self {
        let (rank, size) = (comm.rank() as usize, comm.peer_count() as usize);
        Self {
            comm,
            tags,
            rank,
            size,
            members: Members::All,
            allows_short_blocks: false,
        }
    }

    /// The same team, for blocks that go straight to the program's buffers. MPI wants each to fill
    /// its room, but other libraries let a shorter one pass, and programs have come to rely on it.
    #[inline]
    pub(super) fn lenient(&self) -> Self {
        Self {
            allows_short_blocks: true,
            ..*self
        }
    }

    /// The own group of an intercommunicator.
    pub(super) fn local(&self) -> Self {
        Self::new(
            self.comm.local(),
            Tags {
                own: self.tags.local,
                ..self.tags
            },
        )
    }

    #[inline]
    pub(super) fn engine(&self) -> &'c Engine {
        self.comm.engine()
    }

    #[inline(always)]
    pub(super) fn envelope_to(&self, member: usize) -> Envelope {
        self.comm.collective_to(self.rank_of(member), self.tags.own)
    }

    #[inline(always)]
    pub(super) fn envelope_from(&self, member: usize) -> Envelope {
        self.comm
            .collective_from(self.rank_of(member), self.tags.own)
    }

    #[inline]
    fn rank_of(&self, member: usize) -> Rank {
        match self.members {
            Members::All => member as Rank,
            Members::Host(ranks) => ranks[member],
            Members::Leaders {
                root_host, root, ..
            } if member == root_host as usize => root,
            Members::Leaders { hosts, .. } => hosts.ranks_on(member)[0],
        }
    }

    /// The member `distance` places after `member`, going round. `distance` is at most the size.
    #[inline]
    pub(super) fn after(&self, member: usize, distance: usize) -> usize {
        let sum = member + distance;
        if sum >= self.size {
            sum - self.size
        } else {
            sum
        }
    }

    /// The member `distance` places before `member`, going round.
    #[inline]
    pub(super) fn before(&self, member: usize, distance: usize) -> usize {
        self.after(member, self.size - distance)
    }

    /// All members, going round from `first`.
    pub(super) fn round_from(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        (first..self.size).chain(0..first)
    }

    /// The other members, from the next one on, so that not all address the same one at once.
    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    /// Whether the members take turns on too few cores. Each step that waits for an earlier one
    /// then costs a round of context switches, which is far more than a few more messages do.
    /// All members give the same answer.
    #[inline]
    pub(super) fn is_oversubscribed(&self) -> bool {
        self.size > 2
            && self.engine().is_oversubscribed()
            && match self.members {
                Members::All => matches!(Placement::of(self.comm), Placement::OneHost),
                Members::Host(_) => true,
                Members::Leaders { .. } => false,
            }
    }

    /// Whether this call may work in memory that the communicator's processes share. Only a blocking
    /// one has that to itself. All members give the same answer.
    pub(super) fn may_share_memory(&self) -> bool {
        self.tags.form == Form::Blocking
            && self.size > 1
            && matches!(self.members, Members::All)
            && matches!(Placement::of(self.comm), Placement::OneHost)
    }

    /// How the members are spread over hosts, if it pays to work host by host.
    #[inline]
    pub(super) fn hosts(&self) -> Option<&'c Hosts> {
        if self.size <= 2 || !matches!(self.members, Members::All) {
            return None;
        }
        match Placement::of(self.comm) {
            Placement::Grouped(hosts) => Some(hosts),
            Placement::OneHost | Placement::OneEach => None,
        }
    }

    /// Splits the team by `hosts`, with `root` as the leader of its own host.
    pub(super) fn levels(&self, hosts: &'c Hosts, root: usize) -> Levels<'c> {
        let (own_host, own_place) = hosts.locate(self.comm, self.rank as Rank);
        let (root_host, root_place) = hosts.locate(self.comm, root as Rank);
        let leader = if own_host == root_host { root_place } else { 0 };
        let team = |rank, size, members| Self {
            rank,
            size,
            members,
            ..*self
        };
        let neighbours = hosts.ranks_on(own_host);
        let leaders = Members::Leaders {
            hosts,
            root_host: root_host as u32,
            root: root as Rank,
        };
        Levels {
            hosts,
            host: team(own_place, neighbours.len(), Members::Host(neighbours)),
            leader,
            leaders: (own_place == leader).then(|| team(own_host, hosts.count(), leaders)),
            root: root_host,
        }
    }

    /// Runs `step` on `count` items, `piece` at a time. Two pieces are under way at once, each lane
    /// under a tag of its own, so that one is computed while the other travels.
    pub(super) async fn pipeline<F: Future<Output = Result<()>>>(
        &self,
        count: usize,
        piece: usize,
        step: impl Fn(Self, Range<usize>) -> F,
    ) -> Result<()> {
        let piece = piece.max(1);
        let lane = async |lane: usize| {
            let mut team = *self;
            team.tags.own += lane as Tag;
            let mut start = lane * piece;
            while start < count {
                step(team, start..count.min(start + piece)).await?;
                start += 2 * piece;
            }
            Ok(())
        };
        both(lane(0), lane(1)).await
    }
}

/// Runs two futures to their ends, and gives the first one's error before the second one's.
async fn both<F: Future<Output = Result<()>>>(first: F, second: F) -> Result<()> {
    let mut futures = [pin!(first), pin!(second)];
    let mut results = [Poll::Pending, Poll::Pending];
    poll_fn(|context| {
        for (future, result) in futures.iter_mut().zip(&mut results) {
            if result.is_pending() {
                *result = future.as_mut().poll(context);
            }
        }
        match &results {
            [Poll::Ready(first), Poll::Ready(second)] => {
                Poll::Ready(first.clone().and(second.clone()))
            }
            _ => Poll::Pending,
        }
    })
    .await
}

/// 1, 2, 4 and so on, below `limit`.
#[inline]
pub(super) fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().trailing_zeros()).map(|level| 1 << level)
}
