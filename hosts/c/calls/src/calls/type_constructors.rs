//! Derived datatypes (MPI 5.0, sections 5.1.2 to 5.1.4, and 19.1.9).

use mica::datatype::{Block, Distribution, GridDimension, Order, SubarrayDimension};
use mica::{Datatype, ErrorClass};

use super::attributes;
use crate::Constant;
use crate::arguments::{Handle, HandlePtr, Int, IntPtr, Width};
use crate::constants::{
    MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_NONE,
    MPI_LB, MPI_ORDER_C, MPI_ORDER_FORTRAN, MPI_UB,
};
use crate::failure::Result;
use crate::objects::Type;

pub const ORDERS: [(Constant, Order); 2] =
    [(MPI_ORDER_C, Order::C), (MPI_ORDER_FORTRAN, Order::Fortran)];
pub const DISTRIBUTIONS: [(Constant, Distribution); 3] = [
    (MPI_DISTRIBUTE_NONE, Distribution::None),
    (MPI_DISTRIBUTE_BLOCK, Distribution::Block),
    (MPI_DISTRIBUTE_CYCLIC, Distribution::Cyclic),
];

/// Gives a new type a handle. The `width` of its counts says which form of the constructor made it.
fn create(datatype: mica::Result<Datatype>, width: Width, new: HandlePtr<Type>) -> Result {
    let datatype = datatype?;
    if width == Width::Count {
        datatype.mark_large_count();
    }
    new.create(Type::new(datatype))
}

/// Pairs each length with its displacement. There may be millions, so each width has its own loop.
fn blocks(count: Int, lengths: IntPtr, displacements: IntPtr) -> Result<Vec<Block>> {
    fn read<L: Copy + Into<i64>, D: Copy + Into<i64>>(
        count: usize,
        lengths: IntPtr,
        displacements: IntPtr,
    ) -> Result<Vec<Block>> {
        let all = lengths.0.elements::<L>(count)?.map(L::into);
        if all.clone().fold(0, |signs, length| signs | length) < 0 {
            lengths.list(count, Int::length)?;
        }
        let blocks = all.zip(displacements.0.elements::<D>(count)?);
        Ok(blocks
            .map(|(length, at)| (length as usize, at.into() as isize))
            .collect())
    }
    let read = match (lengths.1, displacements.1) {
        (Width::Int, Width::Int) => read::<i32, i32>,
        (Width::Int, _) => read::<i32, i64>,
        (_, Width::Int) => read::<i64, i32>,
        _ => read::<i64, i64>,
    };
    read(count.count()?, lengths, displacements)
}

fn read_order(order: Int) -> Result<Order> {
    order.choice(
        &ORDERS,
        ErrorClass::Arg,
        "must be MPI_ORDER_C or MPI_ORDER_FORTRAN",
    )
}

pub fn type_dup(old: Handle<Type>, new: HandlePtr<Type>) -> Result {
    let duplicate = Type::new(old.datatype()?.duplicate()?);
    new.set_null()?;
    new.set(attributes::adopt(old, duplicate)?)
}

pub fn type_contiguous(count: Int, old: Handle<Type>, new: HandlePtr<Type>) -> Result {
    create(
        Datatype::contiguous(count.count()?, old.datatype()?),
        count.width,
        new,
    )
}

pub fn type_vector(
    count: Int,
    length: Int,
    stride: Int,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let vector = Datatype::vector(
        count.count()?,
        length.length()?,
        stride.offset(),
        old.datatype()?,
    );
    create(vector, count.width, new)
}

pub fn type_create_hvector(
    count: Int,
    length: Int,
    stride: Int,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let vector = Datatype::hvector(
        count.count()?,
        length.length()?,
        stride.offset(),
        old.datatype()?,
    );
    create(vector, count.width, new)
}

pub fn type_indexed(
    count: Int,
    lengths: IntPtr,
    displacements: IntPtr,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let blocks = blocks(count, lengths, displacements)?;
    create(Datatype::indexed(blocks, old.datatype()?), count.width, new)
}

pub fn type_create_hindexed(
    count: Int,
    lengths: IntPtr,
    displacements: IntPtr,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let blocks = blocks(count, lengths, displacements)?;
    create(
        Datatype::hindexed(blocks, old.datatype()?),
        count.width,
        new,
    )
}

pub fn type_create_indexed_block(
    count: Int,
    length: Int,
    displacements: IntPtr,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let displacements = displacements.offsets(count.count()?)?;
    create(
        Datatype::indexed_block(length.length()?, displacements, old.datatype()?),
        count.width,
        new,
    )
}

