//! Names the library as programs ask for it, and writes the files that are installed with it.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // Binding the library's own references at link time saves the loader some 700 look-ups, and
    // keeps it whole in a process that has also loaded the other ABI's library.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmpi_abi.so.1,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");

    let prefix = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join("prefix");
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    fs::create_dir_all(&include)?;
    fs::create_dir_all(&lib)?;
    fs::write(include.join("mpi.h"), mica_c_description::header())?;
    (mica_c_redirect::FILES.iter()).try_for_each(|(name, bytes)| fs::write(lib.join(name), bytes))
}
