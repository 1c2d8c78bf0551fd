//! The caller's side of a message: contiguous memory, or a cursor that packs and unpacks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use abi_stable::StableAbi;

use crate::abi::Spare;
use crate::{MemoryKind, Span, memory};

/// Data that is not contiguous, seen as a stream of bytes.
///
/// Pieces come in any order and may come twice, as they can take different links.
pub trait Cursor: Sync {
    /// Fills `into` with the stream's bytes from `offset`.
    fn pack(&self, offset: usize, into: &mut [u8]);

    /// Stores `from` as the stream's bytes from `offset`.
    fn unpack(&self, offset: usize, from: &[u8]);
}

/// The memory that a send reads or a receive writes.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Buffer {
    /// The first byte, or the cursor if there is a `mover`.
    start: *mut u8,
    len: usize,
    mover: Option<Mover>,
    kind: MemoryKind,
    spare: Spare<4>,
}

/// Packs or unpacks one piece; false if the cursor panicked.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, StableAbi)]
struct Mover(unsafe extern "C" fn(*mut u8, bool, usize, *mut u8, usize) -> bool);

// SAFETY: `Operation::start_*` has its caller give the memory up, and a cursor is `Sync`.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`; a shared `Buffer` gives only its length.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self::contiguous(ptr::null(), 0);

    /// `len` bytes from `start`, which may be null if there are none.
    #[inline]
    pub const fn contiguous(start: *const u8, len: usize) -> Self {
        Self {
            start: start.cast_mut(),
            len,
            mover: None,
            kind: MemoryKind::HOST,
            spare: Spare::ZERO,
        }
    }

    /// A stream of `len` bytes behind `cursor`, which must not move while the buffer is in use.
    pub fn packed<C: Cursor>(cursor: *const C, len: usize) -> Self {
        let mover = Some(Mover(move_piece::<C>));
        Self {
            start: cursor.cast_mut().cast(),
            len,
            mover,
            kind: MemoryKind::HOST,
            spare: Spare::ZERO,
        }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if the memory is contiguous. Never null, so that it can begin a slice.
    #[inline]
    pub fn start(&self) -> Option<*mut u8> {
        let start = if self.len == 0 {
            ptr::dangling_mut()
        } else {
            self.start
        };
        self.mover.is_none().then_some(start)
    }

    /// # Safety
    /// The memory must outlive every use of the span.
    pub(crate) unsafe fn span(&self) -> Option<Span> {
        // SAFETY: passed on to the caller.
        self.start()
            .map(|start| unsafe { Span::new(start, self.len) })
    }

    /// # Safety
    /// The memory or cursor must be valid for reading.
    pub(crate) unsafe fn read(&self, offset: usize, into: &mut [u8]) {
        self.check(offset, into.len());
        // SAFETY: the piece lies inside the buffer, which the caller vouches for.
        unsafe {
            match self.mover {
                None => ptr::copy(
                    self.start.wrapping_add(offset),
                    into.as_mut_ptr(),
                    into.len(),
                ),
                Some(Mover(pack)) => {
                    assert!(
                        pack(self.start, true, offset, into.as_mut_ptr(), into.len()),
                        "packing failed"
                    );
                }
            }
        }
    }

    /// # Safety
    /// The memory or cursor must be valid for writing, and apart from `from`.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, offset: usize, from: &[u8]) {
        self.check(offset, from.len());
        // SAFETY: the piece lies inside the buffer, which the caller vouches for.
        unsafe {
            match self.mover {
                None => memory::copy(from, self.start.wrapping_add(offset)),
                Some(Mover(unpack)) => {
                    let piece = from.as_ptr().cast_mut();
                    assert!(
                        unpack(self.start, false, offset, piece, from.len()),
                        "unpacking failed"
                    );
                }
            }
        }
    }

    #[inline]
    fn check(&self, offset: usize, len: usize) {
        assert!(
            offset <= self.len && len <= self.len - offset,
            "outside the buffer"
        );
    }
}

unsafe extern "C" fn move_piece<C: Cursor>(
    cursor: *mut u8,
    packing: bool,
    offset: usize,
    piece: *mut u8,
    len: usize,
) -> bool {
    // SAFETY: `Buffer::packed` paired this function with a `C`; `read` and `write` pass a slice.
    let work = || unsafe {
        let cursor = &*cursor.cast::<C>();
        if packing {
            cursor.pack(offset, slice::from_raw_parts_mut(piece, len));
        } else {
            cursor.unpack(offset, slice::from_raw_parts(piece, len));
        }
    };
    len == 0 || catch_unwind(AssertUnwindSafe(work)).is_ok()
}
