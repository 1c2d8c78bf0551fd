//! Integers that differ between the languages: indices, and MPI-1's short addresses.

use crate::Argument;

/// `MPI_UNDEFINED`, in every ABI.
const UNDEFINED: i32 = -32766;

/// Makes the indices that a completion call returns count from 1.
pub struct Indices {
    count: Option<Argument>,
    indices: Argument,
}

impl Indices {
    /// The one index that `MPI_Waitany` and its kin return.
    #[inline]
    pub fn one(index: Argument) -> Self {
        index.set(UNDEFINED);
        Self {
            count: None,
            indices: index,
        }
    }

    /// The `count` indices that `MPI_Waitsome` and its kin return.
    #[inline]
    pub fn some(count: Argument, indices: Argument) -> Self {
        count.set(UNDEFINED);
        Self {
            count: Some(count),
            indices,
        }
    }

    /// What to pass to C.
    #[inline]
    pub fn c(&mut self) -> Argument {
        self.indices
    }
}

impl Drop for Indices {
    #[inline]
    fn drop(&mut self) {
        let count = self.count.map_or(1, Argument::get::<i32>);
        for position in 0..count.max(0) as usize {
            let index = self.indices.at::<i32>(position);
            if index != UNDEFINED {
                self.indices.set_at(position, index + 1);
            }
        }
    }
}

/// An address-sized result that Fortran gets as a default `INTEGER`.
pub struct Narrow(Argument, i64);

impl Narrow {
    /// Room for C's result. If C stores nothing, `result` keeps its value.
    pub fn new(result: Argument) -> Self {
        Self(result, result.get::<i32>().into())
    }

    /// What to pass to C.
    pub fn c(&mut self) -> Argument {
        Argument::of(&mut self.1)
    }
}

impl Drop for Narrow {
    fn drop(&mut self) {
        self.0.set(self.1 as i32);
    }
}

/// Default `INTEGER`s that C reads as addresses.
pub struct Widened(Vec<i64>);

impl Widened {
    /// Reads `count` of them.
    pub fn new(array: Argument, count: i32) -> Self {
        let values = (0..count).map(|index| array.at::<i32>(index as usize).into());
        Self(values.collect())
    }

    /// What to pass to C.
    pub fn c(&mut self) -> Argument {
        Argument::of(self.0.as_mut_slice())
    }
}
