//! Reduction operations.

use mica::Datatype;

use super::{Object, Type, kind};
use crate::arguments::{Handle, Width};
use crate::constants::*;
use crate::failure::Result;

/// Gets the input, the input and output, and pointers to the count and to the datatype's handle.
pub type Callback = unsafe extern "C" fn(*const u8, *mut u8, *mut i64, *mut usize);

/// An operation that the program made.
#[derive(Clone, Copy)]
pub struct Op {
    pub callback: Callback,
    /// The type of the callback's count.
    pub width: Width,
    pub commutative: bool,
}

impl Object for Op {
    kind!(Op, "operation", Op, MPI_OP_NULL, Op);
}

impl Op {
    /// The callback is to see the very handle that the program passed for the datatype.
    fn bind(self, handle: u32) -> mica::Op {
        let most = if self.width == Width::Int {
            i32::MAX as usize
        } else {
            usize::MAX
        };
        let hold = Type::hold(handle);
        let apply = move |input: *const u8, inout: *mut u8, count: usize, datatype: &Datatype| {
            let _held = &hold;
            for first in (0..count).step_by(most) {
                let offset = first as isize * datatype.extent();
                let (input, inout) = (input.wrapping_offset(offset), inout.wrapping_offset(offset));
                let mut length = most.min(count - first) as i64;
                // SAFETY: the program gave this function for this purpose. One that expects an
                // `int` finds it at the start of the wider number.
                unsafe { (self.callback)(input, inout, &mut length, &mut (handle as usize)) };
            }
        };
        mica::Op::user(self.commutative, apply)
    }
}

fn predefined(handle: u32) -> Option<mica::Op> {
    Some(match handle {
        _ if handle == MPI_SUM.handle() => mica::Op::SUM,
        _ if handle == MPI_MAX.handle() => mica::Op::MAX,
        _ if handle == MPI_MIN.handle() => mica::Op::MIN,
        _ if handle == MPI_PROD.handle() => mica::Op::PROD,
        _ if handle == MPI_LAND.handle() => mica::Op::LAND,
        _ if handle == MPI_LOR.handle() => mica::Op::LOR,
        _ if handle == MPI_LXOR.handle() => mica::Op::LXOR,
        _ if handle == MPI_BAND.handle() => mica::Op::BAND,
        _ if handle == MPI_BOR.handle() => mica::Op::BOR,
        _ if handle == MPI_BXOR.handle() => mica::Op::BXOR,
        _ if handle == MPI_MINLOC.handle() => mica::Op::MINLOC,
        _ if handle == MPI_MAXLOC.handle() => mica::Op::MAXLOC,
        _ if handle == MPI_REPLACE.handle() => mica::Op::REPLACE,
        _ if handle == MPI_NO_OP.handle() => mica::Op::NO_OP,
        _ => return None,
    })
}

impl Handle<Op> {
    pub fn predefined(self) -> Option<mica::Op> {
        predefined(self.raw)
    }

    /// The operation, to be applied to items of `datatype`.
    #[inline(always)]
    pub fn on(self, datatype: Handle<Type>) -> Result<mica::Op> {
        match predefined(self.raw) {
            Some(op) => Ok(op),
            None => Ok(self.get()?.bind(datatype.raw)),
        }
    }
}
