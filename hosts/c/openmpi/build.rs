//! Names the library as programs ask for it, and writes its header and its predefined objects.

use std::path::PathBuf;
use std::{env, fs, io};

use mica_c_description::{Abi, rust_open_mpi_symbols, write_header};

fn main() -> io::Result<()> {
    // Only calls are bound at link time: a predefined object may lie in the executable.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmpi.so.40,-Bsymbolic-functions");
    println!("cargo::rerun-if-changed=build.rs");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    fs::write(out.join("symbols.rs"), rust_open_mpi_symbols())?;
    write_header(Abi::OpenMpi, &out.join("prefix"))
}
