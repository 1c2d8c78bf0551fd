//! Array sections with gaps as buffers (MPI 5.0, section 19.1.12).

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::Arc;

use mica::{Datatype, ErrorClass, Predefined};

use crate::arguments::Handle;
use crate::failure::{Failure, Result};
use crate::handles::{handle_from_c, handle_to_c};
use crate::objects::Type;
use crate::raise::finish;

/// One dimension of a section. The first is that of an element's bytes.
#[derive(Clone, Copy)]
#[repr(C)]
struct Dimension {
    extent: usize,
    /// In bytes.
    stride: isize,
}

/// Replaces `datatype` by a new one, of which one item covers in the section what `count` items
/// would cover if it had no gaps.
#[unsafe(no_mangle)]
unsafe extern "C" fn mica_fortran_section(
    function: *const c_char,
    owner: usize,
    count: usize,
    datatype: &mut usize,
    dimensions: *const Dimension,
    rank: usize,
) -> i32 {
    // SAFETY: the Fortran library passes a C string, and an array with its length.
    let (function, dimensions) = unsafe {
        (
            CStr::from_ptr(function).to_string_lossy(),
            slice::from_raw_parts(dimensions, rank),
        )
    };
    let mut replace = || {
        let items = Handle::<Type>::new(handle_from_c(*datatype), "datatype").committed()?;
        let with_gaps = in_section(count, items, dimensions)?;
        with_gaps.commit();
        *datatype = handle_to_c(Type::handle_for(with_gaps)?);
        Ok(())
    };
    finish(replace(), &function, handle_from_c(owner))
}

/// Fails a call whose buffer cannot be used.
#[unsafe(no_mangle)]
unsafe extern "C" fn mica_fortran_bad_buffer(
    function: *const c_char,
    owner: usize,
    problem: *const c_char,
) -> i32 {
    // SAFETY: the Fortran library passes two C strings.
    let [function, problem] =
        [function, problem].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let failure = Failure::new(ErrorClass::Buffer, problem);
    finish(Err(failure), &function, handle_from_c(owner))
}

fn in_section(count: usize, items: &Datatype, dimensions: &[Dimension]) -> Result<Datatype> {
    let bytes: usize = dimensions.iter().map(|each| each.extent).product();
    let span = items.span(count);
    if span.start < 0 || span.end > bytes as isize {
        let problem = format!(
            "the array section has {bytes} bytes, but count and datatype reach from byte {} to {}",
            span.start, span.end
        );
        return Err(Failure::new(ErrorClass::Buffer, problem));
    }
    let (element, extent, item) = (dimensions[0].extent, items.extent(), items.span(1));
    if extent <= 0 || !element.is_multiple_of(extent as usize) || item.end > extent {
        return Ok(by_runs(count, items, dimensions)?);
    }
    let mut levels = dimensions.to_vec();
    levels[0] = Dimension {
        extent: element / extent as usize,
        stride: extent,
    };
    Ok(leading(count, items, &levels)?)
}

/// The first `count` of the items in an array, as whole slices of the last dimension and a rest.
fn leading(count: usize, items: &Datatype, dimensions: &[Dimension]) -> mica::Result<Datatype> {
    let Some((outer, inner)) = dimensions.split_last() else {
        return Ok(items.clone());
    };
    let in_slice: usize = inner.iter().map(|each| each.extent).product();
    let (slices, rest) = (count / in_slice, count % in_slice);
    let whole = Datatype::hvector(slices, 1, outer.stride, &leading(in_slice, items, inner)?)?;
    if rest == 0 {
        return Ok(whole);
    }
    let at = slices as isize * outer.stride;
    Datatype::structure([(1, 0, whole), (1, at, leading(rest, items, inner)?)])
}

/// For items that straddle the section's elements: a block for each piece.
fn by_runs(count: usize, items: &Datatype, dimensions: &[Dimension]) -> mica::Result<Datatype> {
    let element = dimensions[0].extent;
    let mut blocks = Vec::new();
    items.for_each_run(count, |start, length| {
        let (mut at, end) = (start as usize, start as usize + length);
        while at < end {
            let length = (element - at % element).min(end - at);
            let (mut index, mut displacement) = (at, 0);
            for Dimension { extent, stride } in dimensions {
                displacement += (index % extent) as isize * stride;
                index /= extent;
            }
            blocks.push((length, displacement));
            at += length;
        }
    });
    // Accumulating and converting need to know what the bytes are.
    let fits = |unit: &&Datatype| {
        unit.is_contiguous() && blocks.iter().all(|(length, _)| length % unit.size() == 0)
    };
    let unit = items.element().map(Predefined::datatype).filter(fits);
    let unit = unit.unwrap_or(Predefined::Byte.datatype());
    for (length, _) in &mut blocks {
        *length /= unit.size();
    }
    Datatype::hindexed(blocks, unit)
}

/// The Fortran library's contiguous copies of the sections that a collective was given.
pub struct Copies {
    state: usize,
    act: unsafe extern "C" fn(usize, Step),
}

#[repr(u32)]
enum Step {
    Fill,
    WriteBack,
    Free,
}

thread_local! {
    static COPIES: Cell<Option<Copies>> = const { Cell::new(None) };
}

/// Leaves copies for the next nonblocking or persistent collective, in place of any earlier ones.
#[unsafe(no_mangle)]
unsafe extern "C" fn mica_fortran_copies(
    state: usize,
    act: Option<unsafe extern "C" fn(usize, Step)>,
) {
    COPIES.set(act.map(|act| Copies { state, act }));
}

impl Copies {
    /// The copies that the present call has made, already filled.
    pub fn of_call() -> Option<Arc<Self>> {
        // C code may call while its thread ends, when the variable is gone.
        COPIES.try_with(Cell::take).ok().flatten().map(Arc::new)
    }

    fn take_step(&self, step: Step) {
        // SAFETY: the Fortran library gave this function for this state.
        unsafe { (self.act)(self.state, step) }
    }

    /// Reads the sections again, as a persistent collective starts.
    pub fn fill(&self) {
        self.take_step(Step::Fill);
    }

    /// Runs `collective`, and then writes its results to the sections.
    pub async fn after<F: Future>(self: Arc<Self>, collective: F) -> F::Output {
        let outcome = collective.await;
        self.take_step(Step::WriteBack);
        outcome
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.take_step(Step::Free);
    }
}
