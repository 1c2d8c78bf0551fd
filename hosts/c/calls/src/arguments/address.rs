//! Pointers: to buffers, strings and callbacks.

use std::borrow::Cow;
use std::ffi::CStr;

use mica::{ErrorClass, raw};

use super::{Handle, Int, IntPtr};
use crate::Constant;
use crate::constants::MPI_IN_PLACE;
use crate::failure::{Failure, Result};
use crate::objects::Type;

/// A pointer from the program.
#[derive(Clone, Copy)]
pub struct Address {
    pointer: *mut u8,
    pub name: &'static str,
}

impl Address {
    /// # Safety
    /// `pointer` keeps the caller's contract (see the crate's documentation) for the argument that
    /// it stands for, and the result is used only as that argument.
    #[inline]
    pub unsafe fn new(pointer: *mut u8, name: &'static str) -> Self {
        Self { pointer, name }
    }

    /// The pointer, which may be null.
    #[inline]
    pub fn raw(self) -> *mut u8 {
        self.pointer
    }

    /// The address `bytes` further on in the same argument.
    #[inline]
    pub fn offset(self, bytes: isize) -> Self {
        Self {
            pointer: self.pointer.wrapping_offset(bytes),
            ..self
        }
    }

    /// Whether this is the special address `constant`.
    #[inline]
    pub fn is(self, constant: Constant) -> bool {
        self.pointer.addr() as i64 == constant.get()
    }

    /// The pointer, unless it is null.
    #[inline]
    pub fn required<T>(self) -> Result<*mut T> {
        if self.pointer.is_null() {
            return Err(Failure::argument(
                ErrorClass::Arg,
                self.name,
                "is a null pointer",
            ));
        }
        Ok(self.pointer.cast())
    }

    /// Reads element `index` of the array here.
    #[inline]
    pub fn read<T: Copy>(self, index: usize) -> Result<T> {
        // SAFETY: the caller's contract.
        Ok(unsafe { self.required::<T>()?.add(index).read_unaligned() })
    }

    /// Writes element `index` of the array here.
    #[inline]
    pub fn write<T: Copy>(self, index: usize, value: T) -> Result {
        // SAFETY: the caller's contract.
        unsafe { self.required::<T>()?.add(index).write_unaligned(value) };
        Ok(())
    }

    /// The buffer of `count` elements of `datatype` that starts here.
    #[inline(always)]
    pub fn buffer(self, count: Int, datatype: Handle<Type>) -> Result<raw::Buffer<'static>> {
        self.block(0, count, datatype)
    }

    /// The same, `displacement` bytes further on.
    #[inline(always)]
    pub fn block(
        self,
        displacement: isize,
        count: Int,
        datatype: Handle<Type>,
    ) -> Result<raw::Buffer<'static>> {
        let (count, datatype) = count.items(datatype)?;
        let buffer = raw::Buffer::new(self.pointer.wrapping_offset(displacement), count, datatype);
        // Null and `MPI_IN_PLACE` are next to each other in every ABI.
        if self.pointer.addr().wrapping_add(1) <= 2 {
            self.check_special(buffer)?;
        }
        Ok(buffer)
    }

    /// Null is `MPI_BOTTOM`, which serves where the displacement or the datatype holds an address.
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
        } else if self.pointer.is_null() && (start.addr() as isize) < LOWEST_ADDRESS {
            "is a null pointer, but the count is not 0"
        } else {
            return Ok(());
        };
        Err(Failure::argument(ErrorClass::Buffer, self.name, problem))
    }

    /// The C string here.
    pub fn text(self) -> Result<Cow<'static, str>> {
        // SAFETY: the caller's contract.
        Ok(unsafe { CStr::from_ptr(self.required()?) }.to_string_lossy())
    }

    /// Stores as much of `text` as fits in `capacity` bytes with a terminator; returns its length.
    pub fn set_text(self, text: &str, capacity: usize) -> Result<usize> {
        let length = text.len().min(capacity.saturating_sub(1));
        // SAFETY: the caller's contract gives `capacity` bytes.
        unsafe { self.required::<u8>()?.copy_from(text.as_ptr(), length) };
        self.write(length, 0_u8)?;
        Ok(length)
    }

    /// Stores `text` in a buffer whose size the standard fixes as `capacity`, and its length.
    pub fn return_text(self, text: &str, capacity: Constant, length: IntPtr) -> Result {
        length.set(self.set_text(text, capacity.get() as usize)? as i64)
    }

    /// The function here.
    ///
    /// # Safety
    /// `F` is the `extern "C-unwind"` function pointer type that the standard gives this argument.
    pub unsafe fn function<F: Copy>(self) -> Result<F> {
        // SAFETY: not null, and of the type `F`.
        Ok(unsafe { std::mem::transmute_copy(&self.required::<u8>()?) })
    }
}
