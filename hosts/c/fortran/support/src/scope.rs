//! Sentinels in a process that loads its Fortran code piece by piece, as Python does.
//!
//! Each piece defines `MPI_IN_PLACE` and its kin, and the loader merges them only within one
//! `dlopen`. This library is bound to those of the first piece, and would take a later one's for
//! ordinary buffers. So it makes itself global: later pieces are then bound to its own definitions.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use crate::Argument;

/// A symbol that holds sentinels.
struct Block {
    /// The address of this library's definition.
    own: usize,
    /// The address of the definition that this library is bound to.
    bound: usize,
    bytes: usize,
}

/// Stays empty if the program itself links this library.
static BLOCKS: OnceLock<Vec<Block>> = OnceLock::new();

/// Call as the library loads, with each symbol's name, the address that it is bound to and its size.
pub fn share(symbols: &[(&CStr, usize, usize)]) {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: the names are C strings, and `found` is read only once `dladdr` has filled it.
    let library = unsafe {
        let global = libc::dlopen(ptr::null(), libc::RTLD_LAZY);
        if !libc::dlsym(global, c"mica_comm_eq_".as_ptr()).is_null() {
            return;
        }
        libc::dlerror(); // or the program would find this failure
        if libc::dladdr((&raw const BLOCKS).cast(), found.as_mut_ptr()) == 0 {
            return;
        }
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL;
        libc::dlopen(found.assume_init().dli_fname, flags)
    };
    if library.is_null() {
        return;
    }
    let blocks = symbols.iter().map(|&(name, bound, bytes)| Block {
        // SAFETY: an open library and a C string.
        own: unsafe { libc::dlsym(library, name.as_ptr()) }.addr(),
        bound,
        bytes,
    });
    BLOCKS.get_or_init(|| blocks.filter(|it| it.own != it.bound).collect());
}

/// A sentinel of a later piece as the first piece has it, and anything else as it is.
#[inline]
pub fn merged(argument: Argument) -> Argument {
    BLOCKS
        .get()
        .map_or(argument, |all| translate(all, argument))
}

/// Few programs have a later piece, so the search stays out of every entry point.
#[cold]
fn translate(all: &[Block], argument: Argument) -> Argument {
    let found = all.iter().find_map(|block| {
        let offset = argument.0.addr().wrapping_sub(block.own);
        (offset < block.bytes).then(|| Argument::word((block.bound + offset) as i64))
    });
    found.unwrap_or(argument)
}
