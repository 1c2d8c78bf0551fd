//! Operations in which all processes of a communicator take part (MPI 5.0, chapter 6 and section 8.6).
//!
//! Rust programs call the safe methods of [`Communicator`], such as
//! [`all_reduce_into`](Communicator::all_reduce_into). This module has the untyped layer beneath:
//! one struct of arguments for each collective, which can be [run](Communicator::run),
//! [started](Communicator::start), or [prepared](Communicator::prepare) to be started many times.
//!
//! Each algorithm is one `async fn` over a *team*, and so serves all three ways. A team is all
//! ranks, those of one host, or one leader for each host; the hierarchical forms only run the same
//! algorithms on smaller teams. Every member must choose the same algorithm, so a choice depends
//! only on what MPI makes them agree on: packed sizes, the number of ranks, and where those run.

mod agree;
mod all_gather;
mod all_reduce;
mod all_to_all;
mod barrier;
mod batch;
mod blocks;
mod broadcast;
mod gather;
mod hosts;
mod memory;
mod neighbor;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;
mod stage;
mod team;
mod tree;
mod typed;

pub(crate) use mica_datatype::data;
use mica_datatype::op::check_same_count;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

pub(crate) use agree::{all_or_none, exchange};
pub use all_gather::AllGather;
pub(crate) use all_gather::allgather_bytes;
pub use all_reduce::AllReduce;
pub use all_to_all::AllToAll;
pub use barrier::Barrier;
pub use blocks::Blocks;
pub use broadcast::Broadcast;
pub use gather::Gather;
pub(crate) use hosts::is_on_one_host;
pub(crate) use memory::map_everywhere;
pub use neighbor::{NeighborAllGather, NeighborAllToAll};
pub use reduce::Reduce;
pub use reduce_scatter::ReduceScatter;
pub use scan::Scan;
pub use scatter::Scatter;

use crate::error::error;
use crate::{Communicator, PROC_NULL, ROOT, Rank, Result};
pub(crate) use team::Form;
use team::{Tags, Team};

/// What a communicator keeps for its collectives, each part made when one first needs it.
#[derive(Default)]
pub(crate) struct State {
    placement: OnceLock<hosts::Placement>,
    stage: stage::LazyStage,
}

/// The arguments of one collective call. Only this module's structs are that.
pub trait Collective: Send + Sync + 'static {
    /// Finds the mistakes that show without a message.
    #[doc(hidden)]
    fn check(&self, comm: &Communicator) -> Result<()>;

    /// # Safety
    /// The arguments have passed the check, and their buffers are valid until the future is dropped.
    #[doc(hidden)]
    unsafe fn perform(&self, team: &Team<'_>) -> impl Future<Output = Result<()>> + Send;
}

impl Communicator {
    /// The blocking form of a collective.
    ///
    /// # Safety
    /// The buffers that matter at this process are valid until it returns.
    #[inline(always)]
    pub unsafe fn run(&self, collective: &impl Collective) -> Result<()> {
        collective.check(self)?;
        let team = Team::new(self, Tags::take(self, Form::Blocking));
        // SAFETY: passed on from the caller.
        let future = pin!(unsafe { collective.perform(&team) });
        self.engine().block_on(future)
    }

    /// The nonblocking form of a collective: a future to run as a task of the engine.
    ///
    /// # Safety
    /// The buffers that matter at this process are valid until the future is dropped.
    pub unsafe fn start<C: Collective>(
        &self,
        collective: C,
    ) -> Result<impl Future<Output = Result<()>> + Send + use<C>> {
        let plan = self.plan(collective, Form::Nonblocking)?;
        // SAFETY: passed on from the caller.
        Ok(unsafe { plan.start() })
    }

    /// The persistent form of a collective. This is the call that all processes make in the same
    /// order; they may then start their plans in any order.
    pub fn prepare<C: Collective>(&self, collective: C) -> Result<Plan<C>> {
        self.plan(collective, Form::Persistent)
    }

    fn plan<C: Collective>(&self, collective: C, form: Form) -> Result<Plan<C>> {
        collective.check(self)?;
        Ok(Plan(Arc::new((
            self.clone(),
            Tags::take(self, form),
            collective,
        ))))
    }
}

/// A collective that is ready to start, any number of times.
pub struct Plan<C>(Arc<(Communicator, Tags, C)>);

impl<C: Collective> Plan<C> {
    /// One run, as a future to run as a task of the engine. It must end before the next one starts.
    ///
    /// # Safety
    /// The buffers that matter at this process are valid until the future is dropped.
    pub unsafe fn start(&self) -> impl Future<Output = Result<()>> + Send + use<C> {
        let plan = self.0.clone();
        async move {
            let (comm, tags, collective) = &*plan;
            let team = Team::new(comm, *tags);
            // SAFETY: `prepare` made the check; the rest is passed on from the caller.
            unsafe { collective.perform(&team) }.await
        }
    }
}

/// What a process does in a collective that has a root.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Root,
    Member,
    /// In the root's group of an intercommunicator, but not the root.
    Bystander,
}

impl Role {
    #[inline]
    fn of(comm: &Communicator, root: Rank) -> Result<Self> {
        let inter = comm.is_inter();
        match root {
            ROOT if inter => Ok(Self::Root),
            PROC_NULL if inter => Ok(Self::Bystander),
            _ if !inter && root == comm.rank() => Ok(Self::Root),
            _ if comm.peers().has_rank(root) => Ok(Self::Member),
            _ => {
                let last = comm.peer_count() - 1;
                Err(error!(
                    Root,
                    "root is {root}, but the ranks of comm are 0 to {last}"
                ))
            }
        }
    }
}

/// The buffer called `name`, which this process must give.
#[inline]
fn required<'a, T>(buffer: &'a Option<T>, name: &str) -> Result<&'a T> {
    buffer.as_ref().ok_or_else(|| {
        error!(
            Buffer,
            "{name} is needed at this process: it cannot be left out or MPI_IN_PLACE"
        )
    })
}

/// An intercommunicator has no in-place forms, as a process's data is not part of its result.
#[inline]
fn check_in_place<T>(comm: &Communicator, send: &Option<T>) -> Result<()> {
    match comm.is_inter() {
        true => required(send, "sendbuf").map(drop),
        false => Ok(()),
    }
}

/// Where each of some adjacent blocks starts, and where the last one ends.
fn starts_of(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.scan(0, |end: &mut usize, length| {
        *end = end.saturating_add(length);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}
