//! MPI's datatypes, reduction operations, typed buffers and error classes: what the API, the
//! collectives and the windows all speak of. Nothing here communicates.
//!
//! Programs use these types through the crate `mica`, which re-exports them.

mod buffer;
pub mod data;
pub mod datatype;
mod error;
pub mod op;
pub mod raw;
mod status;
mod sync;

pub use buffer::{Buffer, BufferMut, Equivalence, Items, View, derived_datatype, derived_field};
pub use datatype::{Datatype, Predefined};
pub use error::{Error, ErrorClass, Result};
pub use mica_accelerator as accelerator;
pub use mica_mpi_derive::Equivalence;
pub use op::Op;
pub use status::{ANY_SOURCE, ANY_TAG, PROC_NULL, ROOT, Rank, Status, Tag};
pub use sync::lock;
