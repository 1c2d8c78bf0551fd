//! `libmpi_mpifh.so.40`, which also serves as Open MPI's two other Fortran libraries.

include!(concat!(env!("OUT_DIR"), "/library.rs"));
