//! coll `han`: hierarchical collectives, within each host and between one leader of each.
//!
//! Only the leaders use the network. The steps within a host go to coll `sm` if it takes them, and
//! all others to coll `tuned`.

use mica_datatype::data::{Data, Parts, Scratch};
use mica_datatype::{Rank, Result};
use mica_framework::Size;

use crate::call::{Call, Rooted};
use crate::comm::{Comm, Levels, both};
use crate::hosts::{Hosts, Placement};
use crate::reduction::Reduction;
use crate::selection::Component;
use crate::{sm, tuned};

/// The communicator's hosts, if `han` takes the call. All ranks give the same answer.
#[inline]
pub fn offer<'c>(comm: &Comm<'c>, call: &Call<'_>) -> Option<&'c Hosts> {
    let Placement::Grouped(hosts) = comm.placement() else {
        return None;
    };
    let params = &comm.selection.han;
    let is_short =
        |block: Option<usize>, Size(limit)| block.is_some_and(|it| it > 0 && it <= limit);
    let takes = match call {
        Call::Barrier | Call::Bcast(..) => true,
        Call::Reduce(reduction, _) | Call::Allreduce(reduction) => {
            hosts.keep_order || reduction.combiner.is_commutative()
        }
        Call::Gather(rooted) => is_short(rooted.even, params.gather_limit),
        Call::Scatter(rooted) => is_short(rooted.even, params.scatter_limit),
        Call::Allgather(_, parts) => is_short(parts.even_size(), params.allgather_limit),
        _ => false,
    };
    takes.then_some(hosts)
}

/// Runs a call that `han` has [offered](offer) to take.
pub async fn run<'c>(comm: &Comm<'c>, hosts: &'c Hosts, call: &Call<'_>) -> Result<()> {
    let levels = |root| comm.levels(hosts, root);
    match *call {
        Call::Barrier => {
            let levels = levels(0);
            within_host(&levels, Call::Barrier).await?;
            between_hosts(&levels, Call::Barrier).await?;
            within_host(&levels, Call::Bcast(Data::nothing(), 0)).await
        }
        Call::Bcast(data, root) => {
            let levels = levels(root as usize);
            between_hosts(&levels, Call::Bcast(data, levels.root as Rank)).await?;
            within_host(&levels, Call::Bcast(data, levels.leader as Rank)).await
        }
        Call::Reduce(reduction, root) => {
            reduce(
                &levels(root as usize),
                reduction,
                comm.rank == root as usize,
            )
            .await
        }
        Call::Allreduce(reduction) => allreduce(&levels(0), reduction).await,
        Call::Gather(rooted) => gather(&levels(rooted.root), rooted, comm.rank).await,
        Call::Scatter(rooted) => scatter(&levels(rooted.root), rooted).await,
        Call::Allgather(own, parts) => allgather(&levels(0), own, parts).await,
        _ => unreachable!("han offers to take no other call"),
    }
}

async fn within_host(levels: &Levels<'_>, call: Call<'_>) -> Result<()> {
    let host = &levels.host;
    if host.components.contains(&Component::Sm)
        && let Some(channel) = sm::offer(host, &call)
        && sm::run(host, channel, &call).await?
    {
        return Ok(());
    }
    tuned::run(host, &call).await
}

/// A step that only the leaders take.
async fn between_hosts(levels: &Levels<'_>, call: Call<'_>) -> Result<()> {
    match &levels.leaders {
        Some(leaders) => tuned::run(leaders, &call).await,
        None => Ok(()),
    }
}

/// A long reduction, cut up for a pipeline.
struct Pieces<'a> {
    whole: Reduction<'a>,
    items: usize,
    count: usize,
}

impl<'a> Pieces<'a> {
    fn new(whole: Reduction<'a>, Size(bytes): Size) -> Self {
        let items = whole.items_in(bytes).min(whole.input.count);
        let count = whole.input.count.div_ceil(items);
        Self {
            whole,
            items,
            count,
        }
    }

    /// The piece that entered the pipeline `age` steps before `step`, if there is one.
    fn at(&self, step: usize, age: usize) -> Option<Reduction<'a>> {
        let start = step.checked_sub(age).filter(|&it| it < self.count)? * self.items;
        let end = self.whole.input.count.min(start + self.items);
        Some(self.whole.items(start..end))
    }
}

