//! The untyped layer, on which both the safe API and the C libraries stand.
//!
//! It takes an address, a count and a [`Datatype`](crate::Datatype), as MPI's C interface does. It
//! checks ranks and tags; that the memory is there, and stays there, is the caller's promise.

mod attributes;
mod buffer;

pub use attributes::{Attributes, Keyval};
pub use buffer::{Buffer, Region};
