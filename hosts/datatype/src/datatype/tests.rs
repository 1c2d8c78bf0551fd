use super::*;
use crate::raw::Buffer;
use crate::{ErrorClass, Result};

const INT: &Datatype = Predefined::Int.datatype();
const DOUBLE: &Datatype = Predefined::Double.datatype();
const CHAR: &Datatype = Predefined::Char.datatype();

/// The offset of every packed byte, as the library walks them.
fn offsets(datatype: &Datatype, count: usize) -> Vec<isize> {
    let mut all = Vec::new();
    datatype.for_each_run(count, |at, length| all.extend(at..at + length as isize));
    all
}

/// The indices of the `int`s that a type selects.
fn ints(datatype: &Datatype) -> Vec<isize> {
    offsets(datatype, 1)
        .iter()
        .step_by(4)
        .map(|at| at / 4)
        .collect()
}

/// A random type, and the offset of each of its bytes as the standard's definitions give them.
fn random_type(random: &mut fastrand::Rng, depth: u32) -> (Datatype, Vec<isize>) {
    if depth == 0 {
        return match random.u8(0..4) {
            0 => (CHAR.clone(), vec![0]),
            1 => (INT.clone(), (0..4).collect()),
            2 => (DOUBLE.clone(), (0..8).collect()),
            _ => (
                Predefined::ShortInt.datatype().clone(),
                vec![0, 1, 4, 5, 6, 7],
            ),
        };
    }
    let block = |(old, bytes): &(Datatype, Vec<isize>), length: usize, at: isize| -> Vec<isize> {
        let items = (0..length as isize).map(|item| at + item * old.extent());
        items
            .flat_map(|item| bytes.iter().map(move |byte| item + byte))
            .collect()
    };
    let old = random_type(random, depth - 1);
    let (count, length, stride) = (random.usize(0..5), random.usize(1..4), random.isize(-4..6));
    let blocks: Vec<Block> = (0..count)
        .map(|_| (random.usize(0..3), random.isize(-5..9)))
        .collect();
    let extent = old.0.extent();
    let (built, bytes) = match random.u8(0..5) {
        0 => (Datatype::contiguous(count, &old.0), block(&old, count, 0)),
        1 => (
            Datatype::vector(count, length, stride, &old.0),
            (0..count as isize)
                .flat_map(|i| block(&old, length, i * stride * extent))
                .collect(),
        ),
        2 => (
            Datatype::indexed(blocks.clone(), &old.0),
            blocks
                .iter()
                .flat_map(|&(length, at)| block(&old, length, at * extent))
                .collect(),
        ),
        3 => (
            Datatype::resized(stride, random.isize(-8..40), &old.0),
            old.1,
        ),
        _ => {
            let (other, at) = (random_type(random, depth - 1), random.isize(-20..60));
            let fields = [(length, 0, old.0.clone()), (count, at, other.0.clone())];
            (
                Datatype::structure(fields),
                [block(&old, length, 0), block(&other, count, at)].concat(),
            )
        }
    };
    (built.unwrap(), bytes)
}

#[test]
fn any_range_of_a_random_type_packs_and_unpacks_as_defined() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..1500 {
        let depth = random.u32(1..4);
        let (datatype, item) = random_type(&mut random, depth);
        let count = random.usize(1..4);
        let starts = (0..count as isize).map(|i| i * datatype.extent());
        let expected: Vec<isize> = starts
            .flat_map(|start| item.iter().map(move |at| start + at))
            .collect();
        assert_eq!(offsets(&datatype, count), expected, "{datatype:?}");
        assert_eq!(
            offsets(&Datatype::decode(&datatype.encode()).unwrap(), count),
            expected
        );
        let span = datatype.span(count);
        let (low, high) = (expected.iter().min(), expected.iter().max());
        assert_eq!(
            span,
            low.map_or(0, |low| *low)..high.map_or(0, |high| high + 1)
        );

        let mut memory: Vec<u8> = span.clone().map(|_| random.u8(..)).collect();
        let before = memory.clone();
        let buffer = Buffer::new(
            memory.as_mut_ptr().wrapping_offset(-span.start),
            count,
            &datatype,
        );
        let from = random.usize(..=expected.len());
        let places = expected[from..random.usize(from..=expected.len())].iter();
        let places: Vec<usize> = places.map(|at| (at - span.start) as usize).collect();
        let mut packed = vec![0; places.len()];
        // SAFETY: `memory` covers the span.
        unsafe { buffer.pack(from, &mut packed) };
        assert_eq!(
            packed,
            places.iter().map(|&at| before[at]).collect::<Vec<_>>()
        );

        let inverted: Vec<u8> = packed.iter().map(|byte| !byte).collect();
        // SAFETY: as above.
        unsafe { buffer.unpack(from, &inverted) };
        let mut after = before.clone();
        places.iter().for_each(|&at| after[at] = !before[at]);
        assert_eq!(memory, after);
    }
}

