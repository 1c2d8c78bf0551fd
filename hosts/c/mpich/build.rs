//! Names the library as programs ask for it.

fn main() {
    // Binding the library's own references at link time saves the loader some 700 look-ups, and
    // keeps it whole in a process that has also loaded the other ABI's library.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmpi.so.12,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");
}
