//! What the plugins for fabrics share. Each links its own copy.

pub mod layout;
mod library;
mod ticker;

pub use library::{Library, has_device};
pub use ticker::Ticker;
