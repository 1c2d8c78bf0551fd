//! coll `sm`: collectives of one host's ranks, through flags and buffers in shared memory.
//!
//! Nothing is matched. The ranks take numbered steps on a `ring` in a segment, and combine operands
//! straight from there. A communicator's first calls go by messages, so that one which is soon freed
//! never pays for a segment.

mod blocks;
pub mod channel;
mod direct;
mod neighbor;
pub mod queue;
mod ring;
mod shares;
mod short;

use mica_datatype::Result;
use mica_datatype::data::{Data, Parts};
use mica_datatype::op::Combiner;
use mica_engine::Sharing;

use crate::call::Call;
use crate::comm::Comm;
use crate::module::Claim;
use crate::selection::Component;
use crate::tuned;
use channel::{Channel, LazyChannel, Permit, Shared};
use ring::{Layout, Local, Ring};

/// A call counts towards `coll_sm_setup_after` once more for each so many bytes.
const BYTES_PER_CALL: usize = 4 << 10;

/// A call that is not blocking spins for this part of `coll_sm_spin_count`, and only as it starts.
/// That is about what it costs to leave the flag to the engine.
const STARTING_SPIN_DIVISOR: u32 = 5;

/// The channel for this call, if `sm` would take it. All ranks give the same answer.
#[inline(always)]
pub fn offer<'c>(comm: &Comm<'c>, call: &Call<'_>) -> Option<&'c LazyChannel> {
    let params = &comm.selection.sm;
    if !(2..=params.max_ranks).contains(&comm.size)
        || !comm.is_on_one_host()
        || tuned::is_forced(comm.tuned(), call)
    {
        return None;
    }
    let takes = match call {
        Call::Bcast(data, _) => comm.size > 2 || data.size() <= params.bcast_pair_limit.0,
        Call::Scan { reduction, .. } => {
            let bytes = reduction.input.size().saturating_mul(comm.size - 1);
            comm.size == 2 || bytes <= params.scan_direct_limit.0
        }
        // Messages cannot stand in for the segment here, so it must be known to have room.
        Call::Alltoall {
            outgoing: None,
            incoming,
            ..
        } => {
            let room = params.alltoall_limit.0.min(params.buffer_size.0);
            incoming.even_size().is_some() && blocks::length(*incoming, comm.others()) <= room
        }
        // A step ties every rank to all others, which only a few do not notice.
        Call::Neighbor(_) => comm.size <= params.direct_ranks,
        _ => true,
    };
    let calls_program =
        || (call.reduction()).is_some_and(|it| matches!(it.combiner, Combiner::User(_)));
    match &comm.instance.claim {
        _ if !takes => None,
        Claim::Blocking => Some(&comm.module.blocking),
        Claim::Persistent(own) => Some(own),
        // One that runs only inside the program's calls would hold up those behind it.
        Claim::Nonblocking(_) if comm.is_part || calls_program() => None,
        Claim::Nonblocking(_) => Some(&comm.module.nonblocking),
    }
}

/// Runs a blocking call if it is short, and `sm` is the first component and is set up.
#[inline(always)]
pub fn run_short(comm: &Comm<'_>, call: &Call<'_>) -> Result<bool> {
    if comm.components.first() == Some(&Component::Sm)
        && let Some(Some(channel)) = comm.module.blocking.channel.get()
        && offer(comm, call).is_some()
    {
        return short::run(comm, channel, call);
    }
    Ok(false)
}

