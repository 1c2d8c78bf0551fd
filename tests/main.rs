//! Whole jobs, run as a user runs them. One module a topic; `support` is the harness.

mod support;

mod c_interface;
mod cc;
mod collectives;
mod launchers;
mod run;
mod windows;
