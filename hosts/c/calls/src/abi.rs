//! Which of the two ABIs this library has, and the values that depend on it.

/// A binary interface to MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Abi {
    /// The standard ABI of MPI 5.0, whose handles are pointers.
    Standard,
    /// The ABI of MPICH and its relatives, whose handles are `int`s.
    Mpich,
}

// SAFETY: each library that links this crate defines this constant, with this type.
unsafe extern "Rust" {
    safe static MICA_ABI: Abi;
}

impl Abi {
    /// The ABI of the library that this code is linked into.
    #[inline]
    pub(crate) fn current() -> Self {
        MICA_ABI
    }

    /// Chooses by the current ABI.
    #[inline]
    pub(crate) fn pick<T: Copy>(standard: T, mpich: T) -> T {
        match Self::current() {
            Self::Standard => standard,
            Self::Mpich => mpich,
        }
    }
}

/// A constant of `mpi.h`.
#[derive(Clone, Copy, Debug)]
pub struct Constant {
    /// The value in the standard ABI.
    pub standard: i64,
    /// The value in MPICH's ABI.
    pub mpich: i64,
}

impl Constant {
    #[inline]
    pub(crate) fn get(self) -> i64 {
        Abi::pick(self.standard, self.mpich)
    }

    #[inline]
    pub(crate) fn int(self) -> i32 {
        self.get() as i32
    }

    #[inline]
    pub(crate) fn handle(self) -> u32 {
        self.get() as u32
    }
}
