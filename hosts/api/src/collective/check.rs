//! The checks that several collectives share.

use crate::error::error;
use crate::{Communicator, PROC_NULL, ROOT, Rank, Result};

/// What a process does in a collective that has a root.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Root,
    Member,
    /// In the root's group of an intercommunicator, but not the root.
    Bystander,
}

impl Role {
    #[inline]
    pub fn of(comm: &Communicator, root: Rank) -> Result<Self> {
        let inter = comm.is_inter();
        match root {
            ROOT if inter => Ok(Self::Root),
            PROC_NULL if inter => Ok(Self::Bystander),
            _ if !inter && root == comm.rank() => Ok(Self::Root),
            _ if comm.peers().has_rank(root) => Ok(Self::Member),
            _ => {
                let last = comm.peer_count() - 1;
                Err(error!(
                    Root,
                    "root is {root}, but the ranks of comm are 0 to {last}"
                ))
            }
        }
    }
}

/// The buffer called `name`, which this process must give.
#[inline]
pub(super) fn required<'a, T>(buffer: &'a Option<T>, name: &str) -> Result<&'a T> {
    buffer.as_ref().ok_or_else(|| {
        error!(
            Buffer,
            "{name} is needed at this process: it cannot be left out or MPI_IN_PLACE"
        )
    })
}

/// An intercommunicator has no in-place forms, as a process's data is not part of its result.
#[inline]
pub(super) fn check_in_place<T>(comm: &Communicator, send: &Option<T>) -> Result<()> {
    match comm.is_inter() {
        true => required(send, "sendbuf").map(drop),
        false => Ok(()),
    }
}
