//! The eager protocol: a message goes before its receive is known, at the cost of credit.
//!
//! One that fits a fragment is a single `Eager` frame, which the matcher handles by itself. A longer
//! one is a `Begin` and its `Piece`s. Over a link that can break, a long frame goes by a zero-copy
//! send, and may land straight in its receive.

mod receiver;
mod sender;

pub use receiver::Receiver;
pub use sender::Sender;
