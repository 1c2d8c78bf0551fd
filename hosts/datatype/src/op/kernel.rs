//! The loops of the predefined operations: one for each operation and way of storing a number.

use std::ops::{BitAnd, BitOr, BitXor};

use super::Builtin;
use super::number::{Complex, F16, F128, LongDouble, Number, Pair};
use crate::data::Data;
use crate::datatype::{Category, Scalar};
use crate::error;
use crate::{Datatype, Predefined, Result};

type Loop = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, bytes: usize);

/// A predefined operation on packed elements of one predefined type.
#[derive(Clone, Copy)]
pub struct Kernel {
    run: Loop,
    element: u32,
    /// The indices of its operation and its predefined type.
    of: [u8; 2],
}

impl Kernel {
    /// The kernel for the elements that `datatype` is made of, if MPI defines `op` on them.
    #[inline(always)]
    pub fn new(op: Builtin, datatype: &Datatype) -> Result<Self> {
        let kernel = datatype.element().and_then(|element| {
            Some(Self {
                run: LOOPS[op as usize][element as usize]?,
                element: element.datatype().size() as u32,
                of: [op as u8, element as u8],
            })
        });
        kernel.ok_or_else(|| undefined(op, datatype))
    }

    /// The packed size of an element.
    #[inline(always)]
    pub fn element(self) -> usize {
        self.element as usize
    }

    /// Stores `left[i] ∘ right[i]` in `out[i]`, for `bytes` of elements at any alignment.
    ///
    /// # Safety
    /// All three are valid for that. `out` is one of the operands, or overlaps neither.
    #[inline]
    pub unsafe fn run(self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
        // SAFETY: every loop in `LOOPS` asks just what this function does.
        unsafe { (self.run)(left, right, out, bytes) }
    }

    /// Its operation, and the type of its elements.
    pub(super) fn meaning(self) -> (Builtin, Predefined) {
        let [op, element] = self.of.map(usize::from);
        (Builtin::ALL[op], Predefined::ALL[element])
    }

    /// Combines data that cannot be touched where it lies, as much at a time as two `pieces` hold.
    pub(super) fn run_packed(self, left: Data, right: Data, out: Data, [a, b]: [&mut [u8]; 2]) {
        let step = a.len() - a.len() % self.element();
        for offset in (0..out.size()).step_by(step.max(1)) {
            let length = step.min(out.size() - offset);
            left.read(offset, &mut a[..length]);
            right.read(offset, &mut b[..length]);
            let result = b.as_mut_ptr();
            // SAFETY: both pieces hold `length` bytes of whole elements.
            unsafe { self.run(a.as_ptr(), result, result, length) };
            out.write(offset, &b[..length]);
        }
    }

    /// Combines the packed `operand` into the packed bytes of `data` from `offset` on.
    ///
    /// It goes in order and in place, so an element that `data` names twice gets both operands.
    /// MPI forbids such a datatype, but PETSc uses it and the other MPIs take it.
    pub fn accumulate(self, operand: &[u8], data: Data, offset: usize) {
        let length = operand.len();
        if let Some(bytes) = data.as_bytes() {
            let out = bytes.items(offset..offset + length).address;
            // SAFETY: both are `length` valid bytes.
            return unsafe { self.run(out, operand.as_ptr(), out, length) };
        }
        let has_gaps = |element: Predefined| !element.datatype().is_contiguous();
        if data.datatype.element().is_none_or(has_gaps) {
            let mut packed = vec![0; self.element()];
            for (index, operand) in operand.chunks_exact(self.element()).enumerate() {
                let offset = offset + index * self.element();
                data.read(offset, &mut packed);
                self.accumulate(operand, Data::of(&mut packed), 0);
                data.write(offset, &packed);
            }
            return;
        }
        assert!(offset + length <= data.size());
        let mut rest = operand;
        data.datatype.walk(offset..offset + length, &mut |runs| {
            for at in runs.offsets() {
                let (own, later) = rest.split_at(runs.length);
                rest = later;
                let out = data.address.wrapping_offset(at);
                // SAFETY: the run lies within the data, and is as long as `own`.
                unsafe { self.run(out, own.as_ptr(), out, own.len()) };
            }
        });
    }
}

