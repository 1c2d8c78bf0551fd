//! The buffers and roots of collectives.

use mica::collective::Blocks;
use mica::raw::{Buffer, Region};
use mica::{Communicator, ErrorClass, Rank};

use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::constants::{MPI_IN_PLACE, MPI_PROC_NULL, MPI_ROOT};
use crate::failure::{Failure, Result};
use crate::objects::Type;

#[inline(always)]
pub fn region(buffer: Address, count: Int, datatype: Handle<Type>) -> Result<Region> {
    Ok(buffer.buffer(count, datatype)?.into())
}

/// The same count for each rank, side by side.
#[inline(always)]
pub fn even(buffer: Address, count: Int, datatype: Handle<Type>) -> Result<Blocks> {
    Ok(Blocks::even(region(buffer, count, datatype)?))
}

/// The `number` blocks of a `v` form.
pub fn varying(
    number: usize,
    buffer: Address,
    counts: IntPtr,
    displacements: IntPtr,
    datatype: Handle<Type>,
) -> Result<Blocks> {
    let block = |index| {
        let (count, displacement) = (counts.at(index)?, displacements.at(index)?.offset());
        // From `MPI_BOTTOM`, a displacement may be an address.
        let count = match displacement {
            0 => buffer.buffer(count, datatype)?.count,
            _ => count.items(datatype)?.0,
        };
        Ok((count, displacement))
    };
    let blocks = (0..number).map(block).collect::<Result<Vec<_>>>()?;
    Ok(Blocks::varying(buffer.raw(), datatype.committed()?, blocks))
}

/// The `number` blocks of a `w` form.
pub fn listed(
    number: usize,
    buffer: Address,
    counts: IntPtr,
    displacements: IntPtr,
    datatypes: HandlePtr<Type>,
) -> Result<Blocks> {
    let block = |index| {
        let count = counts.at(index)?;
        // Programs leave the datatype of an empty block unset.
        if count.value == 0 {
            return Ok(Buffer::bytes(buffer.raw(), 0).into());
        }
        let start = buffer.offset(displacements.at(index)?.offset());
        region(start, count, datatypes.at(index)?)
    };
    Ok(Blocks::listed(
        (0..number).map(block).collect::<Result<_>>()?,
    ))
}

/// Reads a buffer's arguments unless it is `MPI_IN_PLACE`.
#[inline(always)]
pub fn unless_in_place<T>(
    comm: &Communicator,
    buffer: Address,
    read: impl FnOnce() -> Result<T>,
) -> Result<Option<T>> {
    // An intercommunicator has no in-place forms, which `read` will say.
    if buffer.is(MPI_IN_PLACE) && !comm.is_inter() {
        Ok(None)
    } else {
        read().map(Some)
    }
}

/// This process's part in a collective that has a root.
#[derive(Clone, Copy)]
pub struct Part {
    /// As the Rust API takes it.
    pub root: Rank,
    /// Whether it has the root's buffer.
    pub is_root: bool,
    /// Whether it has a buffer as one of the many, as the root of an intracommunicator has too.
    pub is_member: bool,
}

impl Part {
    #[inline(always)]
    pub fn new(comm: &Communicator, root: Int) -> Result<Self> {
        let (root, is_root, is_member) = if (0..comm.peer_count().into()).contains(&root.value) {
            (
                root.int(),
                !comm.is_inter() && root.int() == comm.rank(),
                true,
            )
        } else if comm.is_inter() && root.is(MPI_ROOT) {
            (mica::ROOT, true, false)
        } else if comm.is_inter() && root.is(MPI_PROC_NULL) {
            (mica::PROC_NULL, false, false)
        } else {
            return Err(Failure::rank(
                ErrorClass::Root,
                root.name,
                root.value,
                comm.peer_count(),
            ));
        };
        Ok(Self {
            root,
            is_root,
            is_member,
        })
    }

    /// Whether `buffer` is this process's buffer as one of the many, and not in place.
    pub fn has_own(self, buffer: Address) -> bool {
        self.is_member && !(self.is_root && buffer.is(MPI_IN_PLACE))
    }
}
