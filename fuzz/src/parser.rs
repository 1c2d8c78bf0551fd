//! An entry in the list of parsers.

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
    pub(crate) fn new(
        name: &'static str,
        read: fn(&[u8]) -> bool,
        sample: impl Into<Vec<u8>>,
    ) -> Self {
        let sample = sample.into();
        Self { name, read, sample }
    }
}
