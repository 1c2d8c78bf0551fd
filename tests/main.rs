//! Whole jobs, run as a user runs them. One module a topic; `support` is the harness.

mod support;

mod allocations;
mod awaiting;
mod bench;
mod c_interface;
mod cc;
mod collectives;
mod communicators;
mod configuration;
mod embedding;
mod fabrics;
mod files;
mod handover;
mod host_files;
mod info;
mod install;
mod launchers;
mod manual;
mod messages;
mod networks;
mod one_host;
mod one_mpi;
mod pcie;
mod plugins;
mod progress;
mod routes;
mod run;
mod rust_api;
mod scale;
mod shortage;
mod signals;
mod silence;
mod strangers;
mod windows;
