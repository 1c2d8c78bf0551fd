//! The binary interfaces that Mica has a library for.

/// A binary interface to MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// The standard ABI of MPI 5.0.
    Standard,
    /// The ABI of MPICH, Intel MPI and MVAPICH.
    Mpich,
    /// The ABI of Open MPI 3 to 5.
    OpenMpi,
}

impl Abi {
    /// Every ABI.
    pub const ALL: [Self; 3] = [Self::Standard, Self::Mpich, Self::OpenMpi];
}
