//! Every parser, on the same damaged inputs in every run.

use std::panic::catch_unwind;

const ROUNDS: u64 = 2000;

/// The largest numbers of the formats, and the characters that mean something in them.
const AWKWARD: &[&[u8]] = &[
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xff\xff\xff\x7f",
    b"\0",
    b"9223372036854775807",
    b"4294967295",
    b"0",
    b"-",
    b"\n",
    b"\r",
    b"\"",
    b"=",
    b",",
    b"[",
    b"(",
    "\u{feff}".as_bytes(),
];

fn damaged(sample: &[u8], seed: u64) -> Vec<u8> {
    let (mut bytes, mut random) = (sample.to_vec(), fastrand::Rng::with_seed(seed));
    for _ in 0..random.u32(1..4) {
        let start = random.usize(..=bytes.len());
        let piece = match random.u32(..4) {
            0 => vec![random.u8(..)],
            1 => vec![random.u8(..8)],
            2 => bytes[random.usize(..=start)..start].to_vec(),
            _ => random.choice(AWKWARD).unwrap().to_vec(),
        };
        // Put over the old bytes, before them, or in place of the rest.
        let replaced = [piece.len(), piece.len(), 0, bytes.len()][random.usize(..4)];
        bytes.splice(start..bytes.len().min(start + replaced), piece);
    }
    bytes
}

#[test]
fn damaged_input_is_refused_or_keeps_the_parsers_promises() {
    for parser in mica_fuzz::parsers() {
        let (name, read) = (parser.name, parser.read);
        assert!(read(&parser.sample), "{name}: the sample is refused");
        let refused = (0..ROUNDS).filter(|&seed| {
            let bytes = damaged(&parser.sample, seed);
            !catch_unwind(|| read(&bytes))
                .unwrap_or_else(|_| panic!("{name}: seed {seed}: {}", bytes.escape_ascii()))
        });
        assert!(refused.count() > 0, "{name}: nothing is refused");
    }
}
