//! The layer `faults`: refusals, delays, interrupted links, failed puts and gets, and lost peers.
//!
//! All but the last are faults that a btl is allowed to have, so a job must still give the right
//! result. See `docs/components/faults.md`.

mod module;
mod params;
mod schedule;

// Nearer the wire than any layer that changes the bytes.
mica_framework::export_layer!(module::Faults, name = "faults", priority = 100);
