//! An argument that is passed by reference, as all of Fortran's are.

use std::ptr;

/// The address of an argument. One that comes from the program leads to what the standard says,
/// and one that is made here is only passed on, so reading and writing count as safe.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Argument(pub(crate) *mut u8);

impl Argument {
    /// What an absent optional argument is.
    pub const NULL: Self = Self(ptr::null_mut());

    /// A number in the place of an address, as C takes `MPI_IN_PLACE` or an attribute's value.
    #[inline]
    pub fn word(value: i64) -> Self {
        Self(ptr::with_exposed_provenance_mut(value as usize))
    }

    /// Passes `place` by reference.
    #[inline]
    pub(crate) fn of<T: ?Sized>(place: &mut T) -> Self {
        Self(ptr::from_mut(place).cast())
    }

    /// Whether this lies `offset` bytes into `block`.
    #[inline]
    pub fn is<T>(self, block: *const T, offset: usize) -> bool {
        self.0.addr() == block.addr() + offset
    }

    /// The value.
    #[inline]
    pub fn get<T: Copy>(self) -> T {
        self.at(0)
    }

    #[inline]
    pub(crate) fn at<T: Copy>(self, index: usize) -> T {
        // SAFETY: see the type.
        unsafe { self.0.cast::<T>().add(index).read_unaligned() }
    }

    #[inline]
    pub(crate) fn set<T>(self, value: T) {
        self.set_at(0, value);
    }

    #[inline]
    pub(crate) fn set_at<T>(self, index: usize, value: T) {
        // SAFETY: see the type.
        unsafe { self.0.cast::<T>().add(index).write_unaligned(value) }
    }

    /// Stores an error code in `ierror`, which is optional in `mpi_f08`.
    #[inline]
    pub fn report(self, code: i32) {
        if self != Self::NULL {
            self.set(code);
        }
    }
}
