//! Handles as integers. Every handle of Mica's fits in one as it is, but Open MPI's ABI fixes
//! other numbers for the predefined ones.

use crate::arguments::{Handle, Int};
use crate::handles::{handle_to_c, handle_to_fortran};
use crate::{Abi, Constant, open_mpi};

pub fn to_int<T>(handle: Handle<T>) -> i32 {
    handle_to_fortran(handle.raw)
}

pub fn from_int(number: Int, null: Constant) -> usize {
    handle_to_c(match Abi::current() {
        Abi::OpenMpi => open_mpi::from_fortran(number.int(), null.handle()),
        Abi::Standard | Abi::Mpich => number.int() as u32,
    })
}
