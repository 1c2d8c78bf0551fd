//! The btl for InfiniBand and RoCE.
//!
//! Two ranks that talk share one reliable connection, a [`link`], which they set up on first use
//! by exchanging datagrams (the connection [`manager`]). A fragment is copied into registered memory, and is then
//! either sent to one of the peer's posted buffers or written into a ring that the peer polls.
//! [`flow`] chooses, and keeps the two ways in order. Put and get are RDMA write and read.
//!
//! [`sys`] declares libibverbs; [`device`], [`memory`] and [`queue`] wrap it.

mod device;
mod flow;
mod link;
mod links;
mod manager;
mod memory;
mod module;
mod params;
mod queue;
mod sys;
mod wire;

mica_framework::export_btl!(
    module::Verbs,
    name = "verbs",
    exclusivity = 1024,
    reach = "fabric"
);
