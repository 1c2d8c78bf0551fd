//! Pointers: to buffers, strings and callbacks.

use std::borrow::Cow;
use std::ffi::CStr;

use mica::ErrorClass;

use crate::Constant;
use crate::failure::{Failure, Result};

/// A pointer from the program. It carries the program's promise that the memory is there, so its
/// methods are safe.
#[derive(Clone, Copy)]
pub struct Address {
    pointer: *mut u8,
    pub name: &'static str,
}

impl Address {
    /// # Safety
    /// `pointer` is null or leads to what MPI requires of the argument that it stands for,
    /// and the result is used only as that argument.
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
        // SAFETY: an `Address` leads to as many elements as its argument has.
        Ok(unsafe { self.required::<T>()?.add(index).read_unaligned() })
    }

    /// Reads the first `length` elements of the array here, which may be null if there are none.
    #[inline]
    pub fn elements<T: Copy>(self, length: usize) -> Result<impl Iterator<Item = T> + Clone> {
        let first = if length == 0 {
            std::ptr::dangling_mut()
        } else {
            self.required::<T>()?
        };
        // SAFETY: an `Address` leads to as many elements as its argument has.
        Ok((0..length).map(move |index| unsafe { first.add(index).read_unaligned() }))
    }

    /// Writes element `index` of the array here.
    #[inline]
    pub fn write<T: Copy>(self, index: usize, value: T) -> Result {
        // SAFETY: an `Address` leads to as many elements as its argument has.
        unsafe { self.required::<T>()?.add(index).write_unaligned(value) };
        Ok(())
    }

    /// Whether it may be null or `MPI_IN_PLACE`, which are next to each other in every ABI.
    #[inline(always)]
    pub fn is_special(self) -> bool {
        self.pointer.addr().wrapping_add(1) <= 2
    }

    /// The C string here.
    pub fn c_string(self) -> Result<&'static CStr> {
        // SAFETY: an `Address` of a string leads to one that is terminated.
        Ok(unsafe { CStr::from_ptr(self.required()?) })
    }

    /// The C string here, as UTF-8.
    pub fn text(self) -> Result<Cow<'static, str>> {
        Ok(self.c_string()?.to_string_lossy())
    }

    /// Stores as much of `text` as fits in `capacity` bytes with a terminator; returns its length.
    pub fn set_text(self, text: &str, capacity: usize) -> Result<usize> {
        let length = text.len().min(capacity.saturating_sub(1));
        // SAFETY: an `Address` of a string to fill has `capacity` bytes.
        unsafe { self.required::<u8>()?.copy_from(text.as_ptr(), length) };
        self.write(length, 0_u8)?;
        Ok(length)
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
