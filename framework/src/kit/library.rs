//! Loads a vendor's library at run time.

use std::mem::ManuallyDrop;
use std::path::Path;

use crate::{Error, Result};

/// A loaded library. It is never unloaded, as vendors' libraries leave threads and exit handlers.
pub struct Library(ManuallyDrop<libloading::Library>);

impl Library {
    /// Loads `file`, which the parameter `parameter` has named.
    pub fn open(file: &str, parameter: &str) -> Result<Self> {
        // SAFETY: loading runs the library's initialisers, which is what selecting it asks for.
        match unsafe { libloading::Library::new(file) } {
            Ok(library) => Ok(Self(ManuallyDrop::new(library))),
            Err(cause) => Err(Error::unavailable(format_args!(
                "the library is missing ({cause}); install it, or set {parameter} to its path"
            ))),
        }
    }

    /// Finds a function.
    ///
    /// # Safety
    /// `F` must be the function's type, as a pointer.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: `F` is the symbol's type, and the pointer cannot dangle, as nothing unloads it.
        match unsafe { self.0.get::<F>(name.as_bytes()) } {
            Ok(function) => Ok(*function),
            Err(cause) => Err(Error::unavailable(format_args!(
                "the library is too old, or is another one ({cause})"
            ))),
        }
    }
}

/// Declares a table of a library's functions, with `find(&Library)` to fill it.
#[macro_export]
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            pub fn find(library: &$crate::kit::Library) -> $crate::Result<Self> {
                // SAFETY: each field has the type that the vendor's header declares.
                unsafe { Ok(Self { $($name: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}

/// Whether the kernel has a device of this class. A job that has not asked for a component looks
/// here first, as loading a vendor's library can take longer than all the rest of starting.
pub fn has_device(class: &str) -> bool {
    let devices = Path::new("/sys/class").join(class).read_dir();
    devices.is_ok_and(|mut devices| devices.next().is_some())
}
