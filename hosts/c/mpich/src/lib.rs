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
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: i64 = 0;
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: i64 = 0;
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: i64 = 0;
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: i64 = 0;

/// What MPICH's header means by `MPI_COMM_DUP_FN` and its kin.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(
    _object: u32,
    _keyval: i32,
    _extra_state: usize,
    value: usize,
    copy: *mut usize,
    flag: *mut i32,
) -> i32 {
    // SAFETY: a copy callback is given places for both results.
    unsafe { (*copy, *flag) = (value, 1) };
    0
}

/// Programs that can use a GPU ask MPICH whether it takes buffers there. Mica takes none.
macro_rules! gpu_queries {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            0
        }
    )*};
}

gpu_queries! { MPIX_Query_cuda_support MPIX_Query_hip_support MPIX_Query_ze_support }

#[unsafe(no_mangle)]
extern "C" fn MPIX_GPU_query_support(_kind: i32, is_supported: Option<&mut i32>) -> i32 {
    if let Some(answer) = is_supported {
        *answer = 0;
    }
    0
}

/// MPICH's `mpicxx` links its library of C++ bindings into every program, whether or not it uses
/// them, and that library needs these hooks in order to load.
macro_rules! cxx_hooks {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            mica_c::unsupported(stringify!($name), "MPI-2's C++ bindings", mica_c::NO_OWNER)
        }
    )*};
}

cxx_hooks! {
    MPII_Errhandler_set_cxx MPII_Keyval_set_proxy MPII_Op_set_cxx MPIX_Op_create_x
    MPIX_Comm_create_errhandler_x MPIX_File_create_errhandler_x MPIX_Win_create_errhandler_x
}
