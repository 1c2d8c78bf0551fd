//! Collectives: a component that takes over some calls, and declines the rest.
//!
//! A process opens each selected coll once. For every collective on an intracommunicator, the host
//! asks the colls by falling priority whether they [offer](Coll::offers) to take it, and has the
//! first that does [run](Coll::run) it. What all decline goes to the built-in `tuned`.
//!
//! A coll sees plain bytes: the host packs and unpacks derived datatypes, and gives a copy of the
//! input where the program passed `MPI_IN_PLACE`. The `v`, `w` and neighbourhood forms, and calls
//! with no data, are not offered.
//!
//! | [`Collective`] | [`input`](Call::input) | [`output`](Call::output) |
//! | --- | --- | --- |
//! | `BARRIER` | Empty | Empty |
//! | `BCAST` | At the root, the block | Elsewhere, the block |
//! | `REDUCE` | A block | At the root, a block |
//! | `ALLREDUCE`, `SCAN` | A block | A block |
//! | `EXSCAN` | A block | A block, but for rank 0 |
//! | `REDUCE_SCATTER_BLOCK` | A block for each rank | A block |
//! | `GATHER` | A block | At the root, a block for each rank |
//! | `SCATTER` | At the root, a block for each rank | A block |
//! | `ALLGATHER` | A block | A block for each rank |
//! | `ALLTOALL` | A block for each rank | A block for each rank |

mod services;
mod shape;

pub use self::services::Services;
pub use self::shape::{Collective, Shape};
pub use crate::abi::coll::{Module, Run};
pub use crate::abi::coll_services::{Comm, Op};
use crate::{Host, Params, Result};

/// Everything that a coll's author needs.
pub mod prelude {
    pub use super::{Call, Coll, Collective, Comm, Op, Shape};
    pub use crate::prelude::*;
}

/// One rank's part in a collective.
#[non_exhaustive]
pub struct Call<'a> {
    /// What [`Coll::offers`] was asked.
    pub shape: Shape,
    /// This process's rank in the communicator.
    pub rank: usize,
    /// What it contributes.
    pub input: &'a [u8],
    /// Where its result goes. All of it must be written.
    pub output: &'a mut [u8],
    /// Its way to the other ranks.
    pub comm: Comm<'a>,
    /// A reduction's operation.
    pub op: Op<'a>,
}

/// A collective component.
pub trait Coll: Sized + Send + Sync + 'static {
    /// Its parameters. All ranks of a job must have the same values.
    type Params: Params;

    /// Opens it, once for the process.
    fn open(params: &Self::Params, host: &Host) -> Result<Self>;

    /// Whether it takes this call. All ranks must give the same answer, so it may depend only on the
    /// shape and the parameters.
    fn offers(&self, shape: &Shape) -> bool;

    /// Runs a call that it has offered to take, whether blocking, nonblocking or persistent. Several
    /// may be under way at once, on any threads.
    ///
    /// It must not block, and may await only the sends and receives of [`Call::comm`]. It is polled
    /// whenever one of those has ended; its waker has no effect.
    fn run(&self, call: Call<'_>) -> impl Future<Output = Result<()>> + Send;
}
