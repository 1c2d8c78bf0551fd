//! osc `pt2pt`: one-sided communication by messages, over any mtl.
//!
//! An `origin` queues requests for each target in a `link`, and sends them in batches (`wire`) on
//! the window's `channel`. The process's `dispatcher` hands those to the `target`, also while the
//! program computes. `long` moves the data that no batch holds, and `locking` gets locks.

pub mod channel;
pub mod completion;
pub mod dispatcher;
pub mod link;
mod lock_queue;
mod locking;
mod long;
pub mod module;
pub mod origin;
mod target;
pub mod transfer;
pub mod wire;
