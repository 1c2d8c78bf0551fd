//! What the engine's helper threads have in common.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::{Lock, sync};

/// Starts a thread on which the program's signals never land.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    without_signals(|| std::thread::Builder::new().name(name.into()).spawn(work))
}

/// Locks data that a panic cannot leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock like the engine's, for something else that each message uses. It can be biased towards the
/// calling thread if the process had no other thread when it started an engine.
pub fn biased_lock<T>(value: T) -> Lock<T> {
    Lock::new(value, sync::has_heavy_fence())
}

/// Starts a thread with all signals blocked, so that the program's never land on it.
pub fn without_signals<R>(start_thread: impl FnOnce() -> R) -> R {
    // SAFETY: the sets are plain data that these calls fill, and the mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let result = start_thread();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        result
    }
}
