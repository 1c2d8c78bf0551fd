//! Loads a plugin's file and checks its layout.

use std::mem::ManuallyDrop;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use tracing::level_filters::LevelFilter;

use super::component::{Component, Interface};
use super::layout::Description;
use super::log::Forwarder;
use crate::{Error, Result};

/// A framework, and the types that cross for it.
pub(super) struct Known {
    pub framework: &'static str,
    description: Description,
    #[cfg(test)]
    pub exports: &'static abi_stable::type_layout::TypeLayout,
}

/// The frameworks that a plugin may belong to.
pub(super) const INTERFACES: &[Known] = &[
    // One to a line.
    interface::<super::accelerator::Entry>(),
    interface::<super::av::Entry>(),
    interface::<super::btl::Entry>(),
    interface::<super::coll::Entry>(),
    interface::<super::fifo::Entry>(),
    interface::<super::layer::Entry>(),
    interface::<super::mtl::Entry>(),
];

const fn interface<E: Interface>() -> Known {
    Known {
        framework: E::FRAMEWORK,
        description: E::DESCRIPTION,
        #[cfg(test)]
        exports: E::EXPORTS,
    }
}

/// Loads a plugin, for good, and forwards its events up to `verbosity` to this process's `tracing`.
///
/// # Safety
/// This runs the file's code. Check first that its manifest has this [`VERSION`](super::VERSION),
/// and that it is whole, as a truncated file raises SIGBUS.
pub unsafe fn load(path: &Path, verbosity: LevelFilter) -> Result<Component> {
    // Bound now, a missing symbol is an error here. Bound lazily, it would end the job later.
    // SAFETY: the file's initialisers are trusted, as the rest of its code is.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    // Its vtables are `'static`.
    let library = ManuallyDrop::new(library.map_err(|cause| unloadable(path, &cause))?);
    // SAFETY: in a plugin of this ABI, the export macro has given the symbol this type.
    let component = unsafe { library.get::<extern "C" fn() -> Component>(b"mica_component\0") }
        .map_err(|_| Error::failed("it exports no Mica component"))?();

    let framework = component.framework.as_str();
    let ours = (INTERFACES.iter().find(|it| it.framework == framework))
        .ok_or_else(|| Error::failed(format_args!("this Mica has no framework {framework}")))?;
    if let Some(place) = ours.description.conflict_with(component.layout, framework) {
        return Err(Error::failed(format_args!(
            "its interfaces do not match those of Mica {} at {place}, so rebuild it against this \
             version",
            env!("CARGO_PKG_VERSION"),
        )));
    }
    component.forward_events(Forwarder::new(path, verbosity));
    Ok(component)
}

/// The dynamic linker's complaint, without the plugin's path, which the caller names.
fn unloadable(path: &Path, cause: &libloading::Error) -> Error {
    let (cause, own) = (cause.to_string(), format!("{}: ", path.display()));
    let cause = cause.strip_prefix(&own).unwrap_or(&cause);
    Error::failed(format_args!("it cannot be loaded: {cause}"))
}
