//! Mica's handles as C and Fortran hold them.

use crate::{Abi, open_mpi};

/// Mica's handle for what a C program holds. Nothing is read through it, so it may be garbage.
#[inline(always)]
pub fn handle_from_c(handle: usize) -> u32 {
    match Abi::current() {
        Abi::OpenMpi => open_mpi::from_c(handle),
        Abi::Standard | Abi::Mpich => handle as u32,
    }
}

/// What a C program holds for one of Mica's handles. An `int` handle is the low half.
#[inline(always)]
pub fn handle_to_c(handle: u32) -> usize {
    match Abi::current() {
        Abi::OpenMpi => open_mpi::to_c(handle),
        Abi::Standard | Abi::Mpich => handle as usize,
    }
}

/// What a Fortran program holds for one of Mica's handles.
pub fn handle_to_fortran(handle: u32) -> i32 {
    match Abi::current() {
        Abi::OpenMpi => open_mpi::to_fortran(handle),
        Abi::Standard | Abi::Mpich => handle as i32,
    }
}
