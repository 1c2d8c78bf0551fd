//! The language in which the present call was made.

use std::cell::Cell;

use crate::handles::{handle_to_c, handle_to_fortran};

/// The language of a call that takes callbacks or an attribute's value.
#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    /// Fortran, whose attribute values are address-sized integers.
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
    /// The language of the present call. Ask once, and before anything that may run a callback.
    pub fn of_call() -> Self {
        CALLER.replace(Self::C)
    }

    /// What a callback in this language gets for a handle. An integer is the low half.
    pub fn handle(self, raw: u32) -> usize {
        match self {
            Self::C => handle_to_c(raw),
            _ => handle_to_fortran(raw) as usize,
        }
    }
}
