//! `libmpi_abi.so.1`: the entry points of `mica-c`, with the standard ABI of MPI 5.0.

#[unsafe(no_mangle)]
static MICA_ABI: mica_c::Abi = mica_c::Abi::Standard;
