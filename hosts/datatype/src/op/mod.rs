//! The operations by which reductions combine data (MPI 5.0, section 6.9).

mod combiner;
mod definition;
mod device;
mod kernel;
mod number;
#[cfg(test)]
mod tests;

pub use combiner::{Combiner, check_same_count};
pub use definition::{Builtin, Op, User};
pub use kernel::Kernel;
