//! The untyped layer, on which both the safe API and the C libraries stand.
//!
//! It takes an address, a count and a [`Datatype`](crate::Datatype), as MPI's C interface does. It
//! checks ranks and tags; that the memory is there, and stays there, is the caller's promise.

mod attributes;
mod buffered;
mod persistent;
mod point_to_point;
mod probe;
mod request;
mod transfer;

pub use attributes::{Attributes, Keyval};
pub use buffered::SendBuffer;
#[doc(inline)]
pub use mica_datatype::raw::{Buffer, Region};
pub use mica_engine::{Drive, Engine, PeerEvent, PeerEvents, PeerId};
pub use persistent::Persistent;
pub use point_to_point::{SendMode, receive, send, send_receive, send_receive_replace, try_send};
pub(crate) use probe::find;
pub use probe::{Message, claim, probe, try_claim, try_probe};
pub use request::{Generalized, Request};
pub(crate) use transfer::{Slot, Transfer};