/// While the leaders reduce one piece, each host reduces the next.
async fn reduce(levels: &Levels<'_>, reduction: Reduction<'_>, is_root: bool) -> Result<()> {
    let pieces = Pieces::new(reduction, levels.host.selection.han.reduce_piece_size);
    let mut scratch = Scratch::new();
    let rooms = scratch.slots(*reduction.input.items(0..pieces.items), pieces.count.min(2))?;
    let of_host = |index: usize, piece: &Reduction| match is_root {
        true => reduction
            .output
            .items(index * pieces.items..index * pieces.items + piece.input.count),
        false => rooms.get(index % 2).items(0..piece.input.count),
    };
    for step in 0..=pieces.count {
        let low = async {
            let Some(piece) = pieces.at(step, 0) else {
                return Ok(());
            };
            let piece = piece.with_output(of_host(step, &piece));
            within_host(levels, Call::Reduce(piece, levels.leader as Rank)).await
        };
        let up = async {
            let Some(piece) = pieces.at(step, 1) else {
                return Ok(());
            };
            let piece = piece.with_output(of_host(step - 1, &piece)).in_place();
            between_hosts(levels, Call::Reduce(piece, levels.root as Rank)).await
        };
        both(up, low).await?;
    }
    Ok(())
}

/// While the leaders allreduce one piece, each host reduces the next and broadcasts the last.
async fn allreduce(levels: &Levels<'_>, reduction: Reduction<'_>) -> Result<()> {
    let pieces = Pieces::new(reduction, levels.host.selection.han.allreduce_piece_size);
    for step in 0..pieces.count + 2 {
        let low = async {
            if let Some(piece) = pieces.at(step, 0) {
                within_host(levels, Call::Reduce(piece, 0)).await?;
            }
            match pieces.at(step, 2) {
                Some(piece) => within_host(levels, Call::Bcast(piece.output, 0)).await,
                None => Ok(()),
            }
        };
        let up = async {
            match pieces.at(step, 1) {
                Some(piece) => between_hosts(levels, Call::Allreduce(piece.in_place())).await,
                None => Ok(()),
            }
        };
        both(up, low).await?;
    }
    Ok(())
}

/// Packed blocks of one size, host by host, as one rank sees them.
struct Bundles<'a> {
    /// Every block if the rank holds all, those of its host if it leads that, else none.
    packed: Data<'a>,
    /// The step between the root and the leaders, each of which has its host's blocks.
    up: Rooted<'a>,
    /// The step between the leader and the ranks of this host, without their own blocks.
    low: Rooted<'a>,
}

impl<'a> Bundles<'a> {
    fn new(
        scratch: &'a mut Scratch,
        levels: &Levels<'a>,
        bytes: Option<usize>,
        holds_all: bool,
    ) -> Result<Self> {
        let (starts, bytes) = (&levels.hosts.starts, bytes.unwrap_or(0));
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
        let own_host = (levels.leaders).map(|it| hosts.map_or(packed, |hosts| hosts.get(it.rank)));
        let step = |own, parts, root| Rooted {
            own,
            parts,
            root,
            even: None,
        };
        let members = own_host.map(|all| Parts::Even { all, each: bytes });
        Ok(Self {
            packed,
            up: step(own_host, hosts, levels.root),
            low: step(None, members, levels.leader),
        })
    }

    fn low_with(&self, own: Option<Data<'a>>) -> Rooted<'a> {
        Rooted { own, ..self.low }
    }
}

async fn gather(levels: &Levels<'_>, call: Rooted<'_>, rank: usize) -> Result<()> {
    let mut scratch = Scratch::new();
    let bundles = Bundles::new(&mut scratch, levels, call.even, call.parts.is_some())?;
    let low = bundles.low_with(Some(call.own_block(rank)));
    within_host(levels, Call::Gather(low)).await?;
    between_hosts(levels, Call::Gather(bundles.up)).await?;
    match call.parts {
        Some(parts) => parts.unpack(levels.hosts.order(), bundles.packed),
        None => Ok(()),
    }
}

async fn scatter(levels: &Levels<'_>, call: Rooted<'_>) -> Result<()> {
    let mut scratch = Scratch::new();
    let bundles = Bundles::new(&mut scratch, levels, call.even, call.parts.is_some())?;
    if let Some(parts) = call.parts {
        parts.pack(levels.hosts.order(), bundles.packed)?;
    }
    between_hosts(levels, Call::Scatter(bundles.up)).await?;
    within_host(levels, Call::Scatter(bundles.low_with(call.own))).await
}

async fn allgather(levels: &Levels<'_>, own: Data<'_>, parts: Parts<'_>) -> Result<()> {
    let mut scratch = Scratch::new();
    let bundles = Bundles::new(&mut scratch, levels, parts.even_size(), true)?;
    within_host(levels, Call::Gather(bundles.low_with(Some(own)))).await?;
    if let (Some(own_host), Some(hosts)) = (bundles.up.own, bundles.up.parts) {
        between_hosts(levels, Call::Allgather(own_host, hosts)).await?;
    }
    within_host(levels, Call::Bcast(bundles.packed, 0)).await?;
    parts.unpack(levels.hosts.order(), bundles.packed)
}