#[test]
fn pairs_have_the_layout_of_their_c_structs() {
    use Predefined::*;
    let shape = |p: Predefined| {
        (
            p.datatype().size(),
            p.datatype().extent(),
            p.datatype().true_extent(),
        )
    };
    assert_eq!(
        [FloatInt, DoubleInt, ShortInt, LongDoubleInt].map(shape),
        [(8, 8, 8), (12, 16, 12), (6, 8, 8), (20, 32, 20)]
    );
    assert_eq!(Predefined::pair_of(Long, Int), Some(LongInt));
    assert_eq!(
        Predefined::with_size(Category::Complex, 16),
        Some(Complex16)
    );
}

#[test]
fn a_structure_is_padded_unless_a_member_was_resized() {
    let padded = Datatype::structure([(1, 0, DOUBLE.clone()), (1, 8, CHAR.clone())]).unwrap();
    assert_eq!(
        (padded.size(), padded.extent(), padded.true_extent()),
        (9, 16, 9)
    );
    assert_eq!(padded.element(), None);

    let resized = Datatype::resized(-3, 9, INT).unwrap();
    let pair = Datatype::structure([(2, 0, resized)]).unwrap();
    assert_eq!(
        (
            pair.lower_bound(),
            pair.extent(),
            pair.true_lower_bound(),
            pair.true_extent()
        ),
        (-3, 18, 0, 13)
    );
}

#[test]
fn touching_blocks_are_contiguous() {
    assert!(
        Datatype::vector(1 << 20, 3, 3, INT)
            .unwrap()
            .is_contiguous()
    );
    assert!(
        Datatype::indexed([(2, 0), (0, 9), (3, 2)], INT)
            .unwrap()
            .is_contiguous()
    );
    assert!(
        !Datatype::indexed([(1, 1), (1, 0)], INT)
            .unwrap()
            .is_contiguous()
    );
}

#[test]
fn subarrays_follow_their_order() {
    let dimensions = [(3, 2, 1), (4, 2, 0)].map(|(size, subsize, start)| SubarrayDimension {
        size,
        subsize,
        start,
    });
    let c = Datatype::subarray(dimensions, Order::C, INT).unwrap();
    assert_eq!(
        (ints(&c), c.lower_bound(), c.extent()),
        (vec![4, 5, 8, 9], 0, 48)
    );
    assert_eq!(
        ints(&Datatype::subarray(dimensions, Order::Fortran, INT).unwrap()),
        [1, 2, 4, 5]
    );
}

#[test]
fn a_distributed_array_deals_out_blocks() {
    let dimensions = [
        GridDimension {
            size: 3,
            distribution: Distribution::Block,
            block: None,
            processes: 2,
        },
        GridDimension {
            size: 7,
            distribution: Distribution::Cyclic,
            block: Some(2),
            processes: 2,
        },
    ];
    let share = |rank| ints(&Datatype::darray(rank, dimensions, Order::C, INT).unwrap());
    assert_eq!(share(0), [0, 1, 4, 5, 7, 8, 11, 12]);
    assert_eq!(share(1), [2, 3, 6, 9, 10, 13]);
    assert_eq!(share(2), [14, 15, 18, 19]);
    assert_eq!(share(3), [16, 17, 20]);
}

#[test]
fn elements_are_counted_within_an_item() {
    let mixed = Datatype::structure([(2, 0, INT.clone()), (1, 8, DOUBLE.clone())]).unwrap();
    for (bytes, elements) in [(0, 0), (4, 1), (8, 2), (16, 3), (40, 8)] {
        assert_eq!(mixed.elements_in(bytes), Some(elements));
        assert_eq!(mixed.size_of_elements(elements), bytes);
    }
    assert_eq!(mixed.elements_in(12), None);
    assert_eq!(Predefined::DoubleInt.datatype().elements_in(20), Some(3));
}

#[test]
fn contents_depend_on_the_form_of_the_constructor() {
    let vector = Datatype::hvector(2, 3, 40, INT).unwrap();
    let contents = || vector.contents(|_| 0, |_| 0, 0);
    assert_eq!(
        (contents().combiner, contents().datatypes),
        (Combiner::Hvector, vec![INT.clone()])
    );
    assert_eq!(
        (contents().integers, contents().addresses),
        (vec![2, 3], vec![40])
    );
    vector.mark_large_count();
    assert_eq!(
        (contents().integers, contents().large_counts),
        (vec![], vec![2, 3, 40])
    );
}

