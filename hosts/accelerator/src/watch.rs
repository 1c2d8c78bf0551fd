//! Notices that the program has loaded a driver's library, which it may do at any time.
//!
//! The dynamic linker appends each library to a list. So nothing has been loaded for as long as
//! the entry that was last at the latest look has no successor, which one load tells.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

static NEVER: AtomicUsize = AtomicUsize::new(0);
static ALWAYS: AtomicUsize = AtomicUsize::new(1);
/// A word that is zero while no buffer can be on a device.
static ALARM: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::from_ref(&NEVER).cast_mut());
/// How many libraries had ever been loaded at the last look.
static SEEN: AtomicU64 = AtomicU64::new(0);

/// The public start of the linker's `struct link_map`.
#[repr(C)]
struct LinkMap {
    _address_name_and_dynamic_section: [usize; 3],
    next: AtomicUsize,
}

/// Whether it is certain that every buffer is in host memory.
#[inline(always)]
pub fn is_absent() -> bool {
    // SAFETY: it points to a static, or into the entry of a library that is never unloaded.
    unsafe { (*ALARM.load(Relaxed)).load(Relaxed) == 0 }
}

/// From now on, every buffer must be asked about.
pub fn raise() {
    ALARM.store(ptr::from_ref(&ALWAYS).cast_mut(), Relaxed);
}

/// Watches for libraries that are loaded from now on. It keeps the last one so far loaded, which
/// as a rule is a plugin of Mica's.
pub fn arm() {
    match pin_last(|_| true) {
        Some(successor) => ALARM.store(successor, Relaxed),
        None => raise(),
    }
}

/// Calls `look` if a library has been loaded since it last returned. `look` opens the accelerator
/// and [raises](raise) the alarm if it finds a driver.
pub fn if_changed(look: impl FnOnce()) {
    let mut loads = 0;
    visit(|library| {
        loads = library.dlpi_adds;
        true
    });
    if SEEN.load(Acquire) != loads {
        look_and_rearm(look);
        SEEN.store(loads, Release);
    }
}

/// mpi4py loads `pickle` after `MPI_Init`, and asking the linker about each buffer would add a tenth
/// to its latency. So the watch moves on to a Python extension, which is never unloaded anyway.
/// Keeping any other library could defeat the program's `dlclose`.
#[cold]
fn look_and_rearm(look: impl FnOnce()) {
    let alarm = ALARM.load(Relaxed);
    // Pinning waits for a `dlopen` under way, whose constructor may wait for a thread that it started.
    // SAFETY: neither call takes anything, and neither can fail.
    let is_main_thread = unsafe { libc::gettid() == libc::getpid() };
    // Pinned first, so that a driver is either found by `look` or comes after it in the list.
    let successor = pin_last(|path| is_main_thread && file_of(path).contains(".cpython-"));
    look();
    if let Some(successor) = successor.filter(|_| !ptr::eq(alarm, &ALWAYS)) {
        _ = ALARM.compare_exchange(alarm, successor, Relaxed, Relaxed);
    }
}

/// Keeps the last library loaded for good, if its path is `suitable`. Gives its link to a successor.
fn pin_last(suitable: impl FnOnce(&str) -> bool) -> Option<*mut AtomicUsize> {
    let mut last = CString::default();
    visit(|library| {
        last = name_of(library).into();
        false
    });
    if !suitable(&last.to_string_lossy()) {
        return None;
    }
    let mut entry: *mut LinkMap = ptr::null_mut();
    // SAFETY: `RTLD_NOLOAD` runs no code, and the request stores a pointer to the library's entry.
    // That stays valid, as the handle is never closed.
    unsafe {
        let handle = libc::dlopen(last.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let is_found = !handle.is_null()
            && libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut entry).cast()) == 0;
        is_found.then(|| &raw mut (*entry).next)
    }
}

/// Whether the process has this library, in any folder and under any of its version numbers.
pub fn is_loaded(library: &str) -> bool {
    let stem = |path: &str| file_of(path).split(".so").next().map(str::to_owned);
    let wanted = stem(library);
    visit(|it| stem(&name_of(it).to_string_lossy()) == wanted)
}

fn file_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn name_of(library: &libc::dl_phdr_info) -> &CStr {
    // SAFETY: the linker gives every library a name, which for the program is empty.
    unsafe { CStr::from_ptr(library.dlpi_name) }
}

/// Goes through the loaded libraries until `stop` says true, and says whether it did.
fn visit<F: FnMut(&libc::dl_phdr_info) -> bool>(mut stop: F) -> bool {
    unsafe extern "C" fn step<F: FnMut(&libc::dl_phdr_info) -> bool>(
        library: *mut libc::dl_phdr_info,
        _size: usize,
        stop: *mut c_void,
    ) -> c_int {
        // SAFETY: the linker passes a library's description, and the closure that `visit` gave it.
        unsafe { (*stop.cast::<F>())(&*library).into() }
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut stop).cast()) != 0 }
}