#[cold]
fn undefined(op: Builtin, datatype: &Datatype) -> crate::Error {
    let name = op.name();
    match (op, datatype.element()) {
        (Builtin::Replace | Builtin::Keep, _) => {
            error!(Op, "the operation {name} is for windows, not reductions")
        }
        (_, Some(element)) => {
            let element = element.name();
            error!(Op, "the operation {name} is not defined on {element}")
        }
        (_, None) => error!(
            Op,
            "the operation {name} needs a datatype that is made of one predefined type; \
             for a mixed one, define an operation of your own"
        ),
    }
}

/// The table of [`select`]'s answers, as that takes longer than the arithmetic of a short reduction.
static LOOPS: [[Option<Loop>; Predefined::ALL.len()]; Builtin::ALL.len()] = {
    let mut loops = [[None; Predefined::ALL.len()]; Builtin::ALL.len()];
    let mut cell = 0;
    while cell < Builtin::ALL.len() * Predefined::ALL.len() {
        let (op, element) = (cell / Predefined::ALL.len(), cell % Predefined::ALL.len());
        loops[op][element] = select(Builtin::ALL[op], Predefined::ALL[element]);
        cell += 1;
    }
    loops
};

/// Which operations apply to which types (MPI 5.0, section 6.9.2).
const fn select(op: Builtin, element: Predefined) -> Option<Loop> {
    use Builtin as B;
    use Category as C;
    let (category, scalar) = (element.category(), element.scalar());
    let integer = matches!(category, C::CInteger | C::FortranInteger | C::MultiLanguage);
    let real = integer || matches!(category, C::Float);
    let logical = integer || matches!(category, C::Logical);
    let bits = integer || matches!(category, C::Byte);
    match op {
        B::Sum if real => arithmetic::<Sum>(scalar),
        B::Product if real => arithmetic::<Product>(scalar),
        B::Sum if matches!(category, C::Complex) => complex::<Sum>(scalar),
        B::Product if matches!(category, C::Complex) => complex::<Product>(scalar),
        B::Min if real => ordered::<false>(scalar),
        B::Max if real => ordered::<true>(scalar),
        B::LogicalAnd if logical => unsigned::<Logical<And>>(scalar),
        B::LogicalOr if logical => unsigned::<Logical<Or>>(scalar),
        B::LogicalXor if logical => unsigned::<Logical<Xor>>(scalar),
        B::BitAnd if bits => unsigned::<And>(scalar),
        B::BitOr if bits => unsigned::<Or>(scalar),
        B::BitXor if bits => unsigned::<Xor>(scalar),
        B::MinLocation => located::<false>(scalar, element.index_scalar()),
        B::MaxLocation => located::<true>(scalar, element.index_scalar()),
        _ => None,
    }
}

/// The loop of an operation that gives the same bits whether or not integers are signed.
const fn unsigned<R>(scalar: Scalar) -> Option<Loop>
where
    R: Rule<u8> + Rule<u16> + Rule<u32> + Rule<u64> + Rule<u128>,
{
    Some(match scalar {
        Scalar::I8 | Scalar::U8 | Scalar::Bool => vectors::<R, u8>,
        Scalar::I16 | Scalar::U16 => vectors::<R, u16>,
        Scalar::I32 | Scalar::U32 => vectors::<R, u32>,
        Scalar::I64 | Scalar::U64 => vectors::<R, u64>,
        Scalar::I128 | Scalar::U128 => singly::<R, u128>,
        _ => return None,
    })
}

const fn arithmetic<R: Arithmetic>(scalar: Scalar) -> Option<Loop> {
    Some(match scalar {
        Scalar::F16 => singly::<R, F16>,
        Scalar::F32 => vectors::<R, f32>,
        Scalar::F64 => vectors::<R, f64>,
        Scalar::F128 => singly::<R, F128>,
        Scalar::LongDouble => singly::<R, LongDouble>,
        _ => return unsigned::<R>(scalar),
    })
}

