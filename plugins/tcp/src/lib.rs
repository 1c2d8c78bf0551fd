//! The btl for TCP, with one module for each interface and link.
//!
//! # The life of a connection
//!
//! 1. The first send to a peer dials it (`dial`), and writes a hello that proves the job's secret.
//!    Fragments follow at once. The peer's answer, a welcome, only shows that the path is right.
//! 2. The `acceptor` holds a connection as unauthenticated until its hello is in. From then on
//!    it carries both directions (`reader`, `writer`).
//! 3. If both sides dialed at once, the one with the higher name retires its connection: it writes
//!    `Moved`, waits for the same in return, and only then sends on the other. So order is kept.
//! 4. A connection that breaks is reported as an interruption and dialed again. The mtl keeps what
//!    is unconfirmed, so nothing is kept here. A peer is lost when it says goodbye, or when the
//!    failure detector says so of the dials that failed. After a verdict of silence, a send tries
//!    the paths again at long intervals, so a link that returns is used.
//!
//! The kernel answers keep-alive probes, so a rank that computes is never taken for dead. Nor is
//! one that is stopped and lets its receive buffer fill (`stall`).

mod acceptor;
mod burst;
mod closing;
mod connection;
mod dial;
mod established;
mod events;
mod module;
mod pace;
mod params;
mod poller;
mod reader;
mod remote;
mod socket;
mod splice;
mod stall;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

mica_framework::export_btl!(
    module::Tcp,
    name = "tcp",
    exclusivity = 100,
    reach = "network"
);
