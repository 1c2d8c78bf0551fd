//! `libmpi.so.12`: the entry points of `mica-c`, with MPICH's ABI, and the symbols that only
//! programs built for MPICH need.

use mica_c::{Abi, constants};

#[unsafe(no_mangle)]
static MICA_ABI: Abi = Abi::Mpich;

// MPICH's header declares these pointers as variables.
#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: i64 = constants::MPI_UNWEIGHTED.mpich;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: i64 = constants::MPI_WEIGHTS_EMPTY.mpich;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: i64 = constants::MPI_T_PVAR_ALL_HANDLES.mpich;

mica_c::fortran_status_pointers!();
// What MPICH's header means by `MPI_COMM_DUP_FN` and its kin.
mica_c::predefined_callback!(duplicate MPIR_Dup_fn);