const fn complex<R: Arithmetic>(part: Scalar) -> Option<Loop> {
    Some(match part {
        Scalar::F16 => singly::<R, Complex<F16>>,
        Scalar::F32 => vectors::<R, Complex<f32>>,
        Scalar::F64 => vectors::<R, Complex<f64>>,
        Scalar::F128 => singly::<R, Complex<F128>>,
        Scalar::LongDouble => singly::<R, Complex<LongDouble>>,
        _ => return None,
    })
}

const fn ordered<const MAX: bool>(scalar: Scalar) -> Option<Loop> {
    Some(match scalar {
        Scalar::I8 => vectors::<Extreme<MAX>, i8>,
        Scalar::I16 => vectors::<Extreme<MAX>, i16>,
        Scalar::I32 => vectors::<Extreme<MAX>, i32>,
        Scalar::I64 => vectors::<Extreme<MAX>, i64>,
        Scalar::I128 => singly::<Extreme<MAX>, i128>,
        Scalar::U8 | Scalar::Bool => vectors::<Extreme<MAX>, u8>,
        Scalar::U16 => vectors::<Extreme<MAX>, u16>,
        Scalar::U32 => vectors::<Extreme<MAX>, u32>,
        Scalar::U64 => vectors::<Extreme<MAX>, u64>,
        Scalar::U128 => singly::<Extreme<MAX>, u128>,
        Scalar::F16 => singly::<Extreme<MAX>, F16>,
        Scalar::F32 => vectors::<Extreme<MAX>, f32>,
        Scalar::F64 => vectors::<Extreme<MAX>, f64>,
        Scalar::F128 => singly::<Extreme<MAX>, F128>,
        Scalar::LongDouble => singly::<Extreme<MAX>, LongDouble>,
    })
}

const fn located<const MAX: bool>(value: Scalar, index: Option<Scalar>) -> Option<Loop> {
    let Some(index) = index else {
        return None;
    };
    Some(match (value, index) {
        (Scalar::I16, Scalar::I32) => singly::<Located<MAX>, Pair<i16, i32>>,
        (Scalar::I32, Scalar::I32) => singly::<Located<MAX>, Pair<i32, i32>>,
        (Scalar::I64, Scalar::I32) => singly::<Located<MAX>, Pair<i64, i32>>,
        (Scalar::F32, Scalar::I32) => singly::<Located<MAX>, Pair<f32, i32>>,
        (Scalar::F64, Scalar::I32) => singly::<Located<MAX>, Pair<f64, i32>>,
        (Scalar::LongDouble, Scalar::I32) => singly::<Located<MAX>, Pair<LongDouble, i32>>,
        (Scalar::F32, Scalar::F32) => singly::<Located<MAX>, Pair<f32, f32>>,
        (Scalar::F64, Scalar::F64) => singly::<Located<MAX>, Pair<f64, f64>>,
        _ => return None,
    })
}

/// An operation on two values of `T`.
trait Rule<T> {
    fn apply(left: T, right: T) -> T;
}

/// An operation on two numbers of any kind.
trait Arithmetic {
    fn compute<T: Number>(left: T, right: T) -> T;
}

impl<R: Arithmetic, T: Number> Rule<T> for R {
    #[inline(always)]
    fn apply(left: T, right: T) -> T {
        R::compute(left, right)
    }
}

struct Sum;
struct Product;
struct And;
struct Or;
struct Xor;
/// A bitwise operation on the operands' truth values.
struct Logical<R>(R);
struct Extreme<const MAX: bool>;
struct Located<const MAX: bool>;

impl Arithmetic for Sum {
    #[inline(always)]
    fn compute<T: Number>(left: T, right: T) -> T {
        left.plus(right)
    }
}

impl Arithmetic for Product {
    #[inline(always)]
    fn compute<T: Number>(left: T, right: T) -> T {
        left.times(right)
    }
}

impl<T: BitAnd<Output = T>> Rule<T> for And {
    #[inline(always)]
    fn apply(left: T, right: T) -> T {
        left & right
    }
}

impl<T: BitOr<Output = T>> Rule<T> for Or {
    #[inline(always)]
    fn apply(left: T, right: T) -> T {
        left | right
    }
}

