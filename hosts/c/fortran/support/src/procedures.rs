//! Procedures that only Fortran has: predefined callbacks, and what other MPIs' modules contain.

use crate::{Argument, Array};

/// `MPI_COMM_DUP_FN` and its kin, for attribute values of type `T`.
pub extern "C" fn dup_fn<T: Copy>(
    _owner: Argument,
    _keyval: Argument,
    _extra_state: Argument,
    value: Argument,
    copy: Argument,
    flag: Argument,
    ierror: Argument,
) {
    copy.set(value.get::<T>());
    flag.set(1_i32);
    ierror.report(0);
}

/// `MPI_COMM_NULL_COPY_FN` and its kin.
pub extern "C" fn null_copy_fn(
    _owner: Argument,
    _keyval: Argument,
    _extra_state: Argument,
    _value: Argument,
    _copy: Argument,
    flag: Argument,
    ierror: Argument,
) {
    flag.set(0_i32);
    ierror.report(0);
}

/// `MPI_COMM_NULL_DELETE_FN` and its kin.
pub extern "C" fn null_delete_fn(
    _owner: Argument,
    _keyval: Argument,
    _value: Argument,
    _extra_state: Argument,
    ierror: Argument,
) {
    ierror.report(0);
}

/// `MPI_F_sync_reg`, which works by being called, and `MPI_CONVERSION_FN_NULL`, which never is.
pub extern "C" fn nothing() {}

/// `==` between handles, or between a handle and an integer.
pub extern "C" fn equal(a: Argument, b: Argument) -> i32 {
    (a.get::<i32>() == b.get::<i32>()).into()
}

/// `/=` likewise.
pub extern "C" fn unequal(a: Argument, b: Argument) -> i32 {
    1 - equal(a, b)
}

/// `MPI_Sizeof` for a type of `BYTES` bytes.
pub extern "C" fn size_is<const BYTES: i32>(_x: Argument, size: Argument, ierror: Argument) {
    size.set(BYTES);
    ierror.report(0);
}

/// `MPI_Sizeof` for any type.
pub extern "C" fn size_of_element(descriptor: Argument, size: Argument, ierror: Argument) {
    size.set(Array::new(descriptor).element_size() as i32);
    ierror.report(0);
}

/// How gfortran copies a polymorphic value of `WORDS` integers.
pub extern "C" fn copy<const WORDS: usize>(from: Argument, to: Argument) {
    to.set(from.get::<[i32; WORDS]>());
}

/// What gfortran knows of a derived type when it is the dynamic type of a `class(*)` variable.
#[repr(C)]
pub struct TypeTable {
    hash: i32,
    size: usize,
    parent: usize,
    initial: &'static i32,
    copy: extern "C" fn(Argument, Argument),
    finalizer: usize,
    deallocator: usize,
}

impl TypeTable {
    /// The table for a type of `WORDS` integers, which start as `initial`.
    pub const fn new<const WORDS: usize>(hash: i32, initial: &'static [i32; WORDS]) -> Self {
        Self {
            hash,
            size: WORDS * size_of::<i32>(),
            parent: 0,
            initial: &initial[0],
            copy: copy::<WORDS>,
            finalizer: 0,
            deallocator: 0,
        }
    }
}
