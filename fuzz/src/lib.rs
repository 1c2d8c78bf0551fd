//! One entry to each parser that Mica has of its own.
//!
//! The seeded test in `tests/` and the fuzz target in `main.rs` both go through [`parsers`].
//! `.ci/full.d/61-fuzz` builds and runs the target.

mod files;
mod launch;
mod wire;

/// A parser, and input that it accepts.
pub struct Parser {
    /// What it reads.
    pub name: &'static str,
    /// Says whether the bytes were accepted. Panics if what was read breaks a promise.
    pub read: fn(&[u8]) -> bool,
    /// Where the search for worse input starts.
    pub sample: Vec<u8>,
}

impl Parser {
    fn new(name: &'static str, read: fn(&[u8]) -> bool, sample: impl Into<Vec<u8>>) -> Self {
        let sample = sample.into();
        Self { name, read, sample }
    }
}

/// All of them.
pub fn parsers() -> Vec<Parser> {
    let groups = [wire::parsers(), launch::parsers(), files::parsers()];
    groups.into_iter().flatten().collect()
}
