//! What plugins share. Each links its own copy.

mod counts;
mod discard;
mod flat;
pub mod layout;
mod library;
mod lifelines;
mod poller;
mod stash;
mod ticker;

pub use counts::{PathCounts, PeerCounts};
pub use discard::discarding;
pub use flat::{FlatReceive, FlatSend, Remains};
pub use library::{Library, has_device};
pub use lifelines::Lifelines;
pub use poller::Poller;
pub use stash::{Stash, Stashed};
pub use ticker::Ticker;
