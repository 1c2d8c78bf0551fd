//! The arguments of a call. Each knows its name, so that a failed check can say which was wrong.

mod address;
mod buffer;
mod handle;
mod integer;
mod status;

pub use address::Address;
pub use handle::{Handle, HandlePtr};
pub use integer::{Int, IntPtr, Width, rank_to_c};
pub use status::StatusPtr;
