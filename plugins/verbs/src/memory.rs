//! Memory that the device may read and write.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{ptr, slice};

use memmap2::{MmapMut, MmapRaw};
use mica_framework::Span;
use mica_framework::btl::Access;
use mica_framework::pool::{Fragment, Limits, Pool};
use mica_framework::prelude::*;

use crate::device::{Device, Owned};
use crate::sys::*;
use crate::wire::SMALL_PACKET;

/// Pages that are pinned and known to the device.
pub struct Region {
    region: Owned<ibv_mr>,
    _device: Arc<Device>,
}

impl Region {
    /// Opens the caller's memory to RDMA. The registration is not cached: nothing tells Mica when
    /// the program unmaps memory, and a stale one would move the old pages' bytes.
    pub fn register(device: &Arc<Device>, memory: Span, access: Access) -> Result<Self> {
        let writing = match access {
            Access::Read => 0,
            Access::ReadWrite => IBV_ACCESS_LOCAL_WRITE | device.remote_writing(),
        };
        Self::new(device, memory, IBV_ACCESS_REMOTE_READ | writing)
    }

    fn new(device: &Arc<Device>, memory: Span, access: c_int) -> Result<Self> {
        let (api, start) = (
            &device.api,
            ptr::with_exposed_provenance_mut(memory.address()),
        );
        // SAFETY: a span's memory outlives its registration.
        let region = unsafe {
            let region = (api.ibv_reg_mr)(device.domain.as_ptr(), start, memory.len(), access);
            Owned::new("ibv_reg_mr", region, api.ibv_dereg_mr)?
        };
        Ok(Self {
            region,
            _device: device.clone(),
        })
    }

    pub fn local_key(&self) -> u32 {
        self.region.fields().lkey
    }

    pub fn remote_key(&self) -> u32 {
        self.region.fields().rkey
    }
}

/// Registered memory of the module's own, zero at first.
pub struct Buffer {
    pub region: Region,
    pages: MmapRaw,
}

impl Buffer {
    pub fn new(device: &Arc<Device>, len: usize, access: c_int) -> Result<Self> {
        let pages = MmapRaw::from(MmapMut::map_anon(len).context("mapping buffers")?);
        // SAFETY: `region` is dropped before `pages`.
        let span = unsafe { Span::new(pages.as_ptr(), len) };
        Ok(Self {
            region: Region::new(device, span, access)?,
            pages,
        })
    }

    /// Names `len` bytes to the device.
    #[inline]
    pub fn entry(&self, offset: usize, len: usize) -> ibv_sge {
        ibv_sge {
            addr: self.at(offset, len).expose_provenance() as u64,
            length: len as u32,
            lkey: self.region.local_key(),
        }
    }

    /// Bytes that the device has finished writing. It may be writing others.
    #[inline]
    pub fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: they lie inside the mapping. Credits keep the peer from writing them meanwhile.
        unsafe { slice::from_raw_parts(self.at(offset, len), len) }
    }

    /// A byte that the device may write at any time.
    #[inline]
    pub fn flag(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: the byte lies inside the mapping, which `self` keeps alive.
        unsafe { AtomicU8::from_ptr(self.at(offset, 1)) }
    }

    /// Whether the [`flag`](Self::flag) is up, and with it all that was written before it.
    #[inline]
    pub fn is_flagged(&self, offset: usize) -> bool {
        self.flag(offset).load(Ordering::Acquire) != 0
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.pages.len(), "outside the buffer");
        self.pages.as_mut_ptr().wrapping_add(offset)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.bytes(0, self.pages.len())
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is `self`'s alone, and the device only reads buffers for sending.
        unsafe { slice::from_raw_parts_mut(self.pages.as_mut_ptr(), self.pages.len()) }
    }
}

/// A packet in registered memory, on its way out.
pub struct Staged {
    fragment: Fragment,
    pub entry: ibv_sge,
}

/// The registered fragments for sending: eager ones, and those of the largest size.
pub struct Pools([Pool<Buffer>; 2]);

impl Pools {
    /// Registers each pool's first fragments, so that a lack of locked memory shows at the start.
    pub fn new(device: &Arc<Device>, largest: usize, limits: Limits) -> Result<Self> {
        let mut pools = [SMALL_PACKET, largest].map(|size| {
            let device = device.clone();
            Pool::with_memory(size, limits, move |len| Buffer::new(&device, len, 0))
        });
        for pool in &mut pools {
            if let Some(fragment) = pool.take()? {
                pool.release(fragment);
            }
        }
        Ok(Self(pools))
    }

    /// Room for a packet of `len` bytes. A pool that cannot grow is only empty for now, as its
    /// fragments will come back.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<(Staged, &mut [u8])> {
        let pool = self.of_size(len);
        let fragment = pool.take().ok()??;
        let lkey = pool.chunk(&fragment).region.local_key();
        let bytes = &mut pool.bytes_mut(&fragment)[..len];
        let addr = bytes.as_ptr().expose_provenance() as u64;
        let entry = ibv_sge {
            addr,
            length: len as u32,
            lkey,
        };
        Some((Staged { fragment, entry }, bytes))
    }

    #[inline]
    pub fn release(&mut self, packet: Staged) {
        self.of_size(packet.entry.length as usize)
            .release(packet.fragment);
    }

    #[inline]
    fn of_size(&mut self, len: usize) -> &mut Pool<Buffer> {
        &mut self.0[usize::from(len > SMALL_PACKET)]
    }
}
