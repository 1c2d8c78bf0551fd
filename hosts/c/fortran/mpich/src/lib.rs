//! `libmpifort.so.12`: the Fortran bindings with the ABI of MPICH and Intel MPI.

include!(concat!(env!("OUT_DIR"), "/library.rs"));
