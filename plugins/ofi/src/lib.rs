//! The mtl for libfabric's tagged, reliable endpoints: Slingshot, EFA and Omni-Path.
//!
//! The provider matches. Context, source and tag go into its one tag ([`wire`]), and a message is
//! one tagged send. Two kinds of empty message are Mica's own: the acknowledgement of a synchronous
//! send, and a ping, whose failure shows a peer that has ended.
//!
//! [`sys`] declares libfabric; [`object`], [`provider`] and [`endpoint`] wrap it.

mod budget;
mod endpoint;
mod liveness;
mod module;
mod object;
mod params;
mod provider;
mod receive;
mod send;
mod sys;
mod vacant;
mod wire;

mica_framework::export_mtl!(module::Ofi, name = "ofi", priority = 25, reach = "fabric");
