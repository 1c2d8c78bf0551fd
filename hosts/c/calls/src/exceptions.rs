//! Carries a C++ exception from a callback to the program's call of MPI.
//!
//! An exception must not unwind Mica's frames: a collective has operations in flight that point
//! into them, and its peers wait for its end. So it is caught where the callback was called, the
//! call goes on to its end, and the entry point throws it again. Rust cannot catch another
//! language's exception, so this uses the unwinder of the Itanium C++ ABI directly.

use std::arch::naked_asm;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use crate::process;

/// An `_Unwind_Exception`, or null.
type Exception = *mut c_void;

const SEARCH_PHASE: i32 = 1;
const FORCE_UNWIND: i32 = 8;
const HANDLER_FOUND: i32 = 6;
const INSTALL_CONTEXT: i32 = 7;
const CONTINUE_UNWIND: i32 = 8;

unsafe extern "C-unwind" {
    fn _Unwind_RaiseException(exception: Exception) -> i32;
}

unsafe extern "C" {
    fn _Unwind_DeleteException(exception: Exception);
    fn _Unwind_SetGR(context: *mut c_void, register: i32, value: usize);
}

thread_local! {
    /// What the call that this thread is in will throw.
    static CAUGHT: Cell<Exception> = const { Cell::new(ptr::null_mut()) };
}

/// How many threads hold an exception. It spares every call a look at its thread's storage.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Runs an entry point's `body`, and throws what a callback threw meanwhile.
#[inline(always)]
pub fn enter(body: impl FnOnce() -> i32) -> i32 {
    let code = abort_on_panic(body);
    if HELD.load(Relaxed) != 0 {
        return rethrow_or(code);
    }
    code
}

/// Runs `body`, and aborts if it panics. A panic cannot leave an `extern "C"` function, even one
/// that is inlined.
#[inline(always)]
pub extern "C" fn abort_on_panic<R, F: FnOnce() -> R>(body: F) -> R {
    body()
}

#[cold]
fn rethrow_or(code: i32) -> i32 {
    let exception = CAUGHT.replace(ptr::null_mut());
    if exception.is_null() {
        return code;
    }
    HELD.fetch_sub(1, Relaxed);
    // SAFETY: no handler has taken the exception yet. This returns only if none wants it.
    unsafe { _Unwind_RaiseException(exception) };
    abort_on_panic(|| process::abort(1, "a callback threw an exception that nothing caught"))
}

/// Whether the call that this thread is in will end with an exception.
pub fn is_pending() -> bool {
    !CAUGHT.get().is_null()
}

/// Runs `callback`, which only calls a function of the program. `None` says that it threw.
pub fn catch<R, F: FnOnce() -> R>(callback: F) -> Option<R> {
    extern "C-unwind" fn run(work: &mut &mut dyn FnMut()) -> Exception {
        work();
        ptr::null_mut()
    }
    let (mut callback, mut result) = (Some(callback), None);
    let mut work: &mut dyn FnMut() = &mut || result = callback.take().map(|callback| callback());
    // The callback may call MPI, and that call must not throw what an earlier callback threw.
    let earlier = CAUGHT.replace(ptr::null_mut());
    // SAFETY: `call_catching` passes its first argument to its second.
    let thrown = unsafe { call_catching(&mut work, run) };
    CAUGHT.set(if earlier.is_null() { thrown } else { earlier });
    match (earlier.is_null(), thrown.is_null()) {
        (_, true) => {}
        (true, false) => _ = HELD.fetch_add(1, Relaxed),
        (false, false) => discard(thrown),
    }
    result
}

/// Ends an exception as `catch (...) {}` would, which keeps `std::uncaught_exceptions` right.
fn discard(exception: Exception) {
    // SAFETY: both functions have these types in the C++ ABI, and take any language's exception.
    unsafe {
        let begin = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_begin_catch".as_ptr());
        let end = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_end_catch".as_ptr());
        if begin.is_null() || end.is_null() {
            return _Unwind_DeleteException(exception);
        }
        mem::transmute::<*mut c_void, extern "C" fn(Exception) -> *mut c_void>(begin)(exception);
        mem::transmute::<*mut c_void, extern "C" fn()>(end)();
    }
}

/// Returns what `run(work)` returns, or the exception that it throws.
#[unsafe(naked)]
unsafe extern "C" fn call_catching(
    work: &mut &mut dyn FnMut(),
    run: extern "C-unwind" fn(&mut &mut dyn FnMut()) -> Exception,
) -> Exception {
    // 0x1b says that the address of the personality routine is stored as a relative 32-bit number.
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rsi",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        personality = sym personality,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "blr x1",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        personality = sym personality,
    );
}

/// Has [`call_catching`] go on after its call, with the exception in the result register.
unsafe extern "C" fn personality(
    _version: i32,
    actions: i32,
    _class: u64,
    exception: Exception,
    context: *mut c_void,
) -> i32 {
    if actions & FORCE_UNWIND != 0 {
        return CONTINUE_UNWIND; // `pthread_exit`, which nothing may catch
    }
    if actions & SEARCH_PHASE != 0 {
        return HANDLER_FOUND;
    }
    // SAFETY: the unwinder's own context. Register 0 is the result register on both platforms.
    unsafe { _Unwind_SetGR(context, 0, exception.expose_provenance()) };
    INSTALL_CONTEXT
}
