//! The mtl interface across the ABI.

mod component;
mod module;

pub(super) use component::Entry;
pub use module::Module;
