//! What the Fortran libraries of `hosts/c/fortran` need beyond C's interface.
//!
//! They call the ordinary entry points. Where the language matters, they first leave word of it
//! for their thread's next call, so that errors and handles are treated as in any other call.

mod attributes;
mod integers;
mod language;
mod sections;

pub use attributes::{key_callbacks, predefined_attribute};
pub use integers::Integers;
pub use language::Language;
pub use sections::Copies;
