//! What plugins share. Each links its own copy.

mod closing;
mod counts;
mod flat;
pub mod layout;
mod library;
mod lifelines;
mod stash;
mod ticker;

pub use closing::discarding;
pub use counts::{PathCounts, Traffic};
pub use flat::{FlatReceive, FlatSend, Remains};
pub use library::{Library, has_device};
pub use lifelines::Lifelines;
pub use stash::{Stash, Stashed};
pub use ticker::Ticker;
