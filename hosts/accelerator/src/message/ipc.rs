//! The copy from device to device between two processes of a host.
//!
//! The receiver sends its key. The sender either copies, or answers with its own key and the
//! receiver does. Two processes on one GPU always leave it to the same one: the GPU takes about
//! 140 µs to turn from one process's work to another's, in which it could copy 200 MiB.

use mica_framework::mtl::{IpcKey, IpcStep};
use mica_framework::{Error, Result};
use zerocopy::FromZeros;

use crate::gpu::{Gpu, Scratch};
use crate::imports::Key;
use crate::layout::{Dense, Layout, Place, Way};

/// One side of a message of `len` bytes.
pub struct Side<'a> {
    pub gpu: &'static Gpu,
    pub layout: &'a dyn Layout,
    pub len: usize,
}

impl Side<'_> {
    /// The receiver's first step.
    pub fn invite(&self) -> IpcStep {
        pass(self.key_of(self.layout))
    }

    /// The sender's step. A packed copy that it makes for the receiver goes in `exported`.
    ///
    /// # Safety
    /// The buffer is valid to read, and the key is the receiver's.
    pub unsafe fn answer(&self, theirs: &Key, exported: &mut Option<Scratch>) -> Result<IpcStep> {
        let is_shared = theirs.gpu == self.gpu.uuid;
        let mut own = self.key_of(self.layout);
        let should_copy = own.start == 0 || is_shared && own.process <= theirs.process;
        // SAFETY: each copy pairs the buffer with `len` bytes that this device reaches.
        unsafe {
            if theirs.start != 0 && should_copy {
                return self.copy(Way::Pack, theirs);
            }
            if own.start == 0
                && let Some(scratch) = self.gpu.scratch(self.len)
            {
                let packed = exported.insert(scratch).address();
                self.gpu
                    .lock()
                    .run(Way::Pack, self.layout, 0..self.len, packed)?;
                own = self.key_of(&Dense(packed));
            }
        }
        Ok(if own.start == 0 {
            IpcStep::Refused
        } else {
            pass(own)
        })
    }

    /// The receiver's second step.
    ///
    /// # Safety
    /// The buffer is valid to write, and the key is the sender's.
    pub unsafe fn fetch(&self, theirs: &Key) -> Result<IpcStep> {
        // SAFETY: the sender keeps its buffer until the receiver's FIN.
        unsafe { self.copy(Way::Unpack, theirs) }
    }

    /// A key that opens the buffer to the peer if it is one run in an allocation that can be mapped.
    fn key_of(&self, layout: &dyn Layout) -> Key {
        let config = &self.gpu.open.config;
        let closed = Key {
            process: self.gpu.open.nonce,
            gpu: self.gpu.uuid,
            device: self.gpu.id,
            ..Key::new_zeroed()
        };
        let open = || {
            let (start, Place::Device(it)) = (layout.single_run()?, layout.place()) else {
                return None;
            };
            // One that the peer cannot keep mapped costs more than a copy through scratch memory.
            let is_worthwhile = it.len <= config.ipc_cache_size.0.max(self.len.saturating_mul(64));
            let is_inside = start + self.len <= it.base + it.len;
            (it.is_exportable && is_worthwhile && is_inside).then_some(())?;
            let handle = self.gpu.lock().device.export(it.base).ok()?;
            Some(Key {
                start,
                base: it.base,
                len: it.len,
                id: it.id,
                handle,
                ..closed
            })
        };
        open().unwrap_or(closed)
    }

    /// # Safety
    /// The buffer is valid for this way, and the key's owner keeps its own until this has returned.
    unsafe fn copy(&self, way: Way, theirs: &Key) -> Result<IpcStep> {
        let end = theirs.base.checked_add(theirs.len);
        let offset = (theirs.start.checked_sub(theirs.base))
            .filter(|_| {
                theirs
                    .start
                    .checked_add(self.len)
                    .is_some_and(|it| Some(it) <= end)
            })
            .ok_or_else(|| Error::failed("the peer's buffer lies outside its allocation"))?;
        let (open, queue) = (self.gpu.open, &mut *self.gpu.lock());
        // SAFETY: the bytes lie within the allocation. Only this function queues copies on a
        // mapping, and it waits for them under the lock.
        unsafe {
            let base = match (theirs.process == open.nonce, theirs.device == self.gpu.id) {
                (true, true) => theirs.base,
                (true, false) => return Ok(IpcStep::Refused),
                (false, _) => queue.imports.map(&mut queue.device, theirs)?,
            };
            let copied = queue.run(way, self.layout, 0..self.len, base + offset);
            (queue.imports).trim(&mut queue.device, open.config.ipc_cache_size.0);
            copied.map(|()| IpcStep::Copied)
        }
    }
}

fn pass(key: Key) -> IpcStep {
    IpcStep::Key(IpcKey(zerocopy::transmute!(key)))
}
