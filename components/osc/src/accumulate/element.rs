//! Updates of one aligned element by the processor's atomic instructions.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use mica_datatype::datatype::Category;
use mica_datatype::op::{Builtin, Kernel};
use mica_datatype::{Datatype, Predefined};

/// What happens to an element.
#[derive(Clone, Copy)]
pub enum Update {
    Keep,
    Replace,
    /// The sum of integers, for which there is an instruction.
    Add,
    /// Any other operation, which takes a compare-and-swap loop.
    Combine(Kernel),
    /// With the place of the expected value.
    CompareAndSwap(*const u8),
}

/// Whether an element of `size` bytes at `address` can be updated by an atomic instruction.
#[inline(always)]
pub fn is_word(address: usize, size: usize) -> bool {
    matches!(size, 1 | 2 | 4 | 8) && address & (size - 1) == 0
}

/// Whether the sum of two elements is that of two unsigned integers.
#[inline(always)]
pub fn is_integer(element: Predefined) -> bool {
    matches!(
        element.category(),
        Category::CInteger | Category::FortranInteger | Category::MultiLanguage
    )
}

impl Update {
    /// The update for the elements of `datatype`, if MPI defines `op` on them.
    #[inline(always)]
    pub fn find(op: Builtin, datatype: &Datatype) -> Option<Self> {
        match op {
            Builtin::Sum if datatype.element().is_some_and(is_integer) => Some(Self::Add),
            Builtin::Keep => Some(Self::Keep),
            Builtin::Replace => Some(Self::Replace),
            _ => Kernel::new(op, datatype).ok().map(Self::Combine),
        }
    }

    /// Updates the element of `size` bytes at `target`, and stores its old value unless `result` is null.
    ///
    /// # Safety
    /// The element [is a word](is_word). All pointers that the update uses are valid for one element.
    #[inline(always)]
    pub unsafe fn apply(self, size: usize, target: *mut u8, operand: *const u8, result: *mut u8) {
        macro_rules! apply {
            ($atomic:ty, $word:ty) => {{
                let word = <$atomic>::from_ptr(target.cast());
                let read = |from: *const u8| from.cast::<$word>().read_unaligned();
                let old = match self {
                    Self::Keep => word.load(SeqCst),
                    Self::Replace => word.swap(read(operand), SeqCst),
                    Self::Add => word.fetch_add(read(operand), SeqCst),
                    Self::Combine(kernel) => word.update(SeqCst, SeqCst, |mut value| {
                        let out = (&raw mut value).cast::<u8>();
                        kernel.run(out, operand, out, size);
                        value
                    }),
                    Self::CompareAndSwap(expected) => word
                        .compare_exchange(read(expected), read(operand), SeqCst, SeqCst)
                        .unwrap_or_else(|old| old),
                };
                if !result.is_null() {
                    result.cast::<$word>().write_unaligned(old);
                }
            }};
        }
        // SAFETY: the arm is that of the element's size, so the word is aligned and the reads are in bounds.
        unsafe {
            if size == 8 {
                apply!(AtomicU64, u64)
            } else if size == 4 {
                apply!(AtomicU32, u32)
            } else if size == 2 {
                apply!(AtomicU16, u16)
            } else {
                apply!(AtomicU8, u8)
            }
        }
    }
}
