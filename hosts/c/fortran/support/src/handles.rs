//! Handles that are integers in Fortran and pointers in C.

use smallvec::SmallVec;

use crate::Argument;

/// `MPI_Comm_f2c` and `MPI_Comm_c2f`, or their kin.
pub type Translation = (extern "C" fn(i32) -> usize, extern "C" fn(usize) -> i32);

/// Marks a place that C has not written.
const UNSET: usize = usize::MAX;

/// C's form of one handle or of an array of them.
pub struct Handles {
    fortran: Argument,
    c: SmallVec<[usize; 16]>,
    c2f: Option<extern "C" fn(usize) -> i32>,
    is_input: bool,
}

impl Handles {
    /// Handles that C reads.
    #[inline]
    pub fn input(fortran: Argument, count: i64, (f2c, _): Translation) -> Self {
        let c = (0..count).map(|index| f2c(fortran.at(index as usize)));
        Self {
            fortran,
            c: c.collect(),
            c2f: None,
            is_input: true,
        }
    }

    /// Handles that C reads and may replace.
    #[inline]
    pub fn both(fortran: Argument, count: i64, translation: Translation) -> Self {
        let mut handles = Self::input(fortran, count, translation);
        handles.c2f = Some(translation.1);
        handles
    }

    /// Room for handles that C returns.
    #[inline]
    pub fn output(fortran: Argument, count: i64, (_, c2f): Translation) -> Self {
        Self {
            fortran,
            c: SmallVec::from_elem(UNSET, count.max(0) as usize),
            c2f: Some(c2f),
            is_input: false,
        }
    }

    /// What to pass to C.
    #[inline]
    pub fn c(&mut self) -> Argument {
        Argument::of(self.c.as_mut_slice())
    }
}

impl Drop for Handles {
    #[inline]
    fn drop(&mut self) {
        let Some(c2f) = self.c2f else { return };
        for (index, &handle) in self.c.iter().enumerate().filter(|(_, c)| **c != UNSET) {
            let handle = c2f(handle);
            // A handle that stays the same may be a constant, in read-only memory.
            if !self.is_input || self.fortran.at::<i32>(index) != handle {
                self.fortran.set_at(index, handle);
            }
        }
    }
}
