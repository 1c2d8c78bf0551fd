//! How a file's processes agree on values, and on failure.

use mica_api::{Communicator, Error, ErrorClass, Op, Result};
use mica_datatype::error;

/// The largest of the processes' values at each index. One process's failure becomes everyone's.
///
/// The message has one length for every `N`, so that `File::refuse` fits any call.
pub(crate) fn agree<const N: usize>(
    comm: &Communicator,
    own: Result<[i64; N]>,
) -> Result<[i64; N]> {
    let mut words = [i64::MIN; 11];
    match &own {
        Ok(values) => words[1..=N].copy_from_slice(values),
        Err(error) => words[0] = (error.class() as i64) << 32 | i64::from(comm.rank()),
    }
    comm.all_reduce_in_place(&mut words, &Op::MAX)?;
    own?;
    let (class, rank) = (words[0] >> 32, words[0] as i32);
    match ErrorClass::ALL.iter().find(|it| **it as i64 == class) {
        Some(&class) => Err(Error::new(
            class,
            format!("{} at rank {rank}", class.description()),
        )),
        None => Ok(std::array::from_fn(|index| words[1 + index])),
    }
}

/// What to bring to an agreement so that rank 0's `values` win.
pub(crate) fn from_first_rank<const N: usize>(comm: &Communicator, values: [i64; N]) -> [i64; N] {
    match comm.rank() {
        0 => values,
        _ => [i64::MIN; N],
    }
}

/// Fails unless an agreement on `[value, !value]` shows that all have the same value.
pub(crate) fn require_same(name: &str, [largest, inverted_smallest]: [i64; 2]) -> Result<()> {
    match largest == !inverted_smallest {
        true => Ok(()),
        false => Err(error!(NotSame, "{name} differs between the processes")),
    }
}