pub fn type_create_hindexed_block(
    count: Int,
    length: Int,
    displacements: IntPtr,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let displacements = displacements.offsets(count.count()?)?;
    create(
        Datatype::hindexed_block(length.length()?, displacements, old.datatype()?),
        count.width,
        new,
    )
}

pub fn type_create_struct(
    count: Int,
    lengths: IntPtr,
    displacements: IntPtr,
    types: HandlePtr<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let (mut fields, mut lower, mut upper) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (length, offset)) in blocks(count, lengths, displacements)?
        .into_iter()
        .enumerate()
    {
        let datatype = types.at(index)?;
        // MPI-1's markers for the bounds, which the standard ABI no longer has.
        match datatype.raw {
            marker if marker == MPI_LB.handle() => lower.push(offset),
            marker if marker == MPI_UB.handle() => upper.push(offset),
            _ => fields.push((length, offset, datatype.datatype()?.clone())),
        }
    }
    let plain = Datatype::structure(fields)?;
    if lower.is_empty() && upper.is_empty() {
        return create(Ok(plain), count.width, new);
    }
    let start = lower.into_iter().min().unwrap_or(plain.lower_bound());
    let end = upper
        .into_iter()
        .max()
        .unwrap_or(plain.lower_bound() + plain.extent());
    create(
        Datatype::resized(start, end.saturating_sub(start), &plain),
        count.width,
        new,
    )
}

pub fn type_create_subarray(
    ndims: Int,
    sizes: IntPtr,
    subsizes: IntPtr,
    starts: IntPtr,
    order: Int,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let dimension = |index| {
        Ok(SubarrayDimension {
            size: sizes.at(index)?.length()?,
            subsize: subsizes.at(index)?.length()?,
            start: starts.at(index)?.length()?,
        })
    };
    let dimensions = (0..ndims.natural(ErrorClass::Dims)?)
        .map(dimension)
        .collect::<Result<Vec<_>>>()?;
    create(
        Datatype::subarray(dimensions, read_order(order)?, old.datatype()?),
        sizes.1,
        new,
    )
}

pub fn type_create_darray(
    size: Int,
    rank: Int,
    ndims: Int,
    sizes: IntPtr,
    distributions: IntPtr,
    blocks: IntPtr,
    processes: IntPtr,
    order: Int,
    old: Handle<Type>,
    new: HandlePtr<Type>,
) -> Result {
    let dimension = |index| {
        let (block, problem) = (blocks.at(index)?, "must be one of MPI_DISTRIBUTE_*");
        Ok(GridDimension {
            size: sizes.at(index)?.length()?,
            distribution: distributions.at(index)?.choice(
                &DISTRIBUTIONS,
                ErrorClass::Arg,
                problem,
            )?,
            block: (!block.is(MPI_DISTRIBUTE_DFLT_DARG))
                .then(|| block.length())
                .transpose()?,
            processes: processes.at(index)?.length()?,
        })
    };
    let dimensions = (0..ndims.natural(ErrorClass::Dims)?)
        .map(dimension)
        .collect::<Result<Vec<_>>>()?;
    let grid = dimensions
        .iter()
        .fold(1_usize, |all, each| all.saturating_mul(each.processes));
    if grid != size.length()? {
        return Err(size.invalid(
            ErrorClass::Arg,
            &format!("psizes describes {grid} processes"),
        ));
    }
    let rank = rank.natural(ErrorClass::Rank)?;
    create(
        Datatype::darray(rank, dimensions, read_order(order)?, old.datatype()?),
        sizes.1,
        new,
    )
}

pub fn type_create_resized(
    old: Handle<Type>,
    lb: Int,
    extent: Int,
    new: HandlePtr<Type>,
) -> Result {
    create(
        Datatype::resized(lb.offset(), extent.offset(), old.datatype()?),
        lb.width,
        new,
    )
}

pub fn type_create_f90_integer(range: Int, new: HandlePtr<Type>) -> Result {
    new.set(Type::fortran_handle(Datatype::fortran_integer(
        range.int(),
    )?)?)
}

pub fn type_create_f90_real(precision: Int, range: Int, new: HandlePtr<Type>) -> Result {
    new.set(Type::fortran_handle(Datatype::fortran_real(
        precision.int(),
        range.int(),
    )?)?)
}

pub fn type_create_f90_complex(precision: Int, range: Int, new: HandlePtr<Type>) -> Result {
    new.set(Type::fortran_handle(Datatype::fortran_complex(
        precision.int(),
        range.int(),
    )?)?)
}
