//! Lets `malloc` reuse the memory of a program that allocates buffers for each message.
//!
//! A matched probe is how a program learns what to allocate, as mpi4py does for every object. Once it
//! has freed a few such buffers, glibc returns their pages to the kernel. Faulting them in again takes
//! twenty times as long as the message. A program whose buffers keep their pages is left alone.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Buffer;

/// The trim threshold, in multiples of a message's length: a serialiser's growing buffer, the
/// received bytes and the object that is made from them, with room to spare.
const LENGTHS_KEPT: usize = 8;
/// glibc's own trim threshold is at least this.
const ALWAYS_KEPT: usize = 128 << 10;
/// Asking about a page takes a system call.
const MESSAGES_PER_SAMPLE: usize = 8;

/// `mpi_malloc_keep`, or 0 in a process that has joined no job.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
static MESSAGES: AtomicUsize = AtomicUsize::new(0);
/// An address that the last sampled message has filled; 0 before the first.
static SAMPLED: AtomicUsize = AtomicUsize::new(0);

pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// Notes that the program receives a message of `len` bytes into `buffer` after a matched probe.
#[inline(always)]
pub fn note_buffer(buffer: &Buffer, len: usize) {
    if len > ALWAYS_KEPT / LENGTHS_KEPT
        && let Some(start) = buffer.start()
    {
        sample(start.addr(), len.min(buffer.len()));
    }
}

/// Raises the thresholds if this buffer has no pages yet, and the one sampled before has lost its own.
#[inline(never)]
fn sample(start: usize, len: usize) {
    let limit = LIMIT.load(Relaxed);
    if limit == 0 || !(MESSAGES.fetch_add(1, Relaxed)).is_multiple_of(MESSAGES_PER_SAMPLE) {
        return;
    }
    // Trimming spares the start of the freed memory, and malloc's next header touches the end.
    let inside = start + len / 4 * 3;
    let earlier = SAMPLED.swap(inside, Relaxed);
    if earlier != 0 && !is_resident(inside) && !is_resident(earlier) {
        raise_thresholds(len.saturating_mul(LENGTHS_KEPT).min(limit));
    }
}

fn is_resident(address: usize) -> bool {
    let page = std::ptr::without_provenance_mut(address & !(rustix::param::page_size() - 1));
    let mut state = 0;
    // SAFETY: the kernel does not touch the page, and writes one byte for it.
    match unsafe { libc::mincore(page, 1, &raw mut state) } {
        0 => state & 1 == 1,
        // Only this error says that nothing is mapped there.
        _ => std::io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM),
    }
}

/// Freeing a mapped block raises the mmap threshold to its size, and the trim threshold to twice
/// that; see mallopt(3). `mallopt` itself would override the program's settings, and end that adjustment.
fn raise_thresholds(trim: usize) {
    // SAFETY: the block is freed once and never used.
    unsafe { libc::free(std::hint::black_box(libc::malloc(trim / 2))) }
}
