//! Operations in which all processes of a communicator take part (MPI 5.0, chapter 6 and section 8.6).
//!
//! Rust programs call the safe methods of [`Communicator`](crate::Communicator), such as
//! [`all_reduce_into`](crate::Communicator::all_reduce_into). This module has the untyped layer
//! beneath: one struct of arguments for each collective, which can be
//! [run](crate::Communicator::run), [started](crate::Communicator::start), or
//! [prepared](crate::Communicator::prepare) to be started many times.
//!
//! The algorithms are those of the framework `coll`, in the crate `mica-coll`.

mod agree;
mod blocks;
mod check;
mod forms;
mod memory;
mod moves;
mod reductions;
mod typed;

#[doc(hidden)]
pub use agree::exchange;
pub(crate) use agree::{agree_on_plugins, allgather_bytes, start_allgather_bytes};
pub use blocks::Blocks;
pub use forms::{Collective, Plan};
#[doc(hidden)]
pub use memory::{is_on_one_host, map_everywhere};
pub use moves::{
    AllGather, AllToAll, Barrier, Broadcast, Gather, NeighborAllGather, NeighborAllToAll, Scatter,
};
pub use reductions::{AllReduce, Reduce, ReduceScatter, Scan};