#[test]
fn overflow_is_an_error() {
    let huge = Datatype::contiguous(1 << 40, INT).unwrap();
    assert_eq!(
        Datatype::contiguous(1 << 40, &huge).unwrap_err().class(),
        ErrorClass::Count
    );
    assert_eq!(
        Datatype::hvector(3, 1, isize::MAX, INT)
            .unwrap_err()
            .class(),
        ErrorClass::Count
    );
}

#[test]
fn external32_is_big_endian_with_short_longs_and_quadruple_long_doubles() {
    let minus_one_and_a_half: u128 = match cfg!(target_arch = "x86_64") {
        true => 0xbfff_c000_0000_0000_0000,
        false => 0xbfff_8000 << 96,
    };
    let fields = [
        (1, 0, Predefined::Long.datatype().clone()),
        (1, 16, Predefined::LongDouble.datatype().clone()),
    ];
    let datatype = Datatype::structure(fields).unwrap();
    let mut value = [u128::from(-2i64 as u64), minus_one_and_a_half];
    let (mut copy, mut bytes) = ([0u128; 2], [0; 20]);
    // SAFETY: both arrays hold one item.
    unsafe {
        assert_eq!(
            Buffer::new(value.as_mut_ptr(), 1, &datatype).pack_external(&mut bytes),
            Ok(20)
        );
        assert_eq!(
            Buffer::new(copy.as_mut_ptr(), 1, &datatype).unpack_external(&bytes),
            Ok(20)
        );
    }
    assert_eq!(bytes[..8], [0xff, 0xff, 0xff, 0xfe, 0xbf, 0xff, 0x80, 0]);
    assert_eq!(copy, value);
}

/// A struct that grows by one field at a time, with a `char` among its `int`s.
fn nested(depth: usize) -> Result<Datatype> {
    (1..=depth).try_fold(CHAR.clone(), |inner, field| {
        Datatype::structure([(1, 0, inner), (1, 8 * field as isize, INT.clone())])
    })
}

#[test]
fn the_deepest_type_needs_no_deep_stack() {
    const DEPTH: usize = Datatype::MAX_DEPTH as usize;
    let check = || {
        let deep = Datatype::decode(&nested(DEPTH).unwrap().encode()).unwrap();
        let fields = (1..=DEPTH as isize).flat_map(|field| 8 * field..8 * field + 4);
        let expected: Vec<_> = std::iter::once(0).chain(fields).collect();
        assert!(offsets(&deep, 1) == expected);
        assert_eq!(deep.elements_in(5), Some(2));
        assert_eq!(deep.size_of_elements(3), 9);
        assert_eq!(deep.external_size(), deep.size());
        assert!(format!("{deep:?}").len() < 100);
        assert_eq!(deep.duplicate().unwrap_err().class(), ErrorClass::Type);
    };
    let small = std::thread::Builder::new().stack_size(256 << 10);
    small.spawn(check).unwrap().join().unwrap();
}

#[test]
fn any_range_of_a_repeated_deep_type_can_be_walked() {
    let inner = Datatype::vector(3, 1, -2, &nested(40).unwrap()).unwrap();
    let deep = Datatype::structure([(1, 4, INT.clone()), (2, 16, inner)]).unwrap();
    let (all, mut random) = (offsets(&deep, 2), fastrand::Rng::with_seed(1));
    assert_eq!(all[4 + 161..][..2], [16 - 2 * 324, 16 - 2 * 324 + 8]);
    for _ in 0..200 {
        let start = random.usize(..all.len());
        let (range, mut seen) = (start..random.usize(start..=all.len()), Vec::new());
        deep.walk(range.clone(), &mut |runs| {
            seen.extend(runs.offsets().flat_map(|at| at..at + runs.length as isize));
        });
        assert_eq!(seen, all[range]);
    }
}

#[test]
fn a_type_that_is_used_twice_is_encoded_once() {
    let double =
        |half: Datatype, _| Datatype::structure([(1, 0, half.clone()), (1, half.extent(), half)]);
    let huge = (0..50).try_fold(CHAR.clone(), double).unwrap();
    assert!(huge.encode().len() < 2000);
    assert_eq!(Datatype::decode(&huge.encode()).unwrap().size(), 1 << 50);
}
