//! The loops for any CPU.

use std::ptr::copy_nonoverlapping;

use crate::datatype::layout::{Edge, Runs, runs_of};

/// The source and the destination of a copy.
#[inline(always)]
pub(super) fn direction<const UNPACK: bool>(
    spread: *mut u8,
    packed: *mut u8,
) -> (*const u8, *mut u8) {
    if UNPACK {
        (packed, spread)
    } else {
        (spread, packed)
    }
}

/// Copies `N` to `2 * N` bytes as two pieces of `N`, which may overlap.
///
/// # Safety
/// As for [`copy_nonoverlapping`], and the length is in that range.
#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: both pieces lie within `length` bytes.
    unsafe {
        copy_nonoverlapping(from, to, N);
        copy_nonoverlapping(from.add(length - N), to.add(length - N), N);
    }
}

/// Copies one run, with no call of `memcpy` for the lengths of a few numbers.
///
/// # Safety
/// As for [`copy_nonoverlapping`].
#[inline(always)]
pub(super) unsafe fn run(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: each arm's range is one that `both_ends` takes.
    unsafe {
        match length {
            4..8 => both_ends::<4>(from, to, length),
            8..16 => both_ends::<8>(from, to, length),
            16..32 => both_ends::<16>(from, to, length),
            32..=64 => both_ends::<32>(from, to, length),
            _ => copy_nonoverlapping(from, to, length),
        }
    }
}

/// Copies evenly spaced runs, of which the first is at `first`.
///
/// # Safety
/// The runs, and as many bytes at `packed`, are valid for the direction and do not overlap.
#[inline]
pub(super) unsafe fn strided<const UNPACK: bool>(first: *mut u8, runs: Runs, packed: *mut u8) {
    let each = |length: usize| {
        (0..runs.count).map(move |index| {
            let spread = first.wrapping_offset(runs.stride.wrapping_mul(index as isize));
            direction::<UNPACK>(spread, packed.wrapping_add(index * length))
        })
    };
    // A constant length makes each copy one load and one store.
    // SAFETY: every arm copies the runs' own length.
    unsafe {
        match runs.length {
            1 => each(1).for_each(|(from, to)| copy_nonoverlapping(from, to, 1)),
            2 => each(2).for_each(|(from, to)| copy_nonoverlapping(from, to, 2)),
            4 => each(4).for_each(|(from, to)| copy_nonoverlapping(from, to, 4)),
            8 => each(8).for_each(|(from, to)| copy_nonoverlapping(from, to, 8)),
            16 => each(16).for_each(|(from, to)| copy_nonoverlapping(from, to, 16)),
            length => each(length).for_each(|(from, to)| run(from, to, length)),
        }
    }
}

/// Copies `count` lists of runs that lie `stride` bytes apart, each run with `copy`.
///
/// # Safety
/// As for [`strided`]. `copy` asks no more than [`copy_nonoverlapping`] does.
#[inline(always)]
pub(super) unsafe fn lists<const UNPACK: bool>(
    edges: &[Edge],
    mut base: *mut u8,
    stride: isize,
    count: usize,
    mut packed: *mut u8,
    copy: unsafe fn(*const u8, *mut u8, usize),
) {
    for _ in 0..count {
        for (at, length) in runs_of(edges) {
            let (from, to) = direction::<UNPACK>(base.wrapping_offset(at), packed);
            // SAFETY: this is one of the runs, and the next `length` packed bytes.
            unsafe { copy(from, to, length) };
            packed = packed.wrapping_add(length);
        }
        base = base.wrapping_offset(stride);
    }
}
