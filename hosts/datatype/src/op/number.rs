//! Arithmetic on each way of storing a number.

use std::marker::PhantomData;

use rustc_apfloat::{Float, ieee};

/// What has a sum and a product.
pub trait Number: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

/// A number that is not complex.
pub trait Real: Number + PartialOrd {
    fn minus(self, other: Self) -> Self;
}

macro_rules! real {
    ($($type:ty),* => $plus:path, $minus:path, $times:path) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
        impl Real for $type {
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }
        }
    )*};
}

real!(u8, u16, u32, u64, u128 => Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul);
real!(f32, f64 => std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul);

/// A float in a format `F` that Rust has no type for, stored in `BYTES` and computed in software.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Soft<F, const BYTES: usize>([u8; BYTES], PhantomData<F>);

pub type F16 = Soft<ieee::Half, 2>;
pub type F128 = Soft<ieee::Quad, 16>;
#[cfg(target_arch = "x86_64")]
pub type LongDouble = Soft<ieee::X87DoubleExtended, 16>;
#[cfg(target_arch = "aarch64")]
pub type LongDouble = F128;

impl<F: Float, const BYTES: usize> Soft<F, BYTES> {
    fn load(self) -> F {
        // The six bytes that pad an x87 number hold anything.
        let mut bytes = [0; 16];
        bytes[..F::BITS / 8].copy_from_slice(&self.0[..F::BITS / 8]);
        F::from_bits(u128::from_le_bytes(bytes))
    }

    fn store(value: F) -> Self {
        let bytes = value.to_bits().to_le_bytes();
        Self(std::array::from_fn(|i| bytes[i]), PhantomData)
    }
}

impl<F: Float, const BYTES: usize> Number for Soft<F, BYTES> {
    fn plus(self, other: Self) -> Self {
        Self::store((self.load() + other.load()).value)
    }
    fn times(self, other: Self) -> Self {
        Self::store((self.load() * other.load()).value)
    }
}

impl<F: Float, const BYTES: usize> Real for Soft<F, BYTES> {
    fn minus(self, other: Self) -> Self {
        Self::store((self.load() - other.load()).value)
    }
}

impl<F: Float, const BYTES: usize> PartialEq for Soft<F, BYTES> {
    fn eq(&self, other: &Self) -> bool {
        self.load() == other.load()
    }
}

impl<F: Float, const BYTES: usize> PartialOrd for Soft<F, BYTES> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        self.load().partial_cmp(&other.load())
    }
}

/// A real and an imaginary part.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<T>(T, T);

impl<T: Real> Number for Complex<T> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0.plus(other.0), self.1.plus(other.1))
    }
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self(
            self.0.times(other.0).minus(self.1.times(other.1)),
            self.0.times(other.1).plus(self.1.times(other.0)),
        )
    }
}

/// A value and its index as a message carries them: with no padding.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Pair<V, I> {
    pub value: V,
    pub index: I,
}
