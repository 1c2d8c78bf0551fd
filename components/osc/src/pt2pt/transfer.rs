//! One send, receive, put or get of the engine's, with what it needs to stay alive.

use std::cell::UnsafeCell;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use mica_datatype::data::Data;
use mica_datatype::raw::Region;
use mica_engine::{Buffer, Cursor, Engine, Envelope, Operation, SendMode, Status};

/// Some of the packed bytes of a buffer that is not contiguous.
struct Piece {
    region: Region,
    start: usize,
}

impl Cursor for Piece {
    fn pack(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the region is valid while the engine has it, and the piece lies within it.
        unsafe { self.region.buffer().pack(self.start + offset, into) }
    }

    fn unpack(&self, offset: usize, from: &[u8]) {
        // SAFETY: as for `pack`.
        unsafe { self.region.buffer().unpack(self.start + offset, from) }
    }
}

/// What the engine points into.
struct Slot {
    operation: Operation,
    cursor: Option<Piece>,
    bytes: UnsafeCell<Vec<u8>>,
}

// SAFETY: the engine has the bytes until the operation is done; after that only `Transfer` does.
unsafe impl Sync for Slot {}

/// An engine operation and its buffer. It may be moved while the operation is in flight.
pub struct Transfer {
    slot: Arc<Slot>,
    buffer: Buffer,
}

impl Transfer {
    /// On bytes of its own.
    pub fn owning(mut bytes: Vec<u8>) -> Self {
        let buffer = Buffer::contiguous(bytes.as_mut_ptr(), bytes.len());
        let slot = Slot::new(None, bytes);
        Self { slot, buffer }
    }

    /// On a range of `data`'s packed bytes.
    ///
    /// # Safety
    /// The data stays valid until the transfer has ended, or the engine has closed.
    pub unsafe fn borrowing(data: Data, range: Range<usize>) -> Self {
        assert!(range.end <= data.size());
        let first = data.contiguous();
        let cursor = first.is_none().then(|| Piece {
            region: (*data).into(),
            start: range.start,
        });
        let slot = Slot::new(cursor, Vec::new());
        let buffer = match &slot.cursor {
            Some(cursor) => Buffer::packed::<Piece>(cursor, range.len()),
            None => Buffer::contiguous(
                first.unwrap_or_default().wrapping_add(range.start),
                range.len(),
            ),
        };
        Self { slot, buffer }
    }

    pub fn send(self, engine: &Engine, to: Envelope) -> Self {
        // SAFETY: the buffer is valid until the transfer has ended, and `drop` keeps the slot.
        unsafe { engine.start_send(self.idle(), to, self.buffer, SendMode::Standard) };
        self
    }

    pub fn receive(self, engine: &Engine, from: Envelope) -> Self {
        // SAFETY: as for a send.
        unsafe { engine.start_receive(self.idle(), from, self.buffer) };
        self
    }

    /// Starts a put, or a get, at `offset` in the memory that `key` names.
    ///
    /// # Safety
    /// The target has that memory registered.
    pub unsafe fn rdma(
        self,
        engine: &Engine,
        puts: bool,
        to: Envelope,
        key: &[u8],
        offset: u64,
    ) -> Self {
        // SAFETY: as for a send, and the key names registered memory.
        unsafe {
            match puts {
                true => engine.start_put(self.idle(), to, self.buffer, key, offset),
                false => engine.start_get(self.idle(), to, self.buffer, key, offset),
            }
        }
        self
    }

    fn idle(&self) -> &Operation {
        assert!(self.slot.operation.is_done());
        &self.slot.operation
    }

    pub fn operation(&self) -> &Operation {
        &self.slot.operation
    }

    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    pub async fn wait(&self, engine: &Engine) -> mica_engine::Result<Status> {
        engine.completion(&self.slot.operation).await;
        self.slot.operation.outcome()
    }

    /// The bytes of a transfer that owns them, once it has ended.
    pub fn bytes(&self) -> &[u8] {
        self.idle();
        // SAFETY: the operation is done, and starting it again takes `self`.
        unsafe { &*self.slot.bytes.get() }
    }
}

impl Slot {
    fn new(cursor: Option<Piece>, bytes: Vec<u8>) -> Arc<Self> {
        Arc::new(Self {
            operation: Operation::new(),
            cursor,
            bytes: bytes.into(),
        })
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.slot.operation.is_done() {
            // The engine still points into it.
            std::mem::forget(self.slot.clone());
        }
    }
}

/// Ends at the task's next poll, which is never within the call that spawns it.
pub async fn yield_now() {
    let mut has_yielded = false;
    let poll = |context: &mut std::task::Context| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    };
    poll_fn(poll).await;
}
