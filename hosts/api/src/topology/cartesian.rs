//! Grids (MPI 5.0, section 8.5.1).

use std::cmp::Reverse;

use crate::error::error;
use crate::{Group, PROC_NULL, Rank, Result};

/// A grid of processes. Ranks run along the last dimension first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    dimensions: Vec<i32>,
    periodic: Vec<bool>,
    size: Rank,
}

impl Cartesian {
    /// A grid with these lengths, of which the `periodic` ones wrap around.
    pub fn new(dimensions: &[i32], periodic: &[bool]) -> Result<Self> {
        let multiply = |size: Rank, &length: &i32| size.checked_mul(length).filter(|_| length >= 0);
        let size = dimensions.iter().try_fold(1, multiply);
        let size = size.ok_or_else(|| {
            error!(
                Dims,
                "dims is {dimensions:?}, which is negative or too large"
            )
        })?;
        let grid = Self {
            dimensions: dimensions.into(),
            periodic: periodic.into(),
            size,
        };
        grid.check_length("periods", periodic.len())?;
        Ok(grid)
    }

    /// The length of each dimension.
    pub fn dimensions(&self) -> &[i32] {
        &self.dimensions
    }

    /// Whether each dimension wraps around.
    pub fn periodic(&self) -> &[bool] {
        &self.periodic
    }

    /// The number of processes.
    pub fn size(&self) -> Rank {
        self.size
    }

    /// Where `rank` lies.
    pub fn coordinates_of(&self, rank: Rank) -> Result<Vec<i32>> {
        Group::consecutive(0, self.size).check_rank("rank", rank)?;
        let mut below = self.size;
        let coordinate = |length: &i32| {
            below /= length;
            rank / below % length
        };
        Ok(self.dimensions.iter().map(coordinate).collect())
    }

    /// The rank at `coordinates`, which wrap around in periodic dimensions.
    pub fn rank_at(&self, coordinates: &[i32]) -> Result<Rank> {
        self.check_length("coords", coordinates.len())?;
        self.locate(coordinates.iter().map(|&at| at.into()))
            .ok_or_else(|| {
                error!(
                    Arg,
                    "coords is {coordinates:?}, outside the grid {:?}", self.dimensions
                )
            })
    }

    /// The ranks `distance` before and after `rank` along a dimension: the source and destination of
    /// a shift. Past the rim is [`PROC_NULL`].
    pub fn shift(&self, rank: Rank, dimension: usize, distance: i32) -> Result<(Rank, Rank)> {
        if dimension >= self.dimensions.len() {
            return Err(error!(
                Dims,
                "direction is {dimension}, but the grid has {} dimensions",
                self.dimensions.len()
            ));
        }
        let here = self.coordinates_of(rank)?;
        let moved = |by: i64| {
            let step =
                |(d, &at): (usize, &i32)| i64::from(at) + if d == dimension { by } else { 0 };
            self.locate(here.iter().enumerate().map(step))
                .unwrap_or(PROC_NULL)
        };
        Ok((moved(-i64::from(distance)), moved(distance.into())))
    }

    /// The rank before and the rank after `rank`, for each dimension in turn.
    pub fn neighbors_of(&self, rank: Rank) -> Result<Vec<Rank>> {
        let pairs =
            (0..self.dimensions.len()).map(|d| self.shift(rank, d, 1).map(<[Rank; 2]>::from));
        Ok(pairs.collect::<Result<Vec<_>>>()?.concat())
    }

    fn locate(&self, coordinates: impl Iterator<Item = i64>) -> Option<Rank> {
        let mut axes = coordinates.zip(self.dimensions.iter().zip(&self.periodic));
        axes.try_fold(0, |rank, (at, (&length, &periodic))| {
            let wrapped = at.checked_rem_euclid(length.into())?;
            (periodic || wrapped == at).then(|| rank * length + wrapped as Rank)
        })
    }

    pub(super) fn check_length(&self, argument: &str, length: usize) -> Result<()> {
        match self.dimensions.len() {
            expected if expected == length => Ok(()),
            expected => Err(error!(
                Dims,
                "{argument} has {length} entries for {expected} dimensions"
            )),
        }
    }
}

