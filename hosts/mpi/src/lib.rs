//! Message passing between the processes of a parallel program, over interconnects that are chosen
//! at run time.
//!
//! ```
//! fn main() -> mica::Result<()> {
//!     mica::run(&mica::Settings::default(), |world| {
//!         let (rank, size) = (world.rank(), world.size());
//!         let next = world.process_at_rank((rank + 1) % size);
//!         let previous = world.process_at_rank((rank + size - 1) % size);
//!         let mut token = rank;
//!         next.send_receive_replace(&mut token, previous)?;
//!         assert_eq!(token, previous.rank());
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Start the program with `mica run -n 4`, or alone as a job of one.
//!
//! | To | See |
//! | --- | --- |
//! | Join a job and choose components | [`run`], [`Universe`], [`Settings`], [`McaArgs`] |
//! | Send and receive | [`Process`], [`Equivalence`], [`View`] |
//! | Overlap messages with work | [`request`] |
//! | Await messages on any executor | [`Pending`] |
//! | Do without a launcher | [`Endpoint`] |
//! | Work in groups | [`Communicator`], [`topology`] |
//! | Reach into other processes' memory | [`window`] |
//! | Read and write files together | [`file`](mod@file) |
//! | Bind another language | [`raw`] |

mod buffer;
pub mod collective;
mod communicator;
pub mod datatype;
mod endpoint;
mod error;
pub mod file;
pub mod group;
mod hints;
mod info;
mod op;
mod point_to_point;
pub mod raw;
pub mod request;
mod status;
pub mod topology;
mod universe;
pub mod window;

pub use buffer::{Buffer, BufferMut, Equivalence, Items, View, derived_datatype, derived_field};
pub use communicator::{Attribute, Communicator};
pub use datatype::{Datatype, Predefined};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorClass, Result};
pub use file::File;
pub use group::Group;
pub use info::Info;
pub use mica_framework::Counter;
pub use mica_mpi_derive::Equivalence;
pub use mica_registry::{McaArgs, Settings};
pub use op::Op;
pub use point_to_point::{Message, Persistent, Process};
pub use raw::SendMode;
pub use request::{Pending, Request, Scope, scope};
pub use status::Status;
pub use universe::{Universe, initialize, run};
pub use window::Window;

/// A process's position in a group or communicator, from 0.
pub type Rank = i32;
/// The label by which a receive picks a message, from 0 to [`Communicator::tag_upper_bound`].
pub type Tag = i32;

/// As a source: a message from any rank matches.
pub const ANY_SOURCE: Rank = -1;
/// As the tag of a receive or probe: a message with any tag matches.
pub const ANY_TAG: Tag = -2;
/// As a source or destination: nobody. The call succeeds at once and moves nothing.
pub const PROC_NULL: Rank = -3;
/// As the root of a collective on an intercommunicator: the calling process.
pub const ROOT: Rank = -4;

/// Locks a mutex whose data stays consistent even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
#[doc = include_str!("../../../docs/embedding.md")]
struct Manual;
