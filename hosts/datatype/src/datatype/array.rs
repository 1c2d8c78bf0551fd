//! Parts of multidimensional arrays (MPI 5.0, sections 5.1.3 and 5.1.4).

use serde::{Deserialize, Serialize};

use super::typemap::{Typemap, fits, scale};
use crate::Result;
use crate::error;

/// Which index of a multidimensional array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a subarray.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubarrayDimension {
    /// The length of the whole array.
    pub size: usize,
    /// The length of the part.
    pub subsize: usize,
    /// The index at which the part starts.
    pub start: usize,
}

/// How one dimension of an array is dealt out to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distribution {
    /// Not at all.
    None,
    /// One block each.
    Block,
    /// Blocks in turn, round after round.
    Cyclic,
}

/// One dimension of an array that is distributed over a grid of processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GridDimension {
    /// The length of the whole array.
    pub size: usize,
    /// How it is dealt out.
    pub distribution: Distribution,
    /// The length of a block, unless it is the distribution's default.
    pub block: Option<usize>,
    /// The length of the grid.
    pub processes: usize,
}

impl Order {
    fn fastest_first<T>(self, dimensions: &[T]) -> Result<impl Iterator<Item = &T>> {
        let Some(last) = dimensions.len().checked_sub(1) else {
            return Err(error!(Arg, "ndims is 0, but an array needs a dimension"));
        };
        Ok((0..dimensions.len()).map(move |index| match self {
            Self::C => &dimensions[last - index],
            Self::Fortran => &dimensions[index],
        }))
    }
}

pub(super) fn subarray(
    dimensions: &[SubarrayDimension],
    order: Order,
    item: &Typemap,
) -> Result<Typemap> {
    let mut part = item.clone();
    for &SubarrayDimension {
        size,
        subsize,
        start,
    } in order.fastest_first(dimensions)?
    {
        if subsize > size || start > size - subsize {
            return Err(error!(
                Arg,
                "a subsize of {subsize} from start {start} exceeds the size {size}"
            ));
        }
        let row = part.extent();
        part = part
            .array(subsize)?
            .shift(scale(start, row)?)?
            .resize(0, scale(size, row)?)?;
    }
    Ok(part)
}

pub(super) fn darray(
    rank: usize,
    dimensions: &[GridDimension],
    order: Order,
    item: &Typemap,
) -> Result<Typemap> {
    let processes = fits(
        dimensions
            .iter()
            .try_fold(1usize, |all, d| all.checked_mul(d.processes)),
    )?;
    if rank >= processes {
        return Err(error!(
            Arg,
            "rank is {rank}, but psizes describes {processes} processes"
        ));
    }
    // The grid of processes is in C's order, whatever the array's is.
    let mut below = processes;
    let placed = dimensions.iter().map(|dimension| {
        below /= dimension.processes;
        (dimension, rank / below % dimension.processes)
    });
    let mut part = item.clone();
    for &(dimension, coordinate) in order.fastest_first(&Vec::from_iter(placed))? {
        part = dimension.share(coordinate, &part)?;
    }
    Ok(part)
}

impl GridDimension {
    /// The length of a block. With it, every distribution is a cyclic one.
    fn block_length(&self) -> Result<usize> {
        let Self {
            size, processes, ..
        } = *self;
        match (self.distribution, self.block) {
            (Distribution::None, _) if processes != 1 => Err(error!(
                Arg,
                "psizes has {processes} for a dimension that is not distributed; it must be 1"
            )),
            (Distribution::None, _) | (Distribution::Block, None) => {
                Ok(size.div_ceil(processes).max(1))
            }
            (_, Some(0)) => Err(error!(Arg, "dargs has a block length of 0")),
            (Distribution::Block, Some(block)) if block.saturating_mul(processes) < size => {
                Err(error!(
                    Arg,
                    "dargs: {processes} blocks of {block} do not cover the size {size}"
                ))
            }
            (_, block) => Ok(block.unwrap_or(1)),
        }
    }

    /// The rows that the process at `coordinate` gets.
    fn share(&self, coordinate: usize, row: &Typemap) -> Result<Typemap> {
        let block = self.block_length()?.min(self.size.max(1));
        let round = fits(block.checked_mul(self.processes))?;
        let first = (coordinate * block).min(self.size);
        let (rounds, rest) = ((self.size - first) / round, (self.size - first) % round);
        let whole = row
            .array(block)?
            .repeat(rounds, scale(round, row.extent())?)?;
        let last = row
            .array(rest.min(block))?
            .shift(scale(rounds * round, row.extent())?)?;
        let share = Typemap::join(vec![whole, last])?.shift(scale(first, row.extent())?)?;
        share.resize(0, scale(self.size, row.extent())?)
    }
}
