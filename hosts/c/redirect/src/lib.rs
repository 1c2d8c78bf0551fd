//! A module for the dynamic loader's audit interface that puts prebuilt programs on Mica.
//!
//! A program's RPATH beats `LD_LIBRARY_PATH`, and preloading one of Mica's libraries would capture
//! calls meant for another ABI. With this module in `LD_AUDIT`, the loader asks it about every
//! library by name, whoever wants it and however it would have been found.

// The build script compiles this file alone. Here it is seen by the formatter and the linter.
#[cfg(test)]
#[allow(unused_attributes)]
mod audit;

/// The name and contents of the module. It lies beside Mica's libraries, which it finds from its own
/// path.
pub const FILES: [(&str, &[u8]); 1] = [(
    "libmica_redirect.so",
    include_bytes!(concat!(env!("OUT_DIR"), "/audit.so")),
)];

/// What Valgrind is not to report.
pub const SUPPRESSIONS: &str = include_str!("../valgrind.supp");
