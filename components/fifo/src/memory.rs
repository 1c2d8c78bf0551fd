//! The ring's only way to memory, so that loom can check the code that ships.

use std::ops::Deref;
use std::sync::atomic::{Ordering, fence};

use mica_framework::{ReadRegion, WriteRegion};

/// A region that this side reads.
pub trait Inbound: Send + 'static {
    fn load(&self, offset: usize) -> u64;
    fn bytes(&self, offset: usize, len: usize) -> impl Deref<Target = [u8]>;
}

/// A region that this side writes.
pub trait Outbound: Send + 'static {
    fn store(&mut self, offset: usize, value: u64);
    fn write(&mut self, offset: usize, bytes: &[u8]);
    /// Like `write`, past the cache.
    fn stream(&mut self, offset: usize, bytes: &[u8]) {
        self.write(offset, bytes);
    }
    /// A hint that this line will be written soon.
    fn prepare(&self, _offset: usize) {}
    /// Keeps later loads from passing earlier stores.
    fn fence(&self);
}

impl Inbound for ReadRegion {
    #[inline]
    fn load(&self, offset: usize) -> u64 {
        self.load(offset)
    }

    #[inline]
    fn bytes(&self, offset: usize, len: usize) -> impl Deref<Target = [u8]> {
        self.bytes(offset, len)
    }
}

impl Outbound for WriteRegion {
    #[inline]
    fn store(&mut self, offset: usize, value: u64) {
        self.store(offset, value);
    }

    #[inline]
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.write(offset, bytes);
    }

    fn stream(&mut self, offset: usize, bytes: &[u8]) {
        self.stream(offset, bytes);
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
