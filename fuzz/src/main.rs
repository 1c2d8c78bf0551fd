//! The fuzz target. An input's first byte chooses the parser.
//!
//! With `FUZZ_CORPUS` set, it first writes the parsers' samples into that folder.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use mica_fuzz::{Parser, parsers};

static PARSERS: LazyLock<Vec<Parser>> = LazyLock::new(parsers);

fn write_samples(folder: &Path) {
    for (index, parser) in (0..).zip(&*PARSERS) {
        let input = [&[index], &parser.sample[..]].concat();
        std::fs::write(folder.join(parser.name), input).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(
    init: if let Some(folder) = std::env::var_os("FUZZ_CORPUS") {
        write_samples(folder.as_ref());
    },
    |input: &[u8]| {
        if let Some((&index, bytes)) = input.split_first() {
            (PARSERS[usize::from(index) % PARSERS.len()].read)(bytes);
        }
    }
);
