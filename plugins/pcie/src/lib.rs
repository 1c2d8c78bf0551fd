//! The btl for two hosts that share a PCIe aperture: memory that a bridge maps on both. Parameters
//! and messages call it the window, as bridges' manuals do.
//!
//! Each pair of ranks has one fifo in each direction. Reads across PCIe are very slow, so all that
//! a rank polls (entries, credits, signs of life) lies on its own side, and the other rank writes
//! it there. There is no doorbell, so a rank that waits takes naps.
//!
//! [`aperture`] finds the fifos between hosts, where [`layout`] has put them. [`local`] makes those
//! between ranks of one host, in ordinary memory. [`module`] treats both alike.

mod aperture;
mod layout;
mod local;
mod lock;
mod module;
mod news;
mod params;
mod wire;

mica_framework::export_btl!(
    module::Pcie,
    name = "pcie",
    exclusivity = 1025,
    reach = "fabric"
);
