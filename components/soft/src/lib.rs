//! The mtl that matches in software and moves bytes over the btls.
//!
//! A message's way:
//!
//! 1. `eager::sender` takes it from its peer's queue. A small message goes at once, while the
//!    receiver's `budget` has room. Any other goes by `rendezvous`, and only its RTS leaves now.
//! 2. The peer's `channel` numbers every frame (`wire`) and gives it to one of its `routes`.
//! 3. `module::arrival` puts frames back in order, and the `matcher` finds their receives.
//! 4. The receiver of an RTS answers with a CTS. The bytes then come as fragments striped over the
//!    routes, or by put and get (`transfers`), whichever has been faster (`method`).
//!
//! Each part owns its state, and is handed the parts that it calls. Only `module` knows them all:
//! it passes on the host's calls, the btls' frames, and the news of a failure.
//!
//! Nothing here does I/O or reads a clock of its own. A btl's callback only changes state and
//! queues answers, which go out when the btl has returned.

mod budget;
mod channel;
mod eager;
mod matcher;
mod method;
mod module;
mod params;
mod parked;
mod peers;
mod rendezvous;
mod rma;
mod routes;
mod store;
#[cfg(test)]
mod tests;
mod transfers;
mod wire;

mica_framework::builtin_mtl!(module::Soft, name = "soft", priority = 20);
