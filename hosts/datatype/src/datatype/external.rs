//! `external32`, the representation that all machines share (MPI 5.0, section 14.5.2): big-endian,
//! with IEEE floats, a `long` of four bytes and a `wchar_t` of two.

use super::{Datatype, Predefined, Scalar};

/// The bytes that each scalar of a basic type takes in `external32`.
fn width(basic: Predefined) -> usize {
    match basic {
        Predefined::Long | Predefined::UnsignedLong => 4,
        Predefined::Wchar => 2,
        _ => basic.scalar().size(),
    }
}

fn is_x87(scalar: Scalar) -> bool {
    cfg!(target_arch = "x86_64") && scalar == Scalar::LongDouble
}

// Both formats have the same sign and exponent. The x87's fraction is 49 bits shorter, and has
// its leading one written out.
const X87_FRACTION: u128 = (1 << 63) - 1;

fn x87_to_binary128(bits: u128) -> u128 {
    (bits >> 64) << 112 | (bits & X87_FRACTION) << 49
}

fn binary128_to_x87(bits: u128) -> u128 {
    let normal = (bits >> 112) & 0x7fff != 0;
    (bits >> 112) << 64 | u128::from(normal) << 63 | (bits >> 49) & X87_FRACTION
}

impl Datatype {
    /// The bytes that one item takes in `external32`.
    pub fn external_size(&self) -> usize {
        let mut size = 0;
        self.for_each_scalar(1, |basic, scalars| size += scalars * width(basic));
        size
    }

    fn for_each_scalar(&self, count: usize, mut visit: impl FnMut(Predefined, usize)) {
        self.for_each_basic(count, &mut |basic, count| {
            visit(
                basic,
                count * (basic.datatype().size() / basic.scalar().size()),
            );
        });
    }

    /// Converts `count` packed items to `external32`. Both slices have exactly their size.
    #[doc(hidden)]
    pub fn externalize(&self, count: usize, mut native: &[u8], mut external: &mut [u8]) {
        self.for_each_scalar(count, |basic, scalars| {
            let (size, width) = (basic.scalar().size(), width(basic));
            let from = native.split_off(..scalars * size).unwrap_or_default();
            let to = external
                .split_off_mut(..scalars * width)
                .unwrap_or_default();
            for (from, to) in from.chunks_exact(size).zip(to.chunks_exact_mut(width)) {
                let mut bytes = [0; 16];
                bytes[..size].copy_from_slice(from);
                let bits = u128::from_le_bytes(bytes);
                let bits = if is_x87(basic.scalar()) {
                    x87_to_binary128(bits)
                } else {
                    bits
                };
                to.copy_from_slice(&bits.to_be_bytes()[16 - width..]);
            }
        });
    }

    /// The reverse of [`externalize`](Self::externalize).
    #[doc(hidden)]
    pub fn internalize(&self, count: usize, mut external: &[u8], mut native: &mut [u8]) {
        self.for_each_scalar(count, |basic, scalars| {
            let (size, width) = (basic.scalar().size(), width(basic));
            let from = external.split_off(..scalars * width).unwrap_or_default();
            let to = native.split_off_mut(..scalars * size).unwrap_or_default();
            for (from, to) in from.chunks_exact(width).zip(to.chunks_exact_mut(size)) {
                let negative = basic == Predefined::Long && from[0] >= 0x80;
                let mut bytes = [if negative { 0xff } else { 0 }; 16];
                bytes[16 - width..].copy_from_slice(from);
                let bits = u128::from_be_bytes(bytes);
                let bits = if is_x87(basic.scalar()) {
                    binary128_to_x87(bits)
                } else {
                    bits
                };
                to.copy_from_slice(&bits.to_le_bytes()[..size]);
            }
        });
    }
}
