//! Packing into the program's own buffers (MPI 5.0, sections 5.2 and 5.3).

use mica::ErrorClass;

use crate::arguments::{Address, Handle, Int, IntPtr};
use crate::failure::{Failure, Result};
use crate::objects::{Comm, Type};

/// The start and length of what lies from `position` on in a buffer of `size` bytes.
fn rest(buffer: Address, size: Int, position: IntPtr) -> Result<(*mut u8, usize)> {
    let position = position.at(0)?;
    let start = position.length()?;
    match size.count()?.checked_sub(start) {
        None => Err(position.invalid(ErrorClass::Arg, &format!("{} is {}", size.name, size.value))),
        Some(0) => Ok((std::ptr::dangling_mut(), 0)),
        Some(length) => Ok((buffer.required::<u8>()?.wrapping_add(start), length)),
    }
}

fn advance(position: IntPtr, bytes: usize) -> Result {
    position.set(position.at(0)?.value + bytes as i64)
}

fn check_representation(datarep: Address) -> Result {
    match &*datarep.text()? {
        "external32" => Ok(()),
        other => {
            let problem = format!("is {other:?}, but must be \"external32\"");
            Err(Failure::argument(
                ErrorClass::UnsupportedDatarep,
                datarep.name,
                problem,
            ))
        }
    }
}

pub fn pack(
    input: Address,
    count: Int,
    datatype: Handle<Type>,
    output: Address,
    size: Int,
    position: IntPtr,
    comm: Handle<Comm>,
) -> Result {
    comm.get()?;
    let input = input.buffer(count, datatype)?;
    let (start, length) = rest(output, size, position)?;
    // SAFETY: the caller's contract.
    advance(position, unsafe {
        input.pack_all(std::slice::from_raw_parts_mut(start, length))
    }?)
}

pub fn unpack(
    input: Address,
    size: Int,
    position: IntPtr,
    output: Address,
    count: Int,
    datatype: Handle<Type>,
    comm: Handle<Comm>,
) -> Result {
    comm.get()?;
    let output = output.buffer(count, datatype)?;
    let (start, length) = rest(input, size, position)?;
    // SAFETY: the caller's contract.
    advance(position, unsafe {
        output.unpack_all(std::slice::from_raw_parts(start, length))
    }?)
}

pub fn pack_size(count: Int, datatype: Handle<Type>, comm: Handle<Comm>, size: IntPtr) -> Result {
    comm.get()?;
    let bytes = count.count()?.checked_mul(datatype.datatype()?.size());
    size.set_or_undefined(bytes.and_then(|bytes| bytes.try_into().ok()))
}

pub fn pack_external(
    datarep: Address,
    input: Address,
    count: Int,
    datatype: Handle<Type>,
    output: Address,
    size: Int,
    position: IntPtr,
) -> Result {
    check_representation(datarep)?;
    let input = input.buffer(count, datatype)?;
    let (start, length) = rest(output, size, position)?;
    // SAFETY: the caller's contract.
    advance(position, unsafe {
        input.pack_external(std::slice::from_raw_parts_mut(start, length))
    }?)
}

pub fn unpack_external(
    datarep: Address,
    input: Address,
    size: Int,
    position: IntPtr,
    output: Address,
    count: Int,
    datatype: Handle<Type>,
) -> Result {
    check_representation(datarep)?;
    let output = output.buffer(count, datatype)?;
    let (start, length) = rest(input, size, position)?;
    // SAFETY: the caller's contract.
    advance(position, unsafe {
        output.unpack_external(std::slice::from_raw_parts(start, length))
    }?)
}

pub fn pack_external_size(
    datarep: Address,
    count: Int,
    datatype: Handle<Type>,
    size: IntPtr,
) -> Result {
    check_representation(datarep)?;
    let bytes = count
        .count()?
        .checked_mul(datatype.datatype()?.external_size());
    size.set_or_undefined(bytes.and_then(|bytes| bytes.try_into().ok()))
}
