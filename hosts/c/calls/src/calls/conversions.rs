//! Handles as integers. Every handle of Mica's fits in one as it is, but Open MPI's ABI fixes
//! other numbers for the predefined ones.

use crate::abi::handle_to_c;
use crate::arguments::{Handle, Int};
use crate::{Abi, Constant, open_mpi};

pub fn to_int<T>(handle: Handle<T>) -> i32 {
    match Abi::current() {
        Abi::OpenMpi => open_mpi::to_fortran(handle.raw),
        Abi::Standard | Abi::Mpich => handle.raw as i32,
    }
}

pub fn from_int(number: Int, null: Constant) -> usize {
    handle_to_c(match Abi::current() {
        Abi::OpenMpi => open_mpi::from_fortran(number.int(), null.handle()),
        Abi::Standard | Abi::Mpich => number.int() as u32,
    })
}
