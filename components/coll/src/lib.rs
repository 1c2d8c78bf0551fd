//! The framework `coll`: the components that run collectives, and the choice between them.
//!
//! | Component | Serves |
//! | --- | --- |
//! | `sm` | The ranks of one host, through flags and buffers in shared memory |
//! | `han` | Several hosts, in two levels |
//! | `tuned` | Any communicator, by messages. It has the choice of each algorithm |
//! | A plugin | The calls that it offers to take |
//!
//! A process makes its [`Selection`] once. The API describes each collective as a [`Call`], and
//! `dispatch` offers that to the selected components by falling priority, until one takes it.
//!
//! Every rank must choose alike, so a choice depends only on what MPI makes the ranks agree on: the
//! collective, packed sizes, the number of ranks, and where those run. Each algorithm is one
//! `async fn`, which serves the blocking, nonblocking and persistent [`Form`]s.

mod batch;
mod call;
mod comm;
mod dispatch;
mod han;
mod hosts;
mod inter;
mod module;
mod params;
mod plugin;
mod reduction;
mod selection;
mod sm;
mod tuned;

use mica_datatype::Result;
use mica_datatype::accelerator::Failures;
use mica_datatype::data::{Parts, Scratch};

pub use call::{Call, Neighborhood, Rooted, starts_of};
pub use comm::{Comm, Communicator};
pub use module::{Form, Instance, Module};
pub use reduction::Reduction;
pub use selection::Selection;

/// Runs a collective, and returns when it has ended at this rank.
#[inline(always)]
pub fn run_blocking(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    #[inline(never)]
    fn in_full(comm: Comm<'_>, call: Call<'_>) -> Result<()> {
        match comm.is_inter || call.is_aliased() {
            true => comm.engine.block_on(Box::pin(run_indirectly(&comm, &call))),
            false => dispatch::run_blocking(&comm, &call),
        }
    }
    let failures = Failures::so_far();
    if call.is_aliased() || !sm::run_short(comm, call)? {
        in_full(*comm, *call)?;
    }
    Ok(failures.check()?)
}

/// Runs a collective as part of a task.
pub async fn run(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    let failures = Failures::so_far();
    match comm.is_inter || call.is_aliased() {
        true => Box::pin(run_indirectly(comm, call)).await?,
        false => dispatch::run(comm, call).await?,
    }
    Ok(failures.check()?)
}

/// Runs the calls that no component takes as they are.
async fn run_indirectly(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    let (mut call, mut scratch) = (*call, Scratch::new());
    let starts;
    // One buffer was passed as both. It cannot be swapped in place, as others may have passed two.
    if let Call::Alltoall {
        outgoing: Some(outgoing),
        is_aliased: true,
        ..
    } = &mut call
    {
        starts = starts_of((0..comm.size).map(|rank| outgoing.get(rank).size()));
        let all = scratch.bytes(starts[comm.size])?;
        outgoing.pack(0..comm.size, all)?;
        *outgoing = Parts::Ranges {
            all,
            unit: 1,
            starts: &starts,
        };
    }
    match comm.is_inter {
        true => inter::run(comm, &call).await,
        false => dispatch::run(comm, &call).await,
    }
}
