//! What this crate calls in the C library. The `mica_` names are those of its module `fortran`.

use std::ffi::{CStr, c_char};

use crate::Argument;
use crate::descriptor::Dimension;

// SAFETY: the C library's prototypes. Its handles are at most as wide as a `usize`, and it checks
// them.
unsafe extern "C" {
    pub safe fn PMPI_Type_f2c(datatype: i32) -> usize;
    pub safe fn PMPI_Type_c2f(datatype: usize) -> i32;
    pub safe fn PMPI_Type_free(datatype: &mut usize) -> i32;

    safe fn mica_fortran_caller(integer_size: usize);
    pub fn mica_fortran_copies(state: *mut u8, act: Option<unsafe extern "C" fn(*mut u8, u32)>);
    pub fn mica_fortran_section(
        function: *const c_char,
        owner: usize,
        count: i64,
        datatype: &mut usize,
        dimensions: *const Dimension,
        rank: usize,
    ) -> i32;
    fn mica_fortran_bad_buffer(
        function: *const c_char,
        owner: usize,
        problem: *const c_char,
    ) -> i32;
}

/// Tells the C library that the next call's attribute value or callbacks are Fortran's.
pub struct Caller(());

impl Caller {
    /// Tells the C library that the next call is from Fortran. `integer_size` is that of the call's
    /// attribute values.
    pub fn new(integer_size: usize) -> Self {
        mica_fortran_caller(integer_size);
        Self(())
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        mica_fortran_caller(0);
    }
}

/// What it takes to fail a call before it reaches C.
#[derive(Clone, Copy)]
pub struct Call {
    /// The function's name.
    pub name: &'static CStr,
    /// The C handle whose error handler is in charge, or 0.
    pub owner: usize,
    /// Where the error code goes.
    pub ierror: Argument,
}

impl Call {
    pub(crate) fn bad_buffer(self, problem: &CStr) {
        // SAFETY: two C strings.
        let code =
            unsafe { mica_fortran_bad_buffer(self.name.as_ptr(), self.owner, problem.as_ptr()) };
        self.ierror.report(code);
    }
}
