//! The mtl that matches in software and moves bytes over the btls.
//!
//! A message's way:
//!
//! 1. `send` puts it on its peer's `channel`, which numbers every frame (`wire`). A small message
//!    goes whole, while the receiver's `budget` has room. Of any other, only an offer goes.
//! 2. `arrival` puts frames back in order, and `receive` matches them (`matching`).
//! 3. The receiver of an offer accepts it (`rendezvous`). The bytes then come as fragments striped
//!    over the routes, or by put and get (`direct`), whichever has been faster (`method`).
//!
//! A channel over links that can break keeps its frames until they are confirmed, and `failure`
//! sends them again. Nothing here does I/O: a btl's callback only changes state and queues
//! answers, which go out when the btl has returned.

mod arrival;
mod budget;
mod channel;
mod direct;
mod failure;
mod matching;
mod method;
mod module;
mod params;
mod receive;
mod rendezvous;
mod routes;
mod send;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod window;
mod wire;

mica_framework::builtin_mtl!(module::Soft, name = "soft", priority = 20);
