//! The constants of `mpi.h`, with their values in each ABI.

use crate::Constant;

include!(concat!(env!("OUT_DIR"), "/constants.rs"));
