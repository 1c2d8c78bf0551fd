//! Which ABI this library has, and the values that depend on it.

/// A binary interface to MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Abi {
    /// The standard ABI of MPI 5.0, whose handles are numbers of a pointer's width.
    Standard,
    /// The ABI of MPICH and its relatives, whose handles are `int`s.
    Mpich,
    /// The ABI of Open MPI 3 to 5, whose handles are addresses.
    OpenMpi,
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
    pub(crate) fn pick<T: Copy>(standard: T, mpich: T, open_mpi: T) -> T {
        match Self::current() {
            Self::Standard => standard,
            Self::Mpich => mpich,
            Self::OpenMpi => open_mpi,
        }
    }

    /// The name in a sentence.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Standard => "standard ABI",
            Self::Mpich => "MPICH's ABI",
            Self::OpenMpi => "Open MPI's ABI",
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
    /// The value in Open MPI's ABI; for a handle, the number that Mica has for it there.
    pub open_mpi: i64,
}

impl Constant {
    #[inline]
    pub(crate) const fn value_in(self, abi: Abi) -> i64 {
        match abi {
            Abi::Standard => self.standard,
            Abi::Mpich => self.mpich,
            Abi::OpenMpi => self.open_mpi,
        }
    }

    #[inline]
    pub(crate) fn get(self) -> i64 {
        self.value_in(Abi::current())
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

/// Exports one of the standard's predefined attribute callbacks, for an ABI in which it is a symbol.
#[macro_export]
macro_rules! predefined_callback {
    (delete $name:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            0
        }
    };
    (do_not_copy $name:ident) => {
        $crate::predefined_callback!($name, false);
    };
    (duplicate $name:ident) => {
        $crate::predefined_callback!($name, true);
    };
    ($name:ident, $copies:literal) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            _object: usize,
            _keyval: i32,
            _extra_state: usize,
            value: usize,
            copy: *mut usize,
            flag: *mut i32,
        ) -> i32 {
            // SAFETY: a copy callback is given places for both results.
            unsafe {
                if $copies {
                    *copy = value;
                }
                *flag = i32::from($copies);
            }
            0
        }
    };
}

/// Exports the variables by which C recognises Fortran's `MPI_STATUS_IGNORE` and its kin. They are
/// null until a Fortran library sets them.
#[macro_export]
macro_rules! fortran_status_pointers {
    () => {
        $crate::fortran_status_pointers! {
            MPI_F_STATUS_IGNORE MPI_F_STATUSES_IGNORE MPI_F08_STATUS_IGNORE MPI_F08_STATUSES_IGNORE
        }
    };
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        static mut $name: usize = 0;
    )+};
}
