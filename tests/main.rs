//! Whole jobs, run as a user runs them. One module a topic; `support` is the harness.

mod support;

mod awaiting;
mod c_interface;
mod cc;
mod collectives;
mod communicators;
mod embedding;
mod launchers;
mod run;
mod rust_api;
mod windows;
