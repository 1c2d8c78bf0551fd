//! Lets `malloc` reuse the memory of a program that allocates buffers for each message.
//!
//! A matched probe is how a program learns what to allocate, as mpi4py does for every object. Once it
//! has freed a few such buffers, glibc returns their pages to the kernel. Faulting them in again takes
//! twenty times as long as the message.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The freed memory that serves a message, in multiples of its length: a serialiser's growing
/// buffer, the received bytes and the object that is made from them, with room to spare.
const LENGTHS_KEPT: usize = 8;
/// glibc keeps as much by itself.
const ALWAYS_KEPT: usize = 128 << 10;

/// `mpi_malloc_keep`, or 0 in a process that has joined no job.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
static KEPT: AtomicUsize = AtomicUsize::new(0);

pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// Notes that the program receives a message of `len` bytes after a matched probe.
#[inline(always)]
pub fn note_buffer(len: usize) {
    if len > ALWAYS_KEPT / LENGTHS_KEPT {
        keep(len.saturating_mul(LENGTHS_KEPT).min(LIMIT.load(Relaxed)));
    }
}

/// Freeing a mapped block raises the mmap threshold to its size, and the trim threshold to twice
/// that; see mallopt(3). `mallopt` itself would override the program's settings, and end that adjustment.
#[inline(never)]
fn keep(bytes: usize) {
    if bytes > KEPT.load(Relaxed) {
        KEPT.store(bytes, Relaxed);
        // SAFETY: the block is freed once and never used.
        unsafe { libc::free(std::hint::black_box(libc::malloc(bytes / 2))) }
    }
}
