//! The providers' settings that only the environment can change.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// psm2 and psm3 abort the process when a peer has not answered its first call within 5 or 10 s,
/// as one in a debugger does not. 0 means no limit.
const DEFAULTS: [(&str, &CStr); 2] = [
    ("FI_PSM2_CONN_TIMEOUT", c"FI_PSM2_CONN_TIMEOUT=0"),
    ("FI_PSM3_CONN_TIMEOUT", c"FI_PSM3_CONN_TIMEOUT=0"),
];

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// Adds those of the settings that the user has not made. Call it before libfabric starts.
///
/// `setenv` may free the list under another thread's `getenv`, so this puts a longer copy in its
/// place, and frees neither.
pub fn add_defaults() {
    let is_missing = |(name, _): &&(&str, _)| std::env::var_os(name).is_none();
    let missing = DEFAULTS.iter().filter(is_missing);
    let mut entries: Vec<_> = missing.map(|(_, entry)| entry.as_ptr()).collect();
    if entries.is_empty() {
        return;
    }
    // SAFETY: the list is null, or ends with null. A thread that changes it has promised that no
    // other reads it.
    unsafe {
        let list = AtomicPtr::from_ptr(&raw mut environ);
        let old = list.load(Ordering::Acquire);
        if !old.is_null() {
            entries.extend((0..).map(|at| *old.add(at)).take_while(|it| !it.is_null()));
        }
        entries.push(ptr::null());
        list.store(entries.leak().as_mut_ptr(), Ordering::Release);
    }
}