/// Runs a call that `sm` has [offered](offer) to take. It gives false at all ranks, with no output
/// written, if there is no segment yet. A long call for which the ranks do not [agree](Channel::agree)
/// goes by messages, which cross from device to device.
pub async fn run(comm: &Comm<'_>, lazy: &LazyChannel, call: &Call<'_>) -> Result<bool> {
    let mut is_starting = lazy.channel.get().is_some();
    if let Claim::Nonblocking(ticket) = &comm.instance.claim {
        is_starting &= ticket.turn().await;
    }
    if lazy.channel.get().is_none() && is_due(comm, lazy, call) {
        let channel = Box::pin(set_up(comm)).await?;
        lazy.channel.get_or_init(|| channel);
    }
    let Some(Some(channel)) = lazy.channel.get() else {
        return Ok(false);
    };
    channel.check_in_step()?;
    if let Some(left) = &channel.words.spins_left {
        left.set(if is_starting {
            channel.words.spins.into()
        } else {
            0
        });
    }
    // The larger futures are boxed, which keeps the task of a short reduction small.
    let is_taken = match (call, direct::suits(comm, channel, call)) {
        (Call::Barrier, is_direct) => direct::barrier(channel, is_direct).await.map(|()| true),
        (Call::Reduce(it, root), false) => {
            Box::pin(shares::reduce(channel, it, Some(*root as usize))).await
        }
        (Call::Allreduce(it), false) => Box::pin(shares::reduce(channel, it, None)).await,
        (Call::Bcast(..) | Call::Reduce(..) | Call::Allreduce(_) | Call::Scan { .. }, _) => {
            direct::run(channel, call).await
        }
        (Call::ReduceScatter(it, counts), _) => {
            Box::pin(shares::reduce_scatter(channel, it, *counts)).await
        }
        (Call::Neighbor(it), _) => Box::pin(neighbor::run(comm, channel, it))
            .await
            .map(|()| true),
        _ => Box::pin(blocks::run(comm, channel, call))
            .await
            .map(|()| true),
    };
    comm.instance.leave_queue();
    if !is_taken? {
        let comm = comm.for_devices();
        Box::pin(tuned::run(&comm, call)).await?;
    }
    Ok(true)
}

/// Counts a call that finds no channel, and says whether it is time for one.
fn is_due(comm: &Comm, lazy: &LazyChannel, call: &Call) -> bool {
    // Other collectives have no size that all ranks must know.
    let bytes = match call {
        Call::Bcast(data, _) => data.size(),
        _ => call.reduction().map_or(0, |it| it.input.size()),
    };
    let before = lazy.calls.get();
    (lazy.calls).set(before.saturating_add(1 + (bytes / BYTES_PER_CALL) as u64));
    before >= comm.selection.sm.setup_after
}

/// Collective. It gives a channel at all ranks or at none.
async fn set_up(comm: &Comm<'_>) -> Result<Option<Box<Channel>>> {
    let allgather = |mut own: Vec<u8>| async move {
        let (each, mut records) = (own.len(), vec![0; own.len() * comm.size]);
        let all = Data::of(&mut records);
        let call = Call::Allgather(Data::of(&mut own), Parts::Even { all, each });
        tuned::run(comm, &call).await?;
        Result::<_>::Ok(records)
    };
    let (engine, params, claim) = (comm.engine, &comm.selection.sm, &comm.instance.claim);
    let permit = Permit::take(match claim {
        Claim::Persistent(_) => params.max_segments / 2,
        _ => params.max_segments,
    });
    let permit = permit.filter(|_| engine.offers_shared_memory());
    let all_may = !allgather(vec![permit.is_some().into()]).await?.contains(&0);
    let Some(permit) = permit.filter(|_| all_may) else {
        tracing::debug!(
            comm.size,
            "coll sm: a rank lacks btl sm, or has its most segments"
        );
        return Ok(None);
    };
    let is_oversubscribed = comm.is_oversubscribed();
    let layout = Layout::new::<Shared>(comm.size, params.buffer_size.0, is_oversubscribed);
    let sources = Vec::from_iter((0..comm.size).map(|rank| comm.envelope_from(rank)));
    let peers = Vec::from_iter(sources.iter().map(|source| source.peer));
    let shared = engine.share(&peers, layout.size(), Sharing::IfOffered, allgather);
    let Ok(segment) = shared.await? else {
        return Ok(None);
    };
    tracing::debug!(
        comm.size,
        bytes = layout.size(),
        "coll sm: set up a segment"
    );
    let spins = if engine.is_oversubscribed() {
        0
    } else {
        params.spin_count
    };
    let (spins, spins_left) = match claim {
        Claim::Blocking => (spins, None),
        _ => (spins / STARTING_SPIN_DIVISOR, Some(Local::default())),
    };
    let ring = Ring::new(
        Shared {
            segment,
            spins,
            spins_left,
            sources,
        },
        layout,
        comm.rank,
    );
    let channel = Channel::new(ring, permit, params.piece_size.0, is_oversubscribed, engine)?;
    Ok(Some(Box::new(channel)))
}
