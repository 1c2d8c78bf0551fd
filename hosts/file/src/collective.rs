//! The first step of a collective access, in which the processes decide whether to aggregate it.

use mica_api::Result;
use mica_api::collective::{AllGather, Blocks};
use mica_api::raw::Buffer;
use mica_datatype::lock;

use crate::Direction;
use crate::hints::Switch;
use crate::plan::Plan;
use crate::state::Inner;
use crate::two_phase::{Exchange, Extent};
use crate::worker::Caller;

/// Takes part in a collective access. Gives the bytes that moved, or `None` if this process is yet
/// to move its own.
pub(crate) fn take_part(plan: &Plan, file: &Inner, caller: Caller<'_>) -> Result<Option<usize>> {
    let (span, size) = (&plan.span, file.comm.size() as usize);
    let switch = match plan.direction {
        Direction::Read => plan.hints.aggregate_reads,
        Direction::Write => plan.hints.aggregate_writes,
    };
    if size == 1 {
        return Ok(None);
    }
    let mut own = Extent::default();
    // In atomic mode an access must happen as a whole, which it would not in several domains.
    if switch != Switch::Disable && span.bytes() > 0 && span.ascends && !plan.is_atomic {
        own = Extent {
            start: span.offsets.start,
            end: span.offsets.end,
            bytes: span.bytes() as u64,
            runs: plan.view.runs_in(span),
        };
    }
    let mut all = vec![own; size];
    let receive = Blocks::even(Buffer::bytes(all.as_mut_ptr().cast(), size_of::<Extent>()).into());
    // SAFETY: `all` has a block for each process, and any bytes are an extent.
    unsafe {
        caller.run(AllGather {
            send: None,
            receive,
        })
    }?;

    let mut parts = Vec::from_iter(all.iter().copied().filter(|extent| extent.bytes > 0));
    parts.sort_unstable_by_key(|extent| extent.start);
    let is_aggregated =
        !parts.is_empty() && (switch == Switch::Enable || aggregation_pays(plan, &parts));
    tracing::debug!(direction = ?plan.direction, bytes = span.bytes(), is_aggregated, "a collective access");
    if !is_aggregated {
        return Ok(None);
    }
    let mut aggregators = lock(&file.aggregators);
    aggregators.prepare(caller, &plan.hints, total(&parts, |it| it.bytes))?;
    let exchange = Exchange {
        plan,
        file,
        caller,
        aggregators: &mut aggregators,
        own,
        all: &all,
    };
    let moved = exchange.run(parts[0].start)?;
    Ok((own.bytes > 0).then_some(moved))
}

/// Whether aggregating beats independent accesses. Takes at least one extent, in the order of their
/// starts.
fn aggregation_pays(plan: &Plan, parts: &[Extent]) -> bool {
    /// The most that sieving may read, as a multiple of the bytes wanted, and still cost less than
    /// fetching those from another core's cache.
    const CHEAP_SIEVING: u64 = 3;

    let (hints, runs) = (&plan.hints, total(parts, |it| it.runs));
    let end = parts.iter().map(|it| it.end).fold(parts[0].start, u64::max);
    let sieved = total(parts, |it| it.end.saturating_sub(it.start));
    let sieves_cheaply = plan.direction == Direction::Read
        && hints.is_local
        && !hints.is_tuned
        && hints.sieve_reads != Switch::Disable
        && sieved <= total(parts, |it| it.bytes).saturating_mul(CHEAP_SIEVING);
    let are_interleaved = parts.windows(2).any(|pair| pair[1].start < pair[0].end);
    are_interleaved
        && runs > parts.len() as u64
        && (end - parts[0].start) / runs <= hints.piece_distance
        && !sieves_cheaply
}

fn total(parts: &[Extent], of: fn(&Extent) -> u64) -> u64 {
    parts.iter().map(of).fold(0, u64::saturating_add)
}
