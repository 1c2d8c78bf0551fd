//! An address, a count and a datatype, checked together.

use mica::{Datatype, ErrorClass, raw};

use super::{Address, Handle, Int};
use crate::constants::MPI_IN_PLACE;
use crate::failure::{Failure, Result};
use crate::objects::Type;

impl Int {
    /// This many elements of a committed `datatype`, if memory could hold them.
    #[inline(always)]
    pub fn items(self, datatype: Handle<Type>) -> Result<(usize, &'static Datatype)> {
        let count = self.count()?;
        // Programs pass the null datatype for a buffer that they do not use.
        if count == 0 && datatype.is_null() {
            return Ok((0, mica::Predefined::Byte.datatype()));
        }
        let datatype = datatype.committed()?;
        if count.saturating_mul(datatype.size()) > isize::MAX as usize {
            return Err(self.invalid(ErrorClass::Count, "must not exceed the address space"));
        }
        Ok((count, datatype))
    }
}

impl Address {
    /// The buffer of `count` elements of `datatype` that starts here.
    #[inline(always)]
    pub fn buffer(self, count: Int, datatype: Handle<Type>) -> Result<raw::Buffer<'static>> {
        self.block(0, count, datatype)
    }

    /// Like [`buffer`](Self::buffer), `displacement` bytes further on.
    #[inline(always)]
    pub fn block(
        self,
        displacement: isize,
        count: Int,
        datatype: Handle<Type>,
    ) -> Result<raw::Buffer<'static>> {
        let (count, datatype) = count.items(datatype)?;
        let buffer = raw::Buffer::new(self.raw().wrapping_offset(displacement), count, datatype);
        if self.is_special() {
            self.check_special(buffer)?;
        }
        Ok(buffer)
    }

    /// Checks a buffer at null or `MPI_IN_PLACE`. Null is `MPI_BOTTOM`, which serves
    /// where the displacement or the datatype holds an address.
    #[cold]
    fn check_special(self, buffer: raw::Buffer<'_>) -> Result {
        const LOWEST_ADDRESS: isize = 4096;
        let start = buffer
            .address
            .wrapping_offset(buffer.datatype.true_lower_bound());
        let problem = if buffer.size() == 0 {
            return Ok(());
        } else if self.is(MPI_IN_PLACE) {
            "is MPI_IN_PLACE, which is not allowed here"
        } else if self.raw().is_null() && (start.addr() as isize) < LOWEST_ADDRESS {
            "is a null pointer, but the count is not 0"
        } else {
            return Ok(());
        };
        Err(Failure::argument(ErrorClass::Buffer, self.name, problem))
    }
}
