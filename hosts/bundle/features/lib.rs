//! No code, only dependencies.
//!
//! Cargo compiles a crate once for each set of features that it is asked for. Both nested builds
//! include this package, which turns on what either would, so that they share `abi_stable` and the
//! framework. If it falls behind, the only harm is a slower first build.
