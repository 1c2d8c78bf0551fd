//! What the Fortran libraries of `hosts/c/fortran` need beyond C's interface.
//!
//! They call the ordinary entry points. Where the language matters, they first leave word of it
//! for their thread's next call, so that errors and handles are treated as in any other call.

mod attributes;
mod sections;

use std::cell::Cell;

pub use attributes::{Integers, key_callbacks, predefined_attribute};
pub use sections::Copies;

use crate::abi::handle_to_c;
use crate::arguments::Handle;
use crate::calls::conversions::to_int;

/// The language of a call that takes callbacks or an attribute's value.
#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    /// Its attribute values are address-sized integers.
    Fortran,
    /// MPI-1's calls, whose values are default `INTEGER`s.
    OldFortran,
}

thread_local! {
    static CALLER: Cell<Language> = const { Cell::new(Language::C) };
}

/// Says that the next call is from Fortran, with values of `integer_size` bytes, or else 0.
#[unsafe(no_mangle)]
extern "C" fn mica_fortran_caller(integer_size: usize) {
    CALLER.set(match integer_size {
        0 => Language::C,
        4 => Language::OldFortran,
        _ => Language::Fortran,
    });
}

impl Language {
    /// That of the present call. Ask once, and before anything that may run a callback.
    pub fn of_call() -> Self {
        CALLER.replace(Self::C)
    }

    /// What a callback in this language gets for a handle. An integer is the low half.
    pub fn handle(self, raw: u32) -> usize {
        match self {
            Self::C => handle_to_c(raw),
            _ => to_int(Handle::<()>::new(raw, "handle")) as usize,
        }
    }
}
