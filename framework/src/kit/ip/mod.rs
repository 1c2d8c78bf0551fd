//! What the btls that run over IP share: which interfaces to use, which port to take, and which
//! of a peer's addresses are worth trying.
//!
//! No name is ever looked up: peers exchange numeric addresses.

mod interfaces;
mod params;
mod routes;
pub mod wire;

pub use interfaces::{Interface, Network};
pub use params::Config;
pub use routes::Route;
