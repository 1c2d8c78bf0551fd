//! MPI's C interface over Mica's Rust API. It translates and checks; the logic is in `mica`.
//!
//! A call passes through three steps:
//!
//! 1. An entry point, generated from `hosts/c/description/functions.txt`, wraps each argument with
//!    its name in one of the types of [`arguments`].
//! 2. A function of [`calls`], written once for all ABIs and both widths of count, looks up the
//!    [`objects`] behind the handles and calls the Rust API.
//! 3. If that fails, the entry point hands the failure to the error handler in charge.
//!
//! This crate is compiled once and linked into three libraries, each of which names its [`Abi`].
//! A panic cannot leave an entry point: it ends the process, and the launcher the job. A C++
//! exception from a callback does; see [`exceptions`].
//!
//! # What is trusted
//!
//! Handles, null pointers and numbers are checked. The rest of the standard's contract cannot be:
//! that a pointer leads to as much memory as the other arguments say, for as long as the operation
//! lasts, and that no thread frees an object which another is using. "The caller's contract" in a
//! safety comment means this.

mod abi;
mod arguments;
mod calls;
mod error_codes;
mod exceptions;
mod failure;
mod fortran;
mod objects;
mod open_mpi;
mod other_libraries;
mod process;

pub use abi::{Abi, Constant};
pub use failure::{NO_OWNER, unsupported};
pub use open_mpi::locate_objects;

/// The constants of `mpi.h`, with their values in each ABI.
pub mod constants {
    use crate::Constant;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    unused_variables,
    reason = "generated"
)]
mod entry_points {
    use crate::abi::handle_from_c;
    use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr, StatusPtr, Width};
    use crate::calls::{self, Form};
    use crate::constants;
    use crate::exceptions::enter;
    use crate::failure::{NO_OWNER, finish, unavailable, unsupported};
    use crate::objects::{
        Comm, Errhandler, File, Info, Message, Op, Request, Type as Datatype, Win,
    };
    use mica::Group;

    // No function makes one.
    enum Session {}

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}
