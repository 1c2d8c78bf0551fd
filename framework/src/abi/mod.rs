//! The stable ABI between a host and its components. Authors never see it.
//!
//! Each interface has three layers, in a file or folder of its name: a `Raw` trait, whose vtable
//! `abi_stable` lays out and checks; its impl for `Edge<T>`, which calls the author's trait and
//! stops panics; and a `Module`, which gives the caller plain Rust again. Built-in components take
//! the same way, so there is only one.
//!
//! # Growing
//!
//! Within one [`VERSION`], plugins and hosts of any age work together, so long as:
//!
//! - A new method is appended to its `Raw` trait, below the `last_prefix_field`, with a default
//!   body. A side that lacks the method gets the default. A vtable holds 62 methods at most.
//! - A new field goes into the room that `growth.rs` describes.
//! - A new framework declares an `Entry` of its own, and is listed in `load.rs`.
//! - Nothing else changes. In particular an enum never gains a variant, so a value that will grow
//!   crosses as an integer, as [`MemoryKind`](crate::MemoryKind) does.
//!
//! `layout` holds each plugin to that as it is loaded, and its tests hold this crate to `abi.txt`.

// `sabi_trait` expands to code that these lints object to.
#![allow(
    non_local_definitions,
    unsafe_op_in_unsafe_fn,
    clippy::undocumented_unsafe_blocks
)]

mod accelerator;
pub(crate) mod av;
pub(crate) mod btl;
pub(crate) mod coll;
pub(crate) mod coll_services;
mod component;
mod edge;
pub(crate) mod fifo;
mod growth;
pub(crate) mod host;
mod identity;
pub(crate) mod inbox;
mod layer;
mod layout;
mod load;
mod log;
pub(crate) mod mtl;
mod values;

pub use accelerator::{AcceleratorModule, DeviceModule};
pub use component::Component;
pub(crate) use component::Interface;
pub(crate) use edge::closing_cause;
pub(crate) use growth::{Growable, OpenEnd, Padded, Spare};
pub use identity::Identity;
pub use layout::is_record;
pub use load::load;
pub use log::text_of;
pub(crate) use mica_framework_derive::Growable;
pub(crate) use values::Values;

/// The manifest's `abi`. A plugin with another one is refused without being loaded.
pub const VERSION: &str = "2";
