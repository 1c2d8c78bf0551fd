//! Generates the library, and the sources that are installed with it.

use mica_fortran_generator::{Abi, build};

fn main() -> std::io::Result<()> {
    build(Abi::OpenMpi, "libmpi_mpifh.so.40", "libmpi.so.40")
}
