//! Two pinned buffers, of which the device copies one while the interconnect works on the other.

use std::ops::Range;
use std::{mem, ptr};

use mica_framework::Result;

use crate::gpu::Gpu;
use crate::layout::{Layout, Way};

/// It serves either a send or a receive. Its methods need the buffer valid until `finish`.
pub struct Pipeline {
    gpu: &'static Gpu,
    /// The processor's buffer, then the device's.
    buffers: [usize; 2],
    /// A send's packed bytes in each.
    read: [Range<usize>; 2],
    /// A receive's packed bytes in the first, which the device has not been given yet.
    written: Range<usize>,
}

impl Pipeline {
    pub fn new(gpu: &'static Gpu) -> Option<Self> {
        Some(Self {
            gpu,
            buffers: gpu.take_pinned()?,
            read: [0..0, 0..0],
            written: 0..0,
        })
    }

    /// The processor's buffer, from `offset` on.
    fn at(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.buffers[0] + offset)
    }

    /// Fills `into` with the bytes from `offset`, and has the device fetch ahead up to `len`.
    ///
    /// # Safety
    /// The buffer is on this device, is valid to read, and has `len` bytes, these among them.
    pub unsafe fn read(
        &mut self,
        layout: &dyn Layout,
        len: usize,
        mut offset: usize,
        mut into: &mut [u8],
    ) -> Result<()> {
        let piece_from = |start: usize| start..len.min(start + self.gpu.staging_size());
        while !into.is_empty() {
            if !self.read[0].contains(&offset) {
                let mut queue = self.gpu.lock();
                let [_, mut now] = mem::take(&mut self.read);
                self.buffers.reverse();
                // SAFETY: a piece fits a pinned buffer, and the processor touches neither until
                // the queue has been synchronized.
                unsafe {
                    if !now.contains(&offset) {
                        now = piece_from(offset);
                        queue.start(Way::Pack, layout, now.clone(), self.buffers[0])?;
                    }
                    queue.device.synchronize()?;
                    let next = piece_from(now.end);
                    if !next.is_empty() {
                        queue.start(Way::Pack, layout, next.clone(), self.buffers[1])?;
                    }
                    self.read = [now, next];
                }
            }
            let count = into.len().min(self.read[0].end - offset);
            // SAFETY: these bytes lie within the first buffer, which the device has filled.
            unsafe { (self.at(offset - self.read[0].start)).copy_to(into.as_mut_ptr(), count) };
            (offset, into) = (offset + count, &mut into[count..]);
        }
        Ok(())
    }

    /// Gathers the bytes from `offset`, and gives them to the device whenever a buffer is full.
    ///
    /// # Safety
    /// The buffer is on this device, is valid to write, and has these bytes.
    pub unsafe fn write(
        &mut self,
        layout: &dyn Layout,
        mut offset: usize,
        mut from: &[u8],
    ) -> Result<()> {
        while !from.is_empty() {
            // SAFETY: `written` is a range of the buffer, and the count fits what is left of a pinned one.
            unsafe {
                if offset != self.written.end || self.written.len() == self.gpu.staging_size() {
                    self.flush(layout)?;
                    self.written = offset..offset;
                }
                let count = from.len().min(self.gpu.staging_size() - self.written.len());
                self.at(self.written.len()).copy_from(from.as_ptr(), count);
                self.written.end += count;
                (offset, from) = (offset + count, &from[count..]);
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`write`](Self::write).
    unsafe fn flush(&mut self, layout: &dyn Layout) -> Result<()> {
        let (written, mut queue) = (mem::take(&mut self.written), self.gpu.lock());
        if written.is_empty() {
            return Ok(());
        }
        // The other buffer's copy must be over, as the processor fills that one next.
        queue.device.synchronize()?;
        self.buffers.reverse();
        // SAFETY: the processor leaves this buffer alone until the next synchronization.
        unsafe { queue.start(Way::Unpack, layout, written, self.buffers[1]) }
    }

    /// Waits for the device, and gives the pinned buffers back.
    ///
    /// # Safety
    /// The buffer is the one of the earlier calls.
    pub unsafe fn finish(mut self, layout: &dyn Layout) -> Result<()> {
        // SAFETY: only `write` leaves anything to flush.
        let flushed = unsafe { self.flush(layout) };
        let waited = self.gpu.lock().device.synchronize();
        self.gpu.return_pinned(self.buffers);
        flushed.and(waited)
    }
}
