//! Descriptions of data in memory (MPI 5.0, chapter 5).
//!
//! A [`Datatype`] is [`Predefined`] or built from others by a [`Constructor`]. Building one works
//! out its `Typemap`: its bounds, and a `Layout` from which any range of the packed bytes can be
//! reached directly. So a message streams through fragments, in any order, with no copy of the whole.

mod array;
mod constructor;
mod contents;
mod copy;
mod definition;
mod encoding;
mod external;
#[doc(hidden)]
pub mod layout;
mod predefined;
mod properties;
mod signature;
#[cfg(test)]
mod tests;
mod typemap;

pub use array::{Distribution, GridDimension, Order, SubarrayDimension};
pub use contents::{Combiner, Contents};
#[doc(hidden)]
pub use copy::copy_runs;
pub use definition::{Constructor, Datatype, Field};
pub use layout::Block;
pub use predefined::{Category, Predefined, Scalar};
