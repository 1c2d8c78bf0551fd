//! Where this program's libraries, plugins, header and `etc` are.

use std::path::PathBuf;

use anyhow::Result;

/// The C libraries and their header, on top of the standard plugins.
#[cfg(feature = "bundled")]
pub static BUNDLE: mica_bundle::Bundle = {
    #[allow(unused_imports, reason = "under clippy the bundle has no entries")]
    use mica_bundle::{Bundle, Entry};
    include!(concat!(env!("OUT_DIR"), "/bundle.rs"))
};

/// The install's prefix, which is laid out now if this program came alone.
#[cfg(feature = "bundled")]
pub fn locate() -> Result<PathBuf> {
    Ok(BUNDLE.prefix()?)
}

/// The install's prefix: this program is its `bin/mica`.
#[cfg(not(feature = "bundled"))]
pub fn locate() -> Result<PathBuf> {
    use anyhow::Context;

    mica_registry::enclosing_prefix().context(
        "this mica embeds no libraries, and there is no ../lib/mica beside it; run it from the bin folder of its install",
    )
}
