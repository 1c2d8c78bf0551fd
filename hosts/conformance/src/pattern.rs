//! Bytes that tell which message they belong to, and the verdict on a stream of them.

use std::sync::LazyLock;

use mica_framework::btl::{Atomic, Header};

use crate::outcome::{Checked, Rule};

/// A prime, so that a piece in the wrong place does not pass for the right one.
const PERIOD: usize = 65_521;

/// The content of message number `index`.
pub(crate) fn bytes(index: usize, len: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    let mut bytes = Vec::with_capacity(len);
    let mut start = index * 61 % PERIOD;
    while bytes.len() < len {
        let rest = &NOISE[start..];
        bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
        start = 0;
    }
    bytes
}

/// The header of fragment number `index`. It uses every bit, as an mtl may.
pub(crate) fn header(index: usize) -> Header {
    let index = index as u64;
    Header(index, !index.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Lengths from 0 to `most`: all the short ones, and those around each power of two and `most`.
pub(crate) fn lengths(most: usize) -> Vec<usize> {
    let edges = (6..usize::BITS - 1).map(|shift| 1 << shift).chain([most]);
    let around = edges.flat_map(|edge: usize| [edge.saturating_sub(1), edge, edge + 1]);
    (0..63).chain(around).filter(|&len| len <= most).collect()
}

/// `count` lengths up to `most`, the same in every process. Most of them are short.
pub(crate) fn mixed_lengths(count: usize, most: usize) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(2);
    let mut length = || {
        let limit = if random.u8(..8) == 0 {
            most
        } else {
            most.min(64)
        };
        random.usize(..=limit)
    };
    (0..count).map(|_| length()).collect()
}

/// Atomics on a word that starts at 0, each with the value that it must fetch.
pub(crate) fn atomics() -> [(Atomic, u64); 5] {
    const WIDE: u64 = 0x0102_0304_0506_0708;
    [
        (Atomic::add(WIDE), 0),
        (Atomic::compare_swap(1, 2), WIDE),
        (Atomic::compare_swap(WIDE, u64::MAX), WIDE),
        (Atomic::add(3), u64::MAX),
        (Atomic::add(0), 2),
    ]
}

pub(crate) fn verify_atomic(atomic: Atomic, old: u64, got: u64) -> Checked {
    Rule::Claims.demand(
        got == old,
        format_args!("{atomic:x?} fetched {got:#x}, not {old:#x}"),
    )
}

/// Demands that `got` is message number `index`, of `len` bytes.
pub(crate) fn verify(index: usize, len: usize, got: &[u8]) -> Checked {
    let sent = bytes(index, len);
    if got == sent {
        return Ok(());
    }
    let evidence = match sent.iter().zip(got).position(|(a, b)| a != b) {
        Some(offset) if got.len() == len => format!("differs at byte {offset}"),
        _ => format!("arrived with {}", got.len()),
    };
    Err(Rule::Integrity.broken(format_args!("number {index}, of {len} bytes, {evidence}")))
}

/// Demands that `arrived` is the fragments from number 0, of the given lengths.
pub(crate) fn verify_stream(lengths: &[usize], arrived: &[(Header, Vec<u8>)]) -> Checked {
    let mut has_arrived = vec![false; lengths.len()];
    let mut latest = 0;
    for (got, payload) in arrived {
        let index = got.0 as usize;
        let is_known = index < lengths.len() && *got == header(index);
        Rule::Integrity.demand(is_known, format_args!("nobody sent {got:x?}"))?;
        verify(index, lengths[index], payload)?;
        let is_repeat = std::mem::replace(&mut has_arrived[index], true);
        Rule::Delivery.demand(!is_repeat, format_args!("number {index} arrived twice"))?;
        Rule::Order.demand(
            index >= latest,
            format_args!("number {latest} overtook number {index}"),
        )?;
        latest = index;
    }
    match has_arrived.iter().position(|&arrived| !arrived) {
        None => Ok(()),
        Some(index) => Err(Rule::Delivery.broken(format_args!(
            "number {index} of {}, with {} bytes, never arrived",
            lengths.len(),
            lengths[index]
        ))),
    }
}
