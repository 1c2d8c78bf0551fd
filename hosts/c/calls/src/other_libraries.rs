//! Notices a process that has loaded MPI libraries of two ABIs.
//!
//! They export the same names. Either one library gets the other's handles, or the process has two
//! MPIs of which one never started; neither shows in the error that follows.

use std::ffi::{CStr, c_void};
use std::io::{self, Write};

use crate::Abi;

const LIBRARIES: [(&str, Abi); 4] = [
    ("libmpi_abi.so.1", Abi::Standard),
    ("libmpi.so.12", Abi::Mpich),
    ("libmpich.so.12", Abi::Mpich),
    ("libmpi.so.40", Abi::OpenMpi),
];

/// The MPI libraries of this process in the order of loading, with one entry for a run of one ABI.
fn loaded() -> Vec<(&'static str, Abi)> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> i32 {
        // SAFETY: the loader passes an object with a name, and the list that it was given.
        let (path, list) = unsafe {
            (
                CStr::from_ptr((*info).dlpi_name),
                &mut *list.cast::<Vec<(&str, Abi)>>(),
            )
        };
        list.extend(identify(&path.to_string_lossy()));
        0
    }
    let mut list = Vec::<(&str, Abi)>::new();
    // SAFETY: `note` takes such a list.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    list.dedup_by_key(|(_, abi)| *abi);
    list
}

/// Which MPI library `path` is, if any. Under the redirect, the loader keeps the name that was
/// asked for, which may be a bare link's.
fn identify(path: &str) -> Option<(&'static str, Abi)> {
    let named = |path: &str| {
        let file = path.rsplit('/').next()?;
        LIBRARIES
            .into_iter()
            .find(|(name, _)| file.starts_with(name))
    };
    named(path).or_else(|| {
        let link = path.ends_with("/libmpi.so").then_some(path)?;
        named(std::fs::canonicalize(link).ok()?.to_str()?)
    })
}

/// Names both libraries, if there are two.
pub fn conflict() -> Option<String> {
    let [(first, first_abi), (second, second_abi), ..] = loaded()[..] else {
        return None;
    };
    Some(format!(
        "this process has loaded two MPI libraries, {first} ({}) and {second} ({})",
        first_abi.title(),
        second_abi.title()
    ))
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = warn_of_conflict;

/// Warns if the process has two MPI libraries. It is no error, as a program may never call the
/// second. Of the two, the one that was loaded later prints the warning.
extern "C" fn warn_of_conflict() {
    let is_later = loaded()
        .get(1)
        .is_some_and(|(_, abi)| *abi == Abi::current());
    if is_later && let Some(conflict) = conflict() {
        let warning = format!(
            "mica: {conflict}, which cannot work together.\n\
             mica: Rebuild one part for the other's ABI, with `mica cc --mpi-abi=mpich`, `=openmpi` \
             or `=standard`. For mpi4py's wheel, set MPI4PY_MPIABI=mpich or =openmpi.\n"
        );
        io::stderr().write_all(warning.as_bytes()).ok();
    }
}
