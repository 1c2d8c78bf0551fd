//! Reading and writing statuses (MPI 5.0, sections 3.2.5, 13.3 and 19.3.5).

use crate::Constant;
use crate::arguments::{Address, Handle, Int, IntPtr, StatusPtr};
use crate::constants::{MPI_F_ERROR, MPI_F_SOURCE, MPI_F_STATUS_SIZE, MPI_F_TAG};
use crate::failure::Result;
use crate::objects::Type;

pub fn get_count(status: StatusPtr, datatype: Handle<Type>, count: IntPtr) -> Result {
    count.set_or_undefined(
        status
            .get()?
            .count(datatype.datatype()?)
            .map(|count| count as i64),
    )
}

pub fn get_elements(status: StatusPtr, datatype: Handle<Type>, count: IntPtr) -> Result {
    count.set_or_undefined(
        status
            .get()?
            .elements(datatype.datatype()?)
            .map(|count| count as i64),
    )
}

pub fn test_cancelled(status: StatusPtr, flag: IntPtr) -> Result {
    flag.set(status.get()?.cancelled)
}

fn get_field(status: StatusPtr, field: Constant, value: IntPtr) -> Result {
    value.set(status.fields()?.read::<i32>(field.get() as usize)?)
}

fn set_field(status: StatusPtr, field: Constant, value: Int) -> Result {
    status.fields()?.write(field.get() as usize, value.int())
}

pub fn status_get_source(status: StatusPtr, source: IntPtr) -> Result {
    get_field(status, MPI_F_SOURCE, source)
}

pub fn status_get_tag(status: StatusPtr, tag: IntPtr) -> Result {
    get_field(status, MPI_F_TAG, tag)
}

pub fn status_get_error(status: StatusPtr, error: IntPtr) -> Result {
    get_field(status, MPI_F_ERROR, error)
}

pub fn status_set_source(status: StatusPtr, source: Int) -> Result {
    set_field(status, MPI_F_SOURCE, source)
}

pub fn status_set_tag(status: StatusPtr, tag: Int) -> Result {
    set_field(status, MPI_F_TAG, tag)
}

pub fn status_set_error(status: StatusPtr, error: Int) -> Result {
    set_field(status, MPI_F_ERROR, error)
}

pub fn status_set_cancelled(status: StatusPtr, flag: Int) -> Result {
    status.set_private(status.get()?.bytes, flag.flag())
}

pub fn status_set_elements(status: StatusPtr, datatype: Handle<Type>, count: Int) -> Result {
    let bytes = datatype.datatype()?.size_of_elements(count.count()?);
    status.set_private(bytes, status.get()?.cancelled)
}

/// Copies a status between the languages. Fortran's status is C's, read as an array of integers.
fn copy(from: Address, to: Address) -> Result {
    (0..MPI_F_STATUS_SIZE.get() as usize)
        .try_for_each(|index| to.write::<i32>(index, from.read(index)?))
}

pub fn status_c2f(c_status: StatusPtr, f_status: IntPtr) -> Result {
    copy(c_status.fields()?, f_status.0)
}

pub fn status_f2c(f_status: IntPtr, c_status: StatusPtr) -> Result {
    copy(f_status.0, c_status.fields()?)
}

pub fn between_fortrans(from: IntPtr, to: IntPtr) -> Result {
    copy(from.0, to.0)
}
