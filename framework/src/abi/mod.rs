//! The stable ABI between a host and its components. Authors never see it.
//!
//! Each interface has three layers, in a file of its name: a `Raw` trait, whose vtable
//! `abi_stable` lays out and checks; its impl for `Edge<T>`, which calls the author's trait and
//! stops panics; and a `Module`, which gives the caller plain Rust again. Built-in components take
//! the same way, so there is only one.
//!
//! # Growing
//!
//! Append a method, with a default body, to a `Raw` trait. Older plugins lack it and get the
//! default. Any other change to a type that crosses needs a new [`VERSION`].

// `sabi_trait` expands to code that these lints object to.
#![allow(
    non_local_definitions,
    unsafe_op_in_unsafe_fn,
    clippy::undocumented_unsafe_blocks
)]

pub(crate) mod av;
pub(crate) mod btl;
mod component;
mod edge;
pub(crate) mod fifo;
pub(crate) mod host;
pub(crate) mod inbox;
mod load;
mod log;
pub(crate) mod mtl;

pub use component::Component;
pub(crate) use edge::closing_cause;
#[doc(hidden)]
pub use load::header;
pub use load::load;
pub use log::text_of;

/// The manifest's `abi`. A plugin with another one is refused without being loaded.
pub const VERSION: &str = "1";
