//! Array sections with gaps, which a call must treat as if their elements lay side by side.
//!
//! A buffer with its own count and datatype becomes one item of a datatype that has the gaps
//! ([`Typed`]). That copies nothing, and holds however the operation completes. The buffers of
//! collectives share a datatype or hold a block for each peer, and so are copied ([`Copies`]).

use std::{iter, mem, ptr};

use crate::descriptor::Dimension;
use crate::{Argument, Array, Call, c};

/// The bytes of an element, as the innermost dimension, and then the array's own.
fn dimensions(array: Array) -> Vec<Dimension> {
    let bytes = Dimension {
        extent: array.element_size(),
        stride: 1,
    };
    iter::once(bytes).chain(array.dimensions()).collect()
}

/// The address of memory that MPI keeps, such as a window's. Fails the call if it has gaps.
pub fn contiguous(call: Call, descriptor: Argument) -> Option<Argument> {
    let array = Array::new(descriptor);
    if !array.is_contiguous() {
        call.bad_buffer(c"the array is a section with gaps, but this call needs contiguous memory");
        return None;
    }
    Some(array.address())
}

/// A buffer, its count and its datatype.
pub struct Typed {
    /// The first element.
    pub address: Argument,
    count: i64,
    datatype: i32,
    /// The C handle of the datatype, if it was made here.
    made: Option<usize>,
}

impl Typed {
    /// Gives `None` if it has failed the call.
    pub fn new(call: Call, descriptor: Argument, count: i64, datatype: Argument) -> Option<Self> {
        let (array, datatype) = (Array::new(descriptor), datatype.get());
        let made = match array.is_contiguous() || count <= 0 {
            true => None,
            false => Some(Self::with_gaps(call, descriptor, count, datatype)?),
        };
        Some(Self {
            address: array.address(),
            count: made.map_or(count, |_| 1),
            datatype: made.map_or(datatype, |it| c::PMPI_Type_c2f(it)),
            made,
        })
    }

    /// The C handle of a new datatype for `count` items in the section.
    fn with_gaps(call: Call, descriptor: Argument, count: i64, datatype: i32) -> Option<usize> {
        let dimensions = dimensions(Array::new(descriptor));
        let mut datatype = c::PMPI_Type_f2c(datatype);
        // SAFETY: a C string, and an array with its length.
        let code = unsafe {
            c::mica_fortran_section(
                call.name.as_ptr(),
                call.owner,
                count,
                &mut datatype,
                dimensions.as_ptr(),
                dimensions.len(),
            )
        };
        if code != 0 {
            call.ierror.report(code);
            return None;
        }
        Some(datatype)
    }

    /// The count, which reads as an integer of either width.
    #[inline]
    pub fn count(&mut self) -> Argument {
        Argument::of(&mut self.count)
    }

    /// The datatype.
    #[inline]
    pub fn datatype(&mut self) -> Argument {
        Argument::of(&mut self.datatype)
    }
}

impl Drop for Typed {
    #[inline]
    fn drop(&mut self) {
        if let Some(datatype) = &mut self.made {
            c::PMPI_Type_free(datatype);
        }
    }
}

/// A section and the contiguous copy that stands for it.
struct Copy {
    section: *mut u8,
    dimensions: Vec<Dimension>,
    /// The packed copy, in words with the largest alignment that a datatype has.
    packed: Vec<u128>,
    /// What a receive buffer held at the start. Only elements that changed go back, as the program
    /// may go on using those that the operation does not cover.
    before: Option<Vec<u128>>,
}

impl Copy {
    fn fill(&mut self) {
        let (packed, size) = (self.packed.as_mut_ptr().cast::<u8>(), self.element_size());
        // SAFETY: see `for_each_element`.
        self.for_each_element(|element, offset| unsafe {
            packed.add(offset).copy_from_nonoverlapping(element, size);
        });
        if let Some(before) = &mut self.before {
            before.clone_from(&self.packed);
        }
    }

    fn write_back(&self) {
        let Some(before) = &self.before else { return };
        let size = self.element_size();
        // SAFETY: see `for_each_element`.
        self.for_each_element(|element, offset| unsafe {
            let at = |copy: &[u128]| {
                std::slice::from_raw_parts(copy.as_ptr().cast::<u8>().add(offset), size)
            };
            if at(&self.packed) != at(before) {
                element.copy_from_nonoverlapping(at(&self.packed).as_ptr(), size);
            }
        });
    }

    fn element_size(&self) -> usize {
        self.dimensions[0].extent as usize
    }

    /// Gives each element's address in the program's array, and its offset within the copy.
    fn for_each_element(&self, mut visit: impl FnMut(*mut u8, usize)) {
        fn walk(first: *mut u8, dimensions: &[Dimension], visit: &mut impl FnMut(*mut u8)) {
            let Some((outer, inner)) = dimensions.split_last() else {
                return visit(first);
            };
            for index in 0..outer.extent {
                walk(first.wrapping_offset(index * outer.stride), inner, visit);
            }
        }
        let mut offset = 0;
        walk(self.section, &self.dimensions[1..], &mut |element| {
            visit(element, offset);
            offset += self.element_size();
        });
    }
}

/// The copies of one call's buffers. Results go back when this is dropped, unless it was deferred.
#[derive(Default)]
pub struct Copies {
    copies: Vec<Copy>,
    deferred: bool,
}

impl Copies {
    /// The address to use for a buffer.
    #[inline]
    pub fn add(&mut self, descriptor: Argument, is_written: bool) -> Argument {
        let array = Array::new(descriptor);
        if array.is_contiguous() {
            return array.address();
        }
        let dimensions = dimensions(array);
        let bytes: isize = dimensions.iter().map(|each| each.extent).product();
        let mut copy = Copy {
            section: array.address().0,
            dimensions,
            packed: vec![0; (bytes as usize).div_ceil(size_of::<u128>())],
            before: is_written.then(Vec::new),
        };
        copy.fill();
        let address = Argument(copy.packed.as_mut_ptr().cast());
        self.copies.push(copy);
        address
    }

    /// Gives the copies to the nonblocking or persistent collective that is called next.
    #[inline]
    pub fn defer(&mut self) {
        if !self.copies.is_empty() {
            self.deferred = true;
            let state = Box::into_raw(Box::new(mem::take(&mut self.copies)));
            // SAFETY: `act` takes this state.
            unsafe { c::mica_fortran_copies(state.cast(), Some(act)) };
        }
    }
}

/// The C library calls this at each start (0) and completion (1), and lastly to free `state`.
unsafe extern "C" fn act(state: *mut u8, step: u32) {
    let copies = state.cast::<Vec<Copy>>();
    // SAFETY: `defer` made the box, and no two steps overlap.
    unsafe {
        match step {
            0 => (*copies).iter_mut().for_each(Copy::fill),
            1 => (*copies).iter().for_each(Copy::write_back),
            _ => drop(Box::from_raw(copies)),
        }
    }
}

impl Drop for Copies {
    #[inline]
    fn drop(&mut self) {
        self.copies.iter().for_each(Copy::write_back);
        if self.deferred {
            // SAFETY: frees the copies if the call failed before it took them.
            unsafe { c::mica_fortran_copies(ptr::null_mut(), None) };
        }
    }
}