impl<T: BitXor<Output = T>> Rule<T> for Xor {
    #[inline(always)]
    fn apply(left: T, right: T) -> T {
        left ^ right
    }
}

impl<R: Rule<bool>, T: From<bool> + PartialEq> Rule<T> for Logical<R> {
    #[inline(always)]
    fn apply(left: T, right: T) -> T {
        R::apply(left != false.into(), right != false.into()).into()
    }
}

impl<const MAX: bool, T: PartialOrd> Rule<T> for Extreme<MAX> {
    #[inline(always)]
    fn apply(left: T, right: T) -> T {
        let left_wins = if MAX { left > right } else { left < right };
        if left_wins { left } else { right }
    }
}

impl<const MAX: bool, V: PartialOrd + Copy, I: PartialOrd + Copy> Rule<Pair<V, I>>
    for Located<MAX>
{
    #[inline(always)]
    fn apply(left: Pair<V, I>, right: Pair<V, I>) -> Pair<V, I> {
        let (a, b) = (left.value, right.value);
        let better = if MAX { a > b } else { a < b };
        let left_wins = better || (a == b && { left.index } < { right.index });
        if left_wins { left } else { right }
    }
}

/// A [`Loop`] that takes one element at a time.
unsafe fn singly<R: Rule<T>, T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    for i in 0..bytes / size_of::<T>() {
        // SAFETY: element `i` lies within `bytes`, and every bit pattern is a `T`.
        unsafe {
            let left = left.cast::<T>().add(i).read_unaligned();
            let right = right.cast::<T>().add(i).read_unaligned();
            out.cast::<T>()
                .add(i)
                .write_unaligned(R::apply(left, right));
        }
    }
}

const BLOCK: usize = 16;

/// A [`Loop`] in the vector instructions that this CPU has.
unsafe fn vectors<R: Rule<T>, T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    let whole = bytes - bytes % size_of::<[T; BLOCK]>();
    // SAFETY: the two calls share out `bytes`, and AVX is used only where the CPU has it.
    unsafe {
        match whole {
            0 => {}
            #[cfg(target_arch = "x86_64")]
            // VBMI2 tells the CPUs whose clock does not drop for 64-byte vectors.
            _ if is_x86_feature_detected!("avx512vbmi2") => {
                blocks_avx512::<R, T>(left, right, out, whole)
            }
            #[cfg(target_arch = "x86_64")]
            _ if is_x86_feature_detected!("avx2") => blocks_avx2::<R, T>(left, right, out, whole),
            _ => blocks::<R, T>(left, right, out, whole),
        }
        let (left, right, out) = (left.add(whole), right.add(whole), out.add(whole));
        singly::<R, T>(left, right, out, bytes - whole);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vbmi2")]
unsafe fn blocks_avx512<R: Rule<T>, T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    // SAFETY: `blocks` asks the same, and is only compiled with other instructions here.
    unsafe { blocks::<R, T>(left, right, out, bytes) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn blocks_avx2<R: Rule<T>, T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    // SAFETY: `blocks` asks the same, and is only compiled with other instructions here.
    unsafe { blocks::<R, T>(left, right, out, bytes) }
}

/// Reads a whole block before it writes any of it. The compiler would vectorise a plain loop too,
/// but that falls back to single elements when `out` is one of the operands, as it mostly is.
#[inline(always)]
unsafe fn blocks<R: Rule<T>, T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    for i in 0..bytes / size_of::<[T; BLOCK]>() {
        // SAFETY: block `i` lies within `bytes`, and every bit pattern is a `T`.
        unsafe {
            let mut block = left.cast::<[T; BLOCK]>().add(i).read_unaligned();
            let right = right.cast::<[T; BLOCK]>().add(i).read_unaligned();
            for lane in 0..BLOCK {
                block[lane] = R::apply(block[lane], right[lane]);
            }
            out.cast::<[T; BLOCK]>().add(i).write_unaligned(block);
            // Keeps the compiler from vectorising across blocks, by gathers, at a quarter of the speed.
            std::arch::asm!("", options(nomem, nostack, preserves_flags));
        }
    }
}
