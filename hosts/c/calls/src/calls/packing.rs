//! Packing into the program's own buffers (MPI 5.0, sections 5.2 and 5.3).

use mica::ErrorClass;

use super::blocks::Items;
use crate::arguments::{Address, Handle, Int, IntPtr};
use crate::failure::{Failure, Result};
use crate::objects::{Comm, Type};

/// A buffer of packed data, its size in bytes, and the position in it.
pub struct Cursor(pub Address, pub Int, pub IntPtr);

impl Cursor {
    /// Lends `work` what lies from the position on, and moves on by as many bytes as it used.
    fn advance(self, work: impl FnOnce(*mut [u8]) -> mica::Result<usize>) -> Result {
        let Self(buffer, size, place) = self;
        let position = place.at(0)?;
        let start = position.length()?;
        let (rest, length) = match size.count()?.checked_sub(start) {
            Some(0) => (std::ptr::dangling_mut(), 0),
            Some(length) => (buffer.required::<u8>()?.wrapping_add(start), length),
            None => {
                let problem = format!("{} is {}", size.name, size.value);
                return Err(position.invalid(ErrorClass::Arg, &problem));
            }
        };
        let used = work(std::ptr::slice_from_raw_parts_mut(rest, length))?;
        place.set((start + used) as i64)
    }
}

/// Stores the size of `count` items of `each` bytes.
fn return_size(count: Int, each: usize, size: IntPtr) -> Result {
    let bytes = count.count()?.checked_mul(each);
    size.set_or_undefined(bytes.and_then(|bytes| bytes.try_into().ok()))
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

pub fn pack(input: Items, output: Cursor, comm: Handle<Comm>) -> Result {
    comm.get()?;
    let input = input.buffer()?;
    // SAFETY: MPI requires valid buffers, and this call ends before it returns.
    output.advance(|room| unsafe { input.pack_all(&mut *room) })
}

pub fn unpack(input: Cursor, output: Items, comm: Handle<Comm>) -> Result {
    comm.get()?;
    let output = output.buffer()?;
    // SAFETY: MPI requires valid buffers, and this call ends before it returns.
    input.advance(|packed| unsafe { output.unpack_all(&*packed) })
}

pub fn pack_size(count: Int, datatype: Handle<Type>, comm: Handle<Comm>, size: IntPtr) -> Result {
    comm.get()?;
    return_size(count, datatype.datatype()?.size(), size)
}

pub fn pack_external(datarep: Address, input: Items, output: Cursor) -> Result {
    check_representation(datarep)?;
    let input = input.buffer()?;
    // SAFETY: MPI requires valid buffers, and this call ends before it returns.
    output.advance(|room| unsafe { input.pack_external(&mut *room) })
}

pub fn unpack_external(datarep: Address, input: Cursor, output: Items) -> Result {
    check_representation(datarep)?;
    let output = output.buffer()?;
    // SAFETY: MPI requires valid buffers, and this call ends before it returns.
    input.advance(|packed| unsafe { output.unpack_external(&*packed) })
}

pub fn pack_external_size(
    datarep: Address,
    count: Int,
    datatype: Handle<Type>,
    size: IntPtr,
) -> Result {
    check_representation(datarep)?;
    return_size(count, datatype.datatype()?.external_size(), size)
}
