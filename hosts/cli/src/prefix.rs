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

    let program = std::env::current_exe()?;
    let prefix = program.ancestors().nth(2);
    let prefix = prefix.filter(|prefix| prefix.join("lib/mica").is_dir());
    prefix.map(PathBuf::from).with_context(|| {
        format!(
            "{} embeds no libraries, and there is no ../lib/mica beside it; run it from the bin folder of its install",
            program.display()
        )
    })
}
