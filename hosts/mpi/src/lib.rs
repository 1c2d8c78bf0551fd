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

pub mod collective;
mod communicator;
mod endpoint;
mod error;
pub mod file;
pub mod group;
mod hints;
mod info;
mod point_to_point;
pub mod raw;
pub mod request;
pub mod topology;
mod universe;
pub mod window;

pub use communicator::{Attribute, Communicator};
pub use endpoint::Endpoint;
pub use file::File;
pub use group::Group;
pub use info::Info;
use mica_datatype::lock;
#[doc(inline)]
pub use mica_datatype::{
    ANY_SOURCE, ANY_TAG, Buffer, BufferMut, Datatype, Equivalence, Error, ErrorClass, Items, Op,
    PROC_NULL, Predefined, ROOT, Rank, Result, Status, Tag, View, datatype,
};
#[doc(hidden)]
pub use mica_datatype::{derived_datatype, derived_field};
pub use mica_framework::Counter;
pub use mica_registry::{McaArgs, Settings};
pub use point_to_point::{Message, Persistent, Process};
pub use raw::SendMode;
pub use request::{Pending, Request, Scope, scope};
pub use universe::{Universe, initialize, run};
pub use window::Window;

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
#[doc = include_str!("../../../docs/embedding.md")]
struct Manual;
