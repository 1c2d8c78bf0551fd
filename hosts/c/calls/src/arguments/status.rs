//! `MPI_Status`, which is an array of `int`s in every ABI.

use mica::{ErrorClass, Status};

use super::{Address, rank_to_c};
use crate::Abi;
use crate::constants::{
    MPI_ANY_TAG, MPI_F_ERROR, MPI_F_SOURCE, MPI_F_STATUS_SIZE, MPI_F_TAG, MPI_STATUS_IGNORE,
};
use crate::failure::{Failure, Result};

/// A pointer to one status or to an array of them.
#[derive(Clone, Copy)]
pub struct StatusPtr(pub Address);

/// Where the private `int`s are. As in MPICH, the first has the low half of the byte count, and
/// the second has the high half above a bit that says "cancelled". Open MPI has a whole `int` for
/// that, and then a `size_t`, which some programs read.
#[inline]
fn private() -> usize {
    Abi::pick(3, 0, 3)
}

/// Where Open MPI's byte count is, in units of its size.
const OPEN_MPI_BYTES: usize = 2;

impl StatusPtr {
    #[inline]
    pub fn is_ignored(self) -> bool {
        self.0.is(MPI_STATUS_IGNORE) || self.0.raw().is_null()
    }

    /// The fields of a status that the call cannot do without.
    pub fn fields(self) -> Result<Address> {
        if self.is_ignored() {
            let problem = "is null or MPI_STATUS_IGNORE";
            return Err(Failure::argument(ErrorClass::Arg, self.0.name, problem));
        }
        Ok(self.0)
    }

    /// Element `index` of an array, which is ignored if the array is.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        if self.is_ignored() {
            return self;
        }
        let offset = index * MPI_F_STATUS_SIZE.get() as usize * size_of::<i32>();
        Self(self.0.offset(offset as isize))
    }

    /// Stores all but the error field, which only calls that complete several requests change.
    #[inline(always)]
    pub fn set(self, status: &Status) -> Result {
        if self.is_ignored() {
            return Ok(());
        }
        let tag = if status.tag == mica::ANY_TAG {
            MPI_ANY_TAG.int()
        } else {
            status.tag
        };
        self.0
            .write(MPI_F_SOURCE.get() as usize, rank_to_c(status.source))?;
        self.0.write(MPI_F_TAG.get() as usize, tag)?;
        self.set_private(status.bytes, status.cancelled)
    }

    /// Stores the outcome of a receive. One that was truncated has a status too.
    #[inline(always)]
    pub fn report(self, outcome: mica::Result<Status>) -> Result {
        match outcome {
            Ok(status) => self.set(&status),
            Err(error) => Err(self.report_error(error)),
        }
    }

    #[cold]
    fn report_error(self, error: mica::Error) -> Failure {
        let stored = error.status().map_or(Ok(()), |status| self.set(&status));
        stored.err().unwrap_or_else(|| error.into())
    }

    #[inline(always)]
    pub fn set_error(self, code: i32) -> Result {
        if self.is_ignored() {
            Ok(())
        } else {
            self.0.write(MPI_F_ERROR.get() as usize, code)
        }
    }

    /// Stores the status that a null or inactive request has.
    #[inline(always)]
    pub fn set_empty(self) -> Result {
        self.set(&Status::EMPTY)?;
        self.set_error(0)
    }

    #[inline]
    pub fn set_private(self, bytes: usize, cancelled: bool) -> Result {
        if Abi::current() == Abi::OpenMpi {
            self.0.write(private(), i32::from(cancelled))?;
            return self.0.write(OPEN_MPI_BYTES, bytes);
        }
        let high = ((bytes >> 32) as u32) << 1 | u32::from(cancelled);
        self.0.write(private(), bytes as u32)?;
        self.0.write(private() + 1, high)
    }

    /// The status that was stored here.
    pub fn get(self) -> Result<Status> {
        let fields = self.fields()?;
        let low: u32 = fields.read(private())?;
        let high: u32 = fields.read(private() + 1)?;
        let (bytes, cancelled) = match Abi::current() {
            Abi::OpenMpi => (fields.read(OPEN_MPI_BYTES)?, low != 0),
            _ => ((high as usize >> 1) << 32 | low as usize, high & 1 != 0),
        };
        let source = match fields.read(MPI_F_SOURCE.get() as usize)? {
            source if source == rank_to_c(mica::ANY_SOURCE) => mica::ANY_SOURCE,
            source if source == rank_to_c(mica::PROC_NULL) => mica::PROC_NULL,
            source => source,
        };
        let tag = fields.read(MPI_F_TAG.get() as usize)?;
        Ok(Status {
            source,
            tag: if tag == MPI_ANY_TAG.int() {
                mica::ANY_TAG
            } else {
                tag
            },
            bytes,
            cancelled,
        })
    }
}
