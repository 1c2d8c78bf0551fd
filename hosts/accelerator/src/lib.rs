//! Moves and combines data in device memory, through the selected accelerator.
//!
//! - `watch` notices that the program has loaded a GPU's driver. Until then [`is_absent`] is all
//!   that a buffer costs.
//! - `selection` then opens the accelerator, which says where an address lies.
//! - `layout` describes a buffer, and finds its [`Place`].
//! - `gpu` holds a device with its pinned buffers and scratch memory, and `imports` the peers'
//!   memory that it has mapped.
//! - `copy` and `reduce` work within one process. `message` is a send or a receive: it goes from
//!   device to device within a host, and through a pipeline of pinned buffers anywhere else.
//!
//! The state is the process's own, as the driver's is.

mod copy;
mod failure;
mod gpu;
mod imports;
mod layout;
mod message;
mod params;
mod reduce;
mod selection;
mod watch;

pub use copy::{copy, pack, unpack};
pub use failure::{Failures, record_failure};
pub use gpu::Scratch;
pub use layout::{Layout, Place, Runs};
pub use message::message;
pub use params::Config;
pub use reduce::reduce;
pub use selection::{install, install_alone, loaded, locate, probe};
pub use watch::is_absent;
