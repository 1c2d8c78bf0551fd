use super::*;
use crate::data::Data;
use crate::datatype::{Category, Scalar};
use crate::raw::Buffer;
use crate::{Datatype, ErrorClass, Predefined, Result};

fn reduce<T: Copy>(op: &Op, datatype: &Datatype, left: &[T], right: &[T]) -> Result<Vec<T>> {
    let mut inout = right.to_vec();
    let count = size_of_val(left) / datatype.extent() as usize;
    let region = Buffer::new(inout.as_mut_ptr(), count, datatype).into();
    // SAFETY: both slices hold `count` extents.
    unsafe { op.reduce_local(left.as_ptr().cast(), &region)? };
    Ok(inout)
}

#[test]
fn integers_of_every_width_agree_with_plain_arithmetic() {
    type Expected = fn(i128, i128) -> i128;
    let rules: [(Op, Expected); 10] = [
        (Op::SUM, i128::wrapping_add),
        (Op::PROD, i128::wrapping_mul),
        (Op::MIN, i128::min),
        (Op::MAX, i128::max),
        (Op::LAND, |a, b| (a != 0 && b != 0).into()),
        (Op::LOR, |a, b| (a != 0 || b != 0).into()),
        (Op::LXOR, |a, b| ((a != 0) != (b != 0)).into()),
        (Op::BAND, |a, b| a & b),
        (Op::BOR, |a, b| a | b),
        (Op::BXOR, |a, b| a ^ b),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for integer in Predefined::ALL {
        use Category::{CInteger, FortranInteger, MultiLanguage};
        use Scalar::{U8, U16, U32, U64};
        if !matches!(
            integer.category(),
            CInteger | FortranInteger | MultiLanguage
        ) {
            continue;
        }
        let size = integer.scalar().size();
        let spare = 128 - 8 * size;
        let narrow = |value: i128| match integer.scalar() {
            U8 | U16 | U32 | U64 => ((value << spare) as u128 >> spare) as i128,
            _ => value << spare >> spare,
        };
        let store = |values: &[i128]| -> Vec<u8> {
            let bytes = |value: &i128| value.to_le_bytes().into_iter().take(size);
            values.iter().flat_map(bytes).collect()
        };
        // Two blocks and a remainder, with zeros for the logical operations.
        let mut draw = || [(); 37].map(|()| narrow(random.i128(..)) * random.i128(0..=1));
        let (left, right) = (draw(), draw());
        for (op, rule) in &rules {
            let expected: [i128; 37] = std::array::from_fn(|i| rule(left[i], right[i]));
            let result = reduce(op, integer.datatype(), &store(&left), &store(&right));
            assert_eq!(result, Ok(store(&expected)), "{op:?} on {integer:?}");
        }
    }
}

#[test]
fn floats_and_complex_numbers() {
    let double = Predefined::Double.datatype();
    let (left, right) = ([1.5, -4.0].repeat(10), [2.0, 0.25].repeat(10));
    for (op, expected) in [
        (Op::SUM, [3.5, -3.75]),
        (Op::PROD, [3.0, -1.0]),
        (Op::MIN, [1.5, -4.0]),
        (Op::MAX, [2.0, 0.25]),
    ] {
        assert_eq!(reduce(&op, double, &left, &right), Ok(expected.repeat(10)));
    }
    let complex = Predefined::CFloatComplex.datatype();
    let (left, right) = ([1f32, 2.0].repeat(17), [3f32, 4.0].repeat(17));
    let product = reduce(&Op::PROD, complex, &left, &right);
    assert_eq!(product, Ok([-5.0, 10.0].repeat(17)));
}

#[test]
fn floats_that_rust_lacks() {
    // 1.5 + 2 = 3.5, in each format's bits.
    let half = reduce(
        &Op::SUM,
        Predefined::Real2.datatype(),
        &[0x3e00u16],
        &[0x4000],
    );
    assert_eq!(half, Ok(vec![0x4300]));
    let (left, right) = ([0x3fff_8000u128 << 96], [0x4000_0000 << 96]);
    let quad = reduce(&Op::SUM, Predefined::Real16.datatype(), &left, &right);
    assert_eq!(quad, Ok(vec![0x4000_c000 << 96]));
    if cfg!(target_arch = "x86_64") {
        let padding = 0xdead << 100;
        let (left, right) = ([0x3fff_c000u128 << 48 | padding], [0x4000_8000 << 48]);
        let long = Predefined::LongDouble.datatype();
        assert_eq!(
            reduce(&Op::SUM, long, &left, &right),
            Ok(vec![0x4000_e000 << 48])
        );
        assert_eq!(reduce(&Op::MAX, long, &left, &right), Ok(right.to_vec()));
    }
}

#[test]
fn a_tie_between_pairs_goes_to_the_least_index() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(C)]
    struct ShortInt(i16, i32);
    // More than a page, with a gap inside each pair.
    let left = [ShortInt(1, 9), ShortInt(5, 2), ShortInt(5, 7)].repeat(300);
    let right = [ShortInt(-3, 0), ShortInt(5, 4), ShortInt(5, 4)].repeat(300);
    let pair = Predefined::ShortInt.datatype();
    for (op, first) in [(Op::MAXLOC, left[0]), (Op::MINLOC, right[0])] {
        let expected = [first, ShortInt(5, 2), ShortInt(5, 4)].repeat(300);
        assert_eq!(reduce(&op, pair, &left, &right), Ok(expected));
    }
}

