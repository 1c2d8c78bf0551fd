//! What the plugins for fabrics share. Each links its own copy.

pub mod layout;
mod library;
mod lifelines;
mod stash;
mod ticker;
mod traffic;

pub use library::{Library, has_device};
pub use lifelines::Lifelines;
pub use stash::{Stash, Stashed};
pub use ticker::Ticker;
pub use traffic::{PathCounts, Traffic};
