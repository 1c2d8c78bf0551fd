//! One-sided communication: memory that other processes read and write (MPI 5.0, chapter 12).
//!
//! [`TypedWindow`] is the safe form. [`Window`] is the untyped one beneath it. The work is done by a
//! [`Component`] of the framework `osc`, which is chosen for each window.

mod access;
mod create;
mod typed;
mod untyped;

pub use access::{Access, Target};
pub use mca_osc::{Assertions, Component, Flavor, LockKind, Segment};
pub use typed::{Epoch, TypedWindow};
pub use untyped::Window;

// For the C interface, whose calls borrow their datatypes, and for `mica info`.
#[doc(hidden)]
pub mod osc {
    pub use mca_osc::*;
}
