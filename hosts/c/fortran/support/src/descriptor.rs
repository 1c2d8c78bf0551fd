//! Array descriptors, in which `mpi_f08` passes buffers.
//!
//! MPICH's `_f08ts` procedures are not `BIND(C)`, so under one name they get whichever descriptor
//! the program's compiler uses among its own procedures. All start with the address, and go on in
//! 64-bit words:
//!
//! | Word | gfortran 8 and later | flang, and gfortran for `BIND(C)` | Intel |
//! | --- | --- | --- | --- |
//! | 1 | offset | element size | element size |
//! | 2 | element size | version (32 bits), rank, type | offset |
//! | 3 | 0 (32 bits), rank, type | dimensions | flags, of which the lowest is set |
//! | 4 | the unit of strides | | rank |
//! | 5 | dimensions | | reserved; dimensions follow |
//! | A dimension | stride, lower bound, upper bound | lower bound, extent, stride | extent, stride, lower bound |

use crate::Argument;

/// One dimension of an array; the first varies fastest.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Dimension {
    /// The number of elements. It is negative in the last dimension of an assumed-size array.
    pub extent: isize,
    /// In bytes.
    pub stride: isize,
}

#[derive(Clone, Copy)]
enum Compiler {
    Gnu,
    /// `CFI_cdesc_t`, as flang and gfortran lay it out.
    Cfi,
    Intel,
}

/// A scalar, an array or a section of one.
#[derive(Clone, Copy)]
pub struct Array {
    descriptor: Argument,
    compiler: Compiler,
}

impl Array {
    /// Reads `descriptor`, which must outlive the result.
    #[inline]
    pub fn new(descriptor: Argument) -> Self {
        let [version, rank_and_type] = descriptor.at::<[u32; 2]>(2);
        // flang's version is a date. As gfortran's element size, this word would be a tebibyte or more.
        let compiler = if matches!(version, 1 | 2018_0000..2100_0000)
            && rank_and_type & 0xff <= 15
            && rank_and_type >> 8 != 0
        {
            Compiler::Cfi
        } else if descriptor.at::<[u32; 2]>(3)[0] == 0 {
            Compiler::Gnu
        } else {
            Compiler::Intel
        };
        Self {
            descriptor,
            compiler,
        }
    }

    /// Whether `descriptor` is of a scalar, or of one dimension with no gaps. Most are, and this
    /// takes few steps to tell.
    #[inline(always)]
    pub fn is_plain(descriptor: Argument) -> bool {
        // With a constant for the compiler, each field is at a fixed place.
        let is_plain = |compiler| {
            let array = Self {
                descriptor,
                compiler,
            };
            let mut dimensions = array.dimensions();
            dimensions.len() <= 1 && dimensions.all(|it| it.stride == array.element_size())
        };
        match Self::new(descriptor).compiler {
            Compiler::Gnu => is_plain(Compiler::Gnu),
            Compiler::Cfi => is_plain(Compiler::Cfi),
            Compiler::Intel => is_plain(Compiler::Intel),
        }
    }

    /// The address of the first element.
    #[inline]
    pub fn address(self) -> Argument {
        self.descriptor.get()
    }

    #[inline]
    fn word(self, index: usize) -> isize {
        self.descriptor.at(index)
    }

    #[inline]
    pub(crate) fn element_size(self) -> isize {
        match self.compiler {
            Compiler::Gnu => self.word(2),
            Compiler::Cfi | Compiler::Intel => self.word(1),
        }
    }

    #[inline]
    pub(crate) fn dimensions(self) -> impl ExactSizeIterator<Item = Dimension> {
        let (rank_at, first) = match self.compiler {
            Compiler::Gnu => (28, 5),
            Compiler::Cfi => (20, 3),
            Compiler::Intel => (32, 6),
        };
        (0..self.descriptor.at::<u8>(rank_at).into()).map(move |index: usize| {
            let [a, b, c] = [0, 1, 2].map(|word| self.word(first + 3 * index + word));
            let (extent, stride) = match self.compiler {
                Compiler::Gnu => (
                    c.wrapping_sub(b).wrapping_add(1),
                    a.wrapping_mul(self.word(4)),
                ),
                Compiler::Cfi => (b, c),
                Compiler::Intel => (a, b),
            };
            Dimension { extent, stride }
        })
    }

    /// Whether the elements lie side by side. Those of an empty or unallocated array do.
    #[inline]
    pub(crate) fn is_contiguous(self) -> bool {
        let mut expected = self.element_size();
        if self.address() == Argument::NULL || expected == 0 {
            return true;
        }
        let mut has_gaps = false;
        for Dimension { extent, stride } in self.dimensions() {
            if extent <= 0 {
                return true;
            }
            has_gaps |= extent > 1 && stride != expected;
            expected = expected.wrapping_mul(extent);
        }
        !has_gaps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a(1:5:2, 4:3:-1)` of `real(8) :: a(5, 4)`, as each compiler describes it.
    #[test]
    fn all_layouts_give_one_section() {
        let gnu = [64, 3, 8, 0x0302 << 32, 8, 2, 1, 3, -5, 1, 2];
        let flang = [64, 8, 0x1c02 << 32 | 20240719, 1, 3, 16, 1, 2, -40, 0, 0];
        let intel = [64, 8, 24, 3, 2, 0, 3, 16, 1, 2, -40];
        let gnu_bind_c = [64, 8, 0x0803_0202 << 32 | 1, 0, 3, 16, 0, 2, -40, 0, 0];
        for layout in [gnu, gnu_bind_c, flang, intel] {
            let mut words = [1_i64; 12];
            words[..11].copy_from_slice(&layout);
            let array = Array::new(Argument::of(&mut words));
            let found: Vec<_> = array.dimensions().map(|d| (d.extent, d.stride)).collect();
            assert_eq!(found, [(3, 16), (2, -40)], "{layout:?}");
            assert_eq!(array.element_size(), 8);
            assert!(!array.is_contiguous() && !Array::is_plain(array.descriptor));
        }
    }

    /// `a(1:3)` and `a(1:5:2)` of `real(8) :: a(5)`.
    #[test]
    fn one_dimension_is_plain_unless_it_has_gaps() {
        for step in [1, 2] {
            let gnu = [64, -1, 8, 0x0301 << 32, 8, step, 1, 3, 0];
            let flang = [64, 8, 0x1c01 << 32 | 20240719, 1, 3, 8 * step, 0, 0, 0];
            let intel = [64, 8, 0, 3, 1, 0, 3, 8 * step, 1_i64];
            for mut words in [gnu, flang, intel] {
                assert_eq!(Array::is_plain(Argument::of(&mut words)), step == 1);
            }
        }
    }
}
