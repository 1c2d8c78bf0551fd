//! A module for the dynamic loader's audit interface that puts prebuilt programs on Mica.
//!
//! A program's RPATH beats `LD_LIBRARY_PATH`, and preloading one of Mica's libraries would capture
//! calls meant for another ABI. With this module in `LD_AUDIT`, the loader asks it about every
//! library by name, whoever wants it and however it would have been found.

// The build script compiles this file alone. Here it is seen by the formatter and the linter.
#[cfg(test)]
#[allow(unused_attributes)]
mod audit;

/// The names and contents of the module, and of what it loads for Fortran. They lie beside Mica's
/// C libraries, which the module finds from its own path.
pub const FILES: [(&str, &[u8]); 2] = [
    (
        "libmica_redirect.so",
        include_bytes!(concat!(env!("OUT_DIR"), "/audit.so")),
    ),
    (
        "libmica_no_fortran.so",
        include_bytes!(concat!(env!("OUT_DIR"), "/no_fortran.so")),
    ),
];
