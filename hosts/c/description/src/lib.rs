//! The one description of Mica's C interface, and everything that is derived from it.
//!
//! `functions.txt` and `constants.txt` beside this crate hold the facts and explain their own
//! notation. Build scripts call this crate; a mistake in those files fails the build with a panic.

mod constants;
mod coverage;
mod functions;
mod header;
mod kind;
mod rust;

pub use constants::{Constant, constants};
pub use coverage::coverage_page;
pub use functions::{Argument, Function, callbacks, functions};
pub use header::header;
pub use kind::Kind;
pub use rust::{rust_constants, rust_entry_points, rust_fortran_refusals};

/// The lines of a description file that say something, each with the heading of its section.
fn lines(text: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let mut section = "";
    text.lines().filter_map(move |line| {
        if let Some(heading) = line.strip_prefix('[') {
            section = heading.trim_end_matches(']');
            return None;
        }
        (!line.is_empty() && !line.starts_with('#')).then_some((section, line))
    })
}
