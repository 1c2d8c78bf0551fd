//! `libmpi.so.40`: the entry points of `mica-c`, with Open MPI's ABI, and the symbols that only
//! programs built for Open MPI need.

use mica_c::{Abi, Constant, constants};

#[unsafe(no_mangle)]
static MICA_ABI: Abi = Abi::OpenMpi;

include!(concat!(env!("OUT_DIR"), "/symbols.rs"));
mica_c::fortran_status_pointers!();

/// The loader runs this after it has relocated everything, and before the code of whatever needs
/// this library.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = locate_objects;

extern "C" fn locate_objects() {
    mica_c::locate_objects(&objects());
}

// Open MPI 4's library of C++ bindings does not load without these.
#[unsafe(no_mangle)]
static mut ompi_errcode_intern_lastused: i32 = 0;
#[unsafe(no_mangle)]
static mut ompi_errcodes_intern: [u64; 15] = [0; 15];
#[unsafe(no_mangle)]
static mut ompi_registered_datareps: [u64; 8] = [0; 8];
