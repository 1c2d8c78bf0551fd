//! Small collectives with which Mica itself sets things up.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::allgather_bytes;
use crate::{Communicator, Error, ErrorClass, Op, Result};

/// Every process's `own`, by rank.
pub(crate) fn exchange<T: FromBytes + IntoBytes + Immutable>(
    comm: &Communicator,
    own: T,
) -> Result<Vec<T>> {
    let all = comm
        .engine()
        .block_on(allgather_bytes(comm, own.as_bytes().to_vec()))?;
    Ok(all
        .chunks(size_of::<T>())
        .filter_map(|one| T::read_from_bytes(one).ok())
        .collect())
}

/// Turns one process's failure into everyone's, so that none goes on to wait for it.
pub(crate) fn all_or_none<T>(comm: &Communicator, class: ErrorClass, own: Result<T>) -> Result<T> {
    let mut failed = if own.is_ok() { -1 } else { comm.rank() };
    comm.all_reduce_in_place(&mut failed, &Op::MAX)?;
    let own = own?;
    match failed {
        -1 => Ok(own),
        rank => Err(Error::new(
            class,
            format!("rank {rank} could not set up its part"),
        )),
    }
}
