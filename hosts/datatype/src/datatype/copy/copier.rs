//! Chooses a loop for each part of a layout, by its shape and by the CPU.

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
use super::avx512::{Avx512, Pattern};
use super::portable;
use crate::Datatype;
use crate::datatype::layout::{Edge, Runs, Visit};

/// Copies `runs` of the memory at `address` to `packed`, or back if `UNPACK`.
///
/// # Safety
/// The runs, and as many bytes at `packed`, are valid for that and do not overlap.
#[doc(hidden)]
#[inline]
pub unsafe fn copy_runs<const UNPACK: bool>(address: *mut u8, runs: Runs, packed: *mut u8) {
    Copier::<UNPACK> { address, packed }.runs(runs);
}

impl Datatype {
    /// Copies a `range` of the packed bytes of the items at `address` to `packed`, or back if `UNPACK`.
    ///
    /// # Safety
    /// The memory of that range, and as many bytes at `packed`, are valid for that and do not overlap.
    pub(crate) unsafe fn copy<const UNPACK: bool>(
        &self,
        address: *mut u8,
        range: Range<usize>,
        packed: *mut u8,
    ) {
        let mut copier = Copier::<UNPACK> { address, packed };
        (self.typemap().layout).walk_array(0, self.extent, range, &mut copier);
    }
}

/// A copy under way. Whoever makes one vouches for all the runs that it is given, and for their
/// packed bytes.
struct Copier<const UNPACK: bool> {
    address: *mut u8,
    /// Where the next packed byte is.
    packed: *mut u8,
}

impl<const UNPACK: bool> Copier<UNPACK> {
    /// The place of the next `bytes` packed bytes.
    #[inline]
    fn advance(&mut self, bytes: usize) -> *mut u8 {
        let next = self.packed.wrapping_add(bytes);
        std::mem::replace(&mut self.packed, next)
    }
}

impl<const UNPACK: bool> Visit for Copier<UNPACK> {
    #[inline]
    fn runs(&mut self, runs: Runs) {
        let first = self.address.wrapping_offset(runs.offset);
        let packed = self.advance(runs.count * runs.length);
        #[cfg(target_arch = "x86_64")]
        if let Some(pattern) = Pattern::of_runs(runs)
            && let Some(cpu) = Avx512::detect()
        {
            // SAFETY: the pattern selects exactly these runs, which the copier's maker vouches for.
            return unsafe { cpu.repeat::<UNPACK>(pattern, first, runs.count, packed) };
        }
        // SAFETY: the copier's maker vouches for the runs.
        unsafe { portable::strided::<UNPACK>(first, runs, packed) }
    }

    fn lists(&mut self, edges: &[Edge], base: isize, stride: isize, count: usize) {
        let first = self.address.wrapping_offset(base);
        let packed = self.advance(count * (edges[edges.len() - 1].0 - edges[0].0));
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = Avx512::detect() {
            // SAFETY: both loops touch exactly the lists' runs, which the copier's maker vouches for.
            return unsafe {
                match Pattern::of_list(edges, stride, count) {
                    Some(pattern) => cpu.repeat::<UNPACK>(
                        pattern,
                        first.wrapping_offset(edges[0].1),
                        count,
                        packed,
                    ),
                    None => cpu.lists::<UNPACK>(edges, first, stride, count, packed),
                }
            };
        }
        // SAFETY: the copier's maker vouches for the lists' runs.
        unsafe { portable::lists::<UNPACK>(edges, first, stride, count, packed, portable::run) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Copies with the chosen loops and with the portable ones, which must agree in every byte.
    fn compare<const UNPACK: bool>(edges: &[Edge], stride: isize, count: usize) {
        let length = edges[edges.len() - 1].0;
        let outcome = |is_portable| {
            let mut memory = Vec::from_iter((0..16_384u32).map(|it| (it % 251) as u8));
            let mut packed = Vec::from_iter((0..count * length + 64).map(|it| !(it % 241) as u8));
            let (address, to) = (memory.as_mut_ptr().wrapping_add(8192), packed.as_mut_ptr());
            let runs = Runs {
                offset: 0,
                length,
                stride,
                count,
            };
            // SAFETY: the runs lie within 8 KiB of `address`, and `packed` has room for them.
            unsafe {
                match (is_portable, edges.len()) {
                    (true, _) => {
                        portable::lists::<UNPACK>(edges, address, stride, count, to, std::ptr::copy)
                    }
                    (false, 2) => copy_runs::<UNPACK>(address, runs, to),
                    (false, _) => Copier::<UNPACK> {
                        address,
                        packed: to,
                    }
                    .lists(edges, 0, stride, count),
                }
            }
            (memory, packed)
        };
        assert!(
            outcome(true) == outcome(false),
            "{edges:?}, {count} of them {stride} apart"
        );
    }

    #[test]
    fn every_loop_moves_the_runs_and_no_other_byte() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let longest = [4, 20, 140][random.usize(..3)];
            let (mut edges, mut size, mut at) = (Vec::new(), 0, 0);
            for _ in 0..random.usize(1..4) {
                edges.push((size, at));
                let length = random.usize(1..=longest);
                size += length;
                at += length as isize + random.isize(-2..12);
            }
            edges.push((size, 0));
            let (stride, count) = (
                random.isize(-70..=at.clamp(1, 130) + 30),
                random.usize(..40),
            );
            compare::<false>(&edges, stride, count);
            compare::<true>(&edges, stride, count);
        }
    }
}
