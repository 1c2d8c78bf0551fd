//! The loops for CPUs with AVX-512's byte masks. A masked load or store touches only the bytes that
//! its mask selects, so a short run takes no branch on its length, and several take one instruction.

use std::arch::x86_64::{
    _MM_HINT_T0, _mm_prefetch, _mm512_mask_storeu_epi8, _mm512_maskz_compress_epi8,
    _mm512_maskz_expand_epi8, _mm512_maskz_loadu_epi8,
};

use super::portable::{self, direction};
use crate::datatype::layout::{Edge, Runs, runs_of};

/// The bytes in a vector.
const VECTOR: usize = 64;
/// The fewest items that repay working out a [`Pattern`].
const FEWEST_ITEMS: usize = 8;

/// How far ahead the lines of the program's memory and of the packed bytes are fetched.
const SPREAD_AHEAD: usize = 2 << 10;
const PACKED_AHEAD: usize = 1 << 10;

/// Fetches the lines that a loop will come to. With masked accesses the CPU does not do so by
/// itself, and data from memory or from another core takes up to three times as long.
#[inline]
#[target_feature(enable = "sse")]
fn prefetch<const UNPACK: bool>(from: *const u8, to: *mut u8) {
    let fetch = |at: *const u8, ahead| _mm_prefetch::<_MM_HINT_T0>(at.wrapping_add(ahead).cast());
    if UNPACK {
        fetch(from, PACKED_AHEAD);
        fetch(to, SPREAD_AHEAD);
    } else {
        fetch(from, SPREAD_AHEAD);
    }
}

/// The mask of the first `bytes`, of which there are 1 to 64.
#[inline(always)]
fn first_bytes(bytes: usize) -> u64 {
    u64::MAX >> (VECTOR - bytes)
}

/// Items in ascending order that do not overlap, and each of which fits in a vector.
#[derive(Clone, Copy)]
pub(super) struct Pattern {
    /// The bytes of one item. Bit 0 is set.
    mask: u64,
    stride: usize,
}

impl Pattern {
    /// The pattern of evenly spaced runs, if a vector holds at least three. Two gain nothing.
    #[inline]
    pub fn of_runs(runs: Runs) -> Option<Self> {
        let stride = usize::try_from(runs.stride).ok()?;
        let fits = (1..=stride).contains(&runs.length)
            && stride < VECTOR
            && 2 * stride + runs.length <= VECTOR;
        (fits && runs.count >= FEWEST_ITEMS).then(|| Self {
            mask: first_bytes(runs.length),
            stride,
        })
    }

    /// The pattern of `count` lists, counted from the first run.
    #[inline]
    pub fn of_list(edges: &[Edge], stride: isize, count: usize) -> Option<Self> {
        let stride = usize::try_from(stride)
            .ok()
            .filter(|_| count >= FEWEST_ITEMS)?;
        let (mut mask, mut end) = (0, 0);
        for (at, length) in runs_of(edges) {
            let start = usize::try_from(at.wrapping_sub(edges[0].1))
                .ok()
                .filter(|&it| it >= end)?;
            end = Some(start + length).filter(|&it| it <= stride.min(VECTOR))?;
            mask |= first_bytes(length) << start;
        }
        (mask != 0).then_some(Self { mask, stride })
    }

    /// The mask of as many whole items as a vector holds, but at most `most`, and their number.
    #[inline(always)]
    fn fill(self, most: usize) -> (u64, usize) {
        let (mut all, mut items) = (self.mask, 1);
        let room = self.mask.leading_zeros() as usize;
        while items < most && items * self.stride <= room {
            all |= self.mask << (items * self.stride);
            items += 1;
        }
        (all, items)
    }
}

/// Proof that the CPU has the instructions.
#[derive(Clone, Copy)]
pub(super) struct Avx512(());

impl Avx512 {
    #[inline]
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("bmi2"))
            .then_some(Self(()))
    }

    /// Copies `count` items of a pattern, as many at a time as a vector holds.
    ///
    /// # Safety
    /// The items' bytes from `first` on, and as many at `packed`, are valid for the direction and
    /// do not overlap.
    #[target_feature(enable = "avx512vbmi2,popcnt")]
    pub unsafe fn repeat<const UNPACK: bool>(
        self,
        pattern: Pattern,
        mut first: *mut u8,
        mut count: usize,
        mut packed: *mut u8,
    ) {
        // The second turn is for the items that do not fill a vector.
        while count > 0 {
            let (spread, items) = pattern.fill(count);
            let bytes = spread.count_ones() as usize;
            let dense = first_bytes(bytes);
            while count >= items {
                let (from, to) = direction::<UNPACK>(first, packed);
                prefetch::<UNPACK>(from, to);
                // SAFETY: `spread` selects the bytes of the next items, and `dense` their packed bytes.
                unsafe {
                    if UNPACK {
                        let vector = _mm512_maskz_loadu_epi8(dense, from.cast());
                        _mm512_mask_storeu_epi8(
                            to.cast(),
                            spread,
                            _mm512_maskz_expand_epi8(spread, vector),
                        );
                    } else {
                        let vector = _mm512_maskz_loadu_epi8(spread, from.cast());
                        _mm512_mask_storeu_epi8(
                            to.cast(),
                            dense,
                            _mm512_maskz_compress_epi8(spread, vector),
                        );
                    }
                }
                (first, packed) = (
                    first.wrapping_add(items * pattern.stride),
                    packed.wrapping_add(bytes),
                );
                count -= items;
            }
        }
    }

    /// Does what [`portable::lists`] does.
    ///
    /// # Safety
    /// As for that.
    #[target_feature(enable = "avx512vbmi2,bmi2")]
    pub unsafe fn lists<const UNPACK: bool>(
        self,
        edges: &[Edge],
        base: *mut u8,
        stride: isize,
        count: usize,
        packed: *mut u8,
    ) {
        // SAFETY: `run` gets runs, which are not empty, and `self` shows that the CPU can execute it.
        unsafe { portable::lists::<UNPACK>(edges, base, stride, count, packed, run::<UNPACK>) }
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and `length` is not 0.
#[inline]
#[target_feature(enable = "avx512vbmi2,bmi2")]
unsafe fn run<const UNPACK: bool>(from: *const u8, to: *mut u8, length: usize) {
    prefetch::<UNPACK>(from, to);
    // SAFETY: the mask selects the first `length` bytes.
    unsafe {
        if length > VECTOR {
            return std::ptr::copy_nonoverlapping(from, to, length);
        }
        let mask = first_bytes(length);
        _mm512_mask_storeu_epi8(to.cast(), mask, _mm512_maskz_loadu_epi8(mask, from.cast()));
    }
}
