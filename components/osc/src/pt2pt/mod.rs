//! osc `pt2pt`: one-sided communication by messages, over any mtl.
//!
//! An `origin` queues requests for each target in a `link`, and sends them in batches (`wire`) on
//! the window's `channel`. The process's `dispatcher` hands those to the `target`, also while the
//! program computes. That does short operations `inline`; `long` moves the data that no batch holds.
//! `locking` gets locks, and a `module` is all this for one window.

pub mod channel;
pub mod completion;
pub mod dispatcher;
mod inline;
pub mod link;
mod lock_queue;
mod locking;
mod long;
pub mod module;
pub mod origin;
mod target;
pub mod transfer;
pub mod wire;
