//! The mtl for Portals 4, in which the network interface matches.
//!
//! [`protocol`] is a state machine over the few operations of [`network::Network`]. [`interface`]
//! provides those with the real library, which [`sys`] declares, and the tests with a simulation.

mod interface;
mod module;
mod network;
mod params;
mod protocol;
mod sys;
mod wire;

mica_framework::export_mtl!(
    module::Portals,
    name = "portals",
    priority = 22,
    reach = "fabric"
);