#[test]
fn gaps_in_a_derived_type_are_left_alone() {
    let every_other = Datatype::vector(2, 1, 2, Predefined::Int.datatype()).unwrap();
    let sum = reduce(&Op::SUM, &every_other, &[1, 2, 3], &[10, 20, 30]);
    assert_eq!(sum, Ok(vec![11, 20, 33]));
}

#[test]
fn an_element_that_a_target_names_twice_accumulates_both_operands() {
    fn accumulate<T>(op: Builtin, of: Predefined, operand: &[u8], target: &mut [T]) {
        let twice = Datatype::indexed_block(1, [2, 0, 2, 0], of.datatype()).unwrap();
        // SAFETY: the target has three elements.
        let data = unsafe { Data::new(Buffer::new(target.as_mut_ptr(), 1, &twice)) };
        let (kernel, first) = (Kernel::new(op, &twice).unwrap(), operand.len() / 4);
        kernel.accumulate(&operand[..first], data, 0);
        kernel.accumulate(&operand[first..], data, first);
    }
    let (operand, mut sums) = ([1, 10, 100, 1000].map(i32::to_ne_bytes), [0; 3]);
    accumulate(Builtin::Sum, Predefined::Int, &operand.concat(), &mut sums);
    assert_eq!(sums, [1010, 0, 101]);

    let pair =
        |(value, index): (i16, i32)| [&value.to_ne_bytes()[..], &index.to_ne_bytes()].concat();
    let (operand, mut best) = ([(1, 1), (9, 2), (3, 3), (4, 4)].map(pair), [[0; 2]; 3]);
    accumulate(
        Builtin::MaxLocation,
        Predefined::ShortInt,
        &operand.concat(),
        &mut best,
    );
    assert_eq!(best, [[9, 2], [0, 0], [3, 3]]);
}

#[test]
fn an_operation_on_the_wrong_type_names_both() {
    let error = reduce(&Op::BAND, Predefined::Float.datatype(), &[0f32], &[0.0]).unwrap_err();
    assert_eq!(error.class(), ErrorClass::Op);
    assert!(
        error
            .to_string()
            .contains("MPI_BAND is not defined on MPI_FLOAT")
    );
    for op in [Op::MINLOC, Op::REPLACE, Op::new(true, |a: u8, _| a)] {
        assert_eq!(
            op.apply(&[1], &mut [2]).unwrap_err().class(),
            ErrorClass::Op
        );
    }
}
