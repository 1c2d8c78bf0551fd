//! `libmpi_abi.so.1`: the entry points of `mica-c`, with the standard ABI of MPI 5.0.

#[unsafe(no_mangle)]
static MICA_ABI: mica_c::Abi = mica_c::Abi::Standard;

/// The one function that the description withholds from the other libraries.
#[unsafe(no_mangle)]
extern "C" fn MPI_Session_init() -> i32 {
    mica_c::unsupported("MPI_Session_init", "Sessions", mica_c::NO_OWNER)
}
