//! Files that the processes of a communicator read and write together (MPI 5.0, chapter 14).
//!
//! ```
//! use mica::file::{File, Mode};
//! # let universe = mica::initialize()?;
//! # let world = universe.world();
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("ranks");
//!
//! let file = File::open(&world, &path, Mode::CREATE | Mode::READ_WRITE, &mica::Info::new())?;
//! file.write_ordered(&world.rank())?;
//! let mut first = -1;
//! file.read_at_all(0, &mut first)?;
//! assert_eq!(first, 0);
//! file.close()?;
//! # Ok::<(), mica::Error>(())
//! ```
//!
//! Every read or write is an [`Access`]. Its `view` says which bytes of the file it covers. Those
//! move by this process's own system calls (`independent`), or, if a `collective` call finds the
//! processes' bytes interleaved, by those of a few aggregators (`two_phase`). A nonblocking access
//! does the same on a `worker` thread. The shared file pointer and the locks of atomic mode are
//! kept by a `server` at rank 0, so the file system needs no locks, and holds no other file.

mod access;
mod aggregators;
mod agreement;
mod collective;
// Public for the fuzz target only.
#[doc(hidden)]
pub mod coverage;
mod descriptor;
mod handle;
mod hints;
mod independent;
mod mode;
mod open;
mod parameters;
mod plan;
mod pointers;
mod representation;
mod server;
mod shares;
mod state;
mod two_phase;
mod typed;
mod view;
mod worker;

pub use access::{Access, Position};
pub use handle::File;
pub use mode::{Direction, Mode};
pub use pointers::Seek;
pub use representation::{RawRepresentation, Representation, register_representation};
pub use view::{Displacement, View};
