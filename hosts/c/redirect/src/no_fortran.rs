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

/// What stands for `MPI_IN_PLACE` and its kin in the module `mpi_f08`, with sizes in words.
macro_rules! markers {
    ($($name:ident: $words:literal,)*) => {$(
        #[unsafe(no_mangle)]
        static $name: [i32; $words] = [0; $words];
    )*};
}

markers! {
    MPIR_F08_MPI_BOTTOM: 1,
    MPIR_F08_MPI_IN_PLACE: 1,
    MPIR_F08_MPI_STATUS_IGNORE_OBJ: 5,
    MPIR_F08_MPI_STATUSES_IGNORE_OBJ: 5,
}

include!(concat!(env!("OUT_DIR"), "/fortran_names.rs"));

/// Nothing above can panic, but a library without `std` must name a handler.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(1)
}