/// Fills in the zeros of `dimensions`, so that the grid has `processes` places and is as near to a
/// cube as can be. The new lengths do not increase (`MPI_Dims_create`).
pub fn balanced_dimensions(processes: Rank, dimensions: &mut [i32]) -> Result<()> {
    if processes < 1 {
        return Err(error!(
            Arg,
            "nnodes is {processes}, but it must be positive"
        ));
    }
    let divide =
        |left: i32, &length: &i32| (length > 0 && left % length == 0).then(|| left / length);
    let left = dimensions
        .iter()
        .filter(|&&length| length != 0)
        .try_fold(processes, divide);
    let free = dimensions.iter().filter(|&&length| length == 0).count();
    let factors = left.and_then(|left| closest_factors(left, free));
    let factors = factors.ok_or_else(|| {
        error!(
            Dims,
            "dims is {dimensions:?}, which cannot hold exactly {processes} processes"
        )
    })?;
    let zeros = dimensions.iter_mut().filter(|length| **length == 0);
    zeros
        .zip(factors.into_iter().chain(std::iter::repeat(1)))
        .for_each(|(length, factor)| *length = factor);
    Ok(())
}

/// At most `count` factors of `product`, largest first. With ones to make up the count, they have
/// the least distance between the first and the last; among equals, the largest last, then
/// the largest before that, and so on. MPICH chooses the same, so programs keep their decomposition.
fn closest_factors(product: i32, count: usize) -> Option<Vec<i32>> {
    let small = (1..=product.isqrt()).filter(|divisor| product % divisor == 0);
    let mut divisors: Vec<i32> = small
        .flat_map(|divisor| [divisor, product / divisor])
        .filter(|&d| d > 1)
        .collect();
    divisors.sort_unstable();
    divisors.dedup();

    /// Less is better: the distance, the number of ones, and the other factors from the last on.
    type Imbalance = (i32, usize, Reverse<Vec<i32>>);

    fn search(
        left: i32,
        count: usize,
        divisors: &[i32],
        chosen: &mut Vec<i32>,
        best: &mut Option<Imbalance>,
    ) {
        if left == 1 {
            let smallest = chosen.last().filter(|_| count == 0).unwrap_or(&1);
            let distance = chosen.first().unwrap_or(&1) - smallest;
            let rising = chosen.iter().rev().copied().collect();
            let imbalance = (distance, count, Reverse(rising));
            if best.as_ref().is_none_or(|least| imbalance < *least) {
                *best = Some(imbalance);
            }
            return;
        }
        for (at, &factor) in divisors.iter().enumerate() {
            // No later factor is larger, so this one must be at least the root of what is left.
            if left % factor == 0 && factor.saturating_pow(count as u32) >= left {
                chosen.push(factor);
                search(left / factor, count - 1, &divisors[..=at], chosen, best);
                chosen.pop();
            }
        }
    }
    let mut best = None;
    search(product, count, &divisors, &mut Vec::new(), &mut best);
    best.map(|(.., Reverse(rising))| rising.into_iter().rev().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorClass;

    fn balanced<const N: usize>(processes: Rank, mut dimensions: [i32; N]) -> Result<[i32; N]> {
        balanced_dimensions(processes, &mut dimensions).map(|()| dimensions)
    }

    #[test]
    fn dimensions_are_as_close_as_can_be() {
        assert_eq!(balanced(98784, [0; 5]), Ok([14, 14, 9, 8, 7]));
        assert_eq!(balanced(6, [0, 0]), Ok([3, 2]));
        assert_eq!(balanced(7, [0, 0]), Ok([7, 1]));
        assert_eq!(balanced(72, [0, 0]), Ok([9, 8]));
        assert_eq!(balanced(6, [0, 3, 0]), Ok([2, 3, 1]));
        assert_eq!(balanced(16, [0, 0, 0]), Ok([4, 2, 2]));
        assert_eq!(balanced(5040, [0; 3]), Ok([21, 16, 15]));
        assert_eq!(balanced(1, []), Ok([]));
        assert_eq!(balanced(1 << 30, [0; 6]), Ok([32; 6]));
        assert_eq!(
            balanced(7, [0, 3, 0]).unwrap_err().class(),
            ErrorClass::Dims
        );
        assert_eq!(balanced(8, [2, 2]).unwrap_err().class(), ErrorClass::Dims);
    }

    #[test]
    fn only_periodic_dimensions_wrap() {
        let grid = Cartesian::new(&[2, 3], &[false, true]).unwrap();
        assert_eq!(grid.coordinates_of(5), Ok(vec![1, 2]));
        assert_eq!(grid.rank_at(&[1, -1]), Ok(5));
        assert!(grid.rank_at(&[2, 0]).is_err());
        assert_eq!(grid.neighbors_of(5), Ok(vec![2, PROC_NULL, 4, 3]));
        assert_eq!(grid.shift(0, 1, i32::MIN), Ok((2, 1)));
    }
}
