//! The ring's only way to memory, so that loom can check the code that ships.

use std::ops::Deref;
use std::sync::atomic::{Ordering, fence};

use mica_framework::btl::Header;
use mica_framework::{Copier, ReadRegion, WriteRegion};

use crate::layout::HEADER;

/// A region that this side reads.
pub trait Inbound: Sized + Send + 'static {
    fn load(&self, offset: usize) -> u64;
    fn bytes(&self, offset: usize, len: usize) -> impl Deref<Target = [u8]>;

    /// A btl's region, unless this is a model of memory.
    fn adopt(_: ReadRegion) -> Option<Self> {
        None
    }

    /// The header in the cell or the tray at `start`.
    #[inline(always)]
    fn header(&self, start: usize) -> Header {
        let mut header = [0; Header::SIZE];
        header.copy_from_slice(&self.bytes(start + HEADER, Header::SIZE));
        Header::from_bytes(header)
    }
}

/// A region that this side writes.
pub trait Outbound: Sized + Send + 'static {
    fn store(&mut self, offset: usize, value: u64);
    fn write(&mut self, offset: usize, bytes: &[u8]);
    /// Like `write`, for what may be long.
    fn copy(&mut self, _: &mut Copier, offset: usize, bytes: &[u8]) {
        self.write(offset, bytes);
    }
    /// A btl's region, unless this is a model of memory.
    fn adopt(_: WriteRegion) -> Option<Self> {
        None
    }
    /// A hint that this line will be written soon.
    fn prepare(&self, _offset: usize) {}
    /// Keeps later loads from passing earlier stores.
    fn fence(&self);
}

impl Inbound for ReadRegion {
    fn adopt(region: ReadRegion) -> Option<Self> {
        Some(region)
    }

    #[inline]
    fn load(&self, offset: usize) -> u64 {
        self.load(offset)
    }

    #[inline]
    fn bytes(&self, offset: usize, len: usize) -> impl Deref<Target = [u8]> {
        // SAFETY: a reader looks only at an entry that it has not released, which no writer touches.
        // Whoever opened or paired it has promised that nothing else writes the memory.
        unsafe { self.bytes(offset, len) }
    }
}

impl Outbound for WriteRegion {
    fn adopt(region: WriteRegion) -> Option<Self> {
        Some(region)
    }

    #[inline]
    fn store(&mut self, offset: usize, value: u64) {
        self.store(offset, value);
    }

    #[inline]
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.write(offset, bytes);
    }

    #[inline(always)]
    fn copy(&mut self, copier: &mut Copier, offset: usize, bytes: &[u8]) {
        copier.write(self, offset, bytes);
    }

    #[inline]
    fn prepare(&self, offset: usize) {
        self.prepare(offset);
    }

    #[inline]
    fn fence(&self) {
        fence(Ordering::SeqCst);
    }
}
