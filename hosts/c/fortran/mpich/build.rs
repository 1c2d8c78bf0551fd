//! Generates the library, and the sources that are installed with it.

use mica_fortran_generator::{Abi, build};

fn main() -> std::io::Result<()> {
    build(Abi::Mpich, "libmpifort.so.12", "libmpi.so.12")
}
