//! Loads a plugin's file and checks its layout.

use std::mem::ManuallyDrop;
use std::path::Path;

use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use abi_stable::library::{AbiHeaderRef, CheckTypeLayout, LibHeader, RootModuleResult};
use tracing::level_filters::LevelFilter;

use super::component::{Component, ExportsRef};
use super::log::Forwarder;
use crate::{Error, Result};

/// What a plugin exports as `MICA_PLUGIN`.
///
/// # Safety
/// `entry` must return [`Component::into_root_module`].
pub const unsafe fn header(entry: extern "C" fn() -> RootModuleResult) -> LibHeader {
    // SAFETY: passed on to the caller.
    unsafe { LibHeader::from_constructor::<ExportsRef>(entry, CheckTypeLayout::Yes) }
}

/// Loads a plugin, for good, and forwards its events up to `verbosity` to this process's `tracing`.
///
/// # Safety
/// This runs the file's code, and a truncated file raises SIGBUS: check the ELF's extents first.
pub unsafe fn load(path: &Path, verbosity: LevelFilter) -> Result<Component> {
    // SAFETY: the caller trusts the file. It is never unloaded, as its vtables are `'static`.
    let library =
        ManuallyDrop::new(unsafe { libloading::Library::new(path) }.map_err(Error::failed)?);
    // SAFETY: the symbol is a `LibHeader`, which starts with an `AbiHeader` that `upgrade` checks.
    let header = *unsafe { library.get::<AbiHeaderRef>(b"MICA_PLUGIN\0") }
        .map_err(|_| Error::failed("it exports no Mica component"))?;
    let header = header.upgrade().map_err(|_| incompatible())?;

    // The check admits only an implementation that has at least the methods of the interface.
    // So it passes one way for a newer plugin, and the other way for an older one.
    let (ours, theirs) = (
        ExportsRef::LAYOUT,
        header.layout().ok_or_else(incompatible)?,
    );
    check_layout_compatibility(ours, theirs)
        .or_else(|_| check_layout_compatibility(theirs, ours))
        .map_err(|_| incompatible())?;

    // SAFETY: the layouts were checked just above.
    let exports = unsafe { header.unchecked_layout::<ExportsRef>() }.map_err(Error::failed)?;
    exports.forward_events()(Forwarder::new(path, verbosity));
    Ok(Component(exports))
}

/// `abi_stable`'s own report is pages long.
fn incompatible() -> Error {
    Error::failed(concat!(
        "its interfaces do not match those of Mica ",
        env!("CARGO_PKG_VERSION"),
        ", so rebuild it against this version"
    ))
}
