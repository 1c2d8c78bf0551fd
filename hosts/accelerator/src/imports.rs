//! The allocations of other processes that a device has mapped.
//!
//! Mapping one takes longer than copying 100 MiB, so they stay mapped. Each is known by its number,
//! never by its address, at which its owner may have freed it and allocated another.

use mica_framework::Result;
use mica_framework::abi::DeviceModule;
use mica_framework::accelerator::IpcHandle;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The driver's own tables get slow past this.
const MOST: usize = 256;

/// What an [`IpcKey`](mica_framework::mtl::IpcKey) holds.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Key {
    pub process: u64,
    pub gpu: [u8; 16],
    /// Where the packed bytes start in their owner; 0 if the buffer is not open to others.
    pub start: usize,
    /// The allocation around them.
    pub base: usize,
    pub len: usize,
    pub id: u64,
    /// The owner's name for its device.
    pub device: u64,
    pub handle: IpcHandle,
}

/// The one that was used last comes last.
#[derive(Default)]
pub struct Imports(Vec<(Key, usize)>);

impl Imports {
    /// Where the key's allocation is mapped.
    ///
    /// # Safety
    /// No copy that is queued uses a mapping.
    pub unsafe fn map(&mut self, device: &mut DeviceModule, key: &Key) -> Result<usize> {
        let is_same = |(it, _): &(Key, _)| (it.process, it.id) == (key.process, key.id);
        let mapped = match self.0.iter().rposition(is_same) {
            Some(index) => self.0.remove(index).1,
            None => {
                let is_freed = |(it, _): &mut (Key, _)| {
                    it.process == key.process
                        && it.base < key.base + key.len
                        && key.base < it.base + it.len
                };
                for (_, stale) in self.0.extract_if(.., is_freed) {
                    // SAFETY: it has left the table, and no copy uses it.
                    unsafe { device.unmap(stale) };
                }
                tracing::debug!(key.len, "mapping a peer's device memory");
                device.import(&key.handle)?
            }
        };
        self.0.push((*key, mapped));
        Ok(mapped)
    }

    /// Unmaps the oldest until at most `limit` bytes are mapped.
    ///
    /// # Safety
    /// As for [`map`](Self::map).
    pub unsafe fn trim(&mut self, device: &mut DeviceModule, limit: usize) {
        let (mut bytes, mut count) = (0, 0);
        let fits = |(key, _): &(Key, _)| {
            let fits = key.len <= limit - bytes && count < MOST;
            (bytes, count) = if fits {
                (bytes + key.len, count + 1)
            } else {
                (bytes, count)
            };
            fits
        };
        let (kept, surplus): (Vec<_>, Vec<_>) = self.0.drain(..).rev().partition(fits);
        self.0.extend(kept.into_iter().rev());
        for (_, mapped) in surplus {
            // SAFETY: it has left the table, and no copy uses it.
            unsafe { device.unmap(mapped) };
        }
    }
}
