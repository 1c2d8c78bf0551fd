//! Lets `malloc` reuse the memory of a program that allocates buffers for each message.
//!
//! A matched probe is how a program learns what to allocate, as mpi4py does for every object. Once it
//! has freed a few such buffers, glibc returns their pages to the kernel. Faulting them in again takes
//! twenty times as long as the message. A process with few faults, or one that grows by them, is left alone.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The trim threshold, in multiples of a message's length: a serialiser's growing buffer, the
/// received bytes and the object that is made from them, with room to spare.
const LENGTHS_KEPT: usize = 8;
/// glibc's own trim threshold is at least this.
const ALWAYS_KEPT: usize = 128 << 10;
/// Counting the page faults takes a system call.
const MESSAGES_PER_SAMPLE: usize = 8;

/// `mpi_malloc_keep`, or 0 in a process that has joined no job.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
static MESSAGES: AtomicUsize = AtomicUsize::new(0);
/// The process's page faults at the last sample; 0 before the first.
static FAULTS: AtomicUsize = AtomicUsize::new(0);
/// Its resident pages at the last sample, if that found many faults; else 0.
static RESIDENT: AtomicUsize = AtomicUsize::new(0);

pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// Notes that the program receives a message of `len` bytes after a matched probe.
#[inline(always)]
pub fn note_buffer(len: usize) {
    if len > ALWAYS_KEPT / LENGTHS_KEPT
        && LIMIT.load(Relaxed) > 0
        && (MESSAGES.fetch_add(1, Relaxed)).is_multiple_of(MESSAGES_PER_SAMPLE)
    {
        sample(len);
    }
}

/// Raises the thresholds if the process has faulted in half as much as it has received, and has
/// given most of that back. The receive buffer alone would not tell: a short one lies in the part
/// that glibc keeps, below the objects that are made from it.
#[inline(never)]
fn sample(len: usize) {
    let now = crate::usage::of(libc::RUSAGE_SELF).ru_minflt as usize;
    let (before, pages) = (FAULTS.swap(now, Relaxed), len / rustix::param::page_size());
    let faults = now.saturating_sub(before);
    let are_many = before > 0 && faults >= pages * MESSAGES_PER_SAMPLE / 2;
    let resident = are_many.then(crate::usage::resident_pages).flatten();
    let earlier = RESIDENT.swap(resident.unwrap_or(0), Relaxed);
    if earlier > 0 && resident.is_some_and(|it| it < earlier + faults / 2) {
        raise_thresholds(len.saturating_mul(LENGTHS_KEPT).min(LIMIT.load(Relaxed)));
    }
}

/// Freeing a mapped block raises the mmap threshold to its size, and the trim threshold to twice
/// that; see mallopt(3). `mallopt` itself would override the program's settings, and end that adjustment.
fn raise_thresholds(trim: usize) {
    // SAFETY: the block is freed once and never used.
    unsafe { libc::free(std::hint::black_box(libc::malloc(trim / 2))) }
}
