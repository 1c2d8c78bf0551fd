//! coll `sm`: collectives of one host's ranks, through flags and buffers in shared memory.
//!
//! Nothing is matched. The ranks take numbered steps on a `ring` in a segment, and combine operands
//! straight from there. A communicator's first calls go by messages, so that one which is soon freed
//! never pays for a segment.

mod blocks;
pub mod channel;
mod direct;
pub mod queue;
mod ring;
mod shares;

use mica_datatype::Result;
use mica_datatype::data::{Data, Parts};
use mica_datatype::op::Combiner;
use mica_engine::Sharing;

use crate::call::Call;
use crate::comm::Comm;
use crate::module::Claim;
use crate::tuned;
use channel::{Channel, LazyChannel, Permit, Shared};
use ring::{Layout, Ring};

/// A call counts towards `coll_sm_setup_after` once more for each so many bytes.
const BYTES_PER_CALL: usize = 4 << 10;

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
        Call::Neighbor(_) => false,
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

/// Runs a call that `sm` has [offered](offer) to take. It gives false at all ranks, with no output
/// written, if another component must run it after all.
pub async fn run(comm: &Comm<'_>, lazy: &LazyChannel, call: &Call<'_>) -> Result<bool> {
    if let Claim::Nonblocking(ticket) = &comm.instance.claim {
        ticket.turn().await;
    }
    if lazy.channel.get().is_none() && is_due(comm, lazy, call) {
        let channel = Box::pin(set_up(comm)).await?;
        lazy.channel.get_or_init(|| channel);
    }
    let Some(Some(channel)) = lazy.channel.get() else {
        return Ok(false);
    };
    channel.check_in_step()?;
    let params = &comm.selection.sm;
    let is_direct = comm.size <= params.direct_ranks || channel.is_oversubscribed;
    let others_bytes = |input: Data| input.size().saturating_mul(comm.size - 1);
    let is_taken = match call {
        Call::Barrier => direct::barrier(channel, is_direct).await.map(|()| true),
        Call::Reduce(reduction, root)
            if comm.size > 2
                && !channel.is_oversubscribed
                && others_bytes(reduction.input) > params.reduce_direct_limit.0 =>
        {
            shares::reduce(channel, reduction, Some(*root as usize)).await
        }
        Call::Allreduce(reduction)
            if !is_direct || others_bytes(reduction.input) > params.allreduce_direct_limit.0 =>
        {
            shares::reduce(channel, reduction, None).await
        }
        Call::Bcast(..) | Call::Reduce(..) | Call::Allreduce(_) | Call::Scan { .. } => {
            direct::run(channel, call).await
        }
        Call::ReduceScatter(reduction, counts) => {
            shares::reduce_scatter(channel, reduction, *counts).await
        }
        _ => blocks::run(comm, channel, call).await.map(|()| true),
    };
    comm.instance.leave_queue();
    is_taken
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
    let may_spin = matches!(claim, Claim::Blocking) && !engine.is_oversubscribed();
    let spins = if may_spin { params.spin_count } else { 0 };
    let ring = Ring::new(
        Shared {
            segment,
            spins,
            sources,
        },
        layout,
        comm.rank,
    );
    let channel = Channel::new(ring, permit, params.piece_size.0, is_oversubscribed, engine)?;
    Ok(Some(Box::new(channel)))
}
