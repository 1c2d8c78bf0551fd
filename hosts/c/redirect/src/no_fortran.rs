//! Stands in for MPICH's library of Fortran bindings, which needs much of MPICH's insides.
//!
//! Compiler wrappers link that library into C programs too, and those must load. A call from
//! Fortran ends the program with a message.
#![no_std]

use core::ffi::{CStr, c_char};

#[link(name = "c")]
unsafe extern "C" {
    fn dprintf(descriptor: i32, format: *const c_char, ...) -> i32;
    safe fn exit(status: i32) -> !;
}

fn refuse(function: &CStr) -> ! {
    let format = c"mica: %s was called from Fortran, and Mica has no Fortran bindings\n";
    // SAFETY: the format takes one C string.
    unsafe { dprintf(2, format.as_ptr(), function.as_ptr()) };
    exit(1)
}

include!(concat!(env!("OUT_DIR"), "/fortran_names.rs"));

/// Nothing above can panic, but a library without `std` must name a handler.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(1)
}
