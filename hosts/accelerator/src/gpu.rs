//! One device, with the pinned buffers and the scratch memory that Mica keeps for it.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mica_framework::abi::DeviceModule;
use mica_framework::accelerator::{Allocation, Memory};
use mica_framework::{Error, Result};

use crate::imports::Imports;
use crate::layout::{Layout, Way};
use crate::selection::{Open, current};

/// The rows that are queued at a time, which bounds the memory for their list.
const BATCH: usize = 1 << 14;
/// A GPU's page. Smaller allocations would share one, which a peer then maps whole.
const SMALLEST_SCRATCH: usize = 2 << 20;

/// It is never closed, as the program may reset the device, and so free all this, at any time.
pub struct Gpu {
    pub id: u64,
    pub uuid: [u8; 16],
    pub open: &'static Open,
    queue: Mutex<Queue>,
}

/// A device's queue of work, and the memory that is not lent out.
pub struct Queue {
    pub device: DeviceModule,
    pub imports: Imports,
    /// The pinned buffer for copies that are over before the lock is released.
    pub bounce: usize,
    pinned: Vec<usize>,
    /// How many more pinned buffers may be allocated.
    pinned_left: usize,
    /// Addresses and lengths.
    scratch: Vec<(usize, usize)>,
    /// Of all scratch memory, lent out or not.
    scratch_bytes: usize,
}

static GPUS: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

impl Gpu {
    /// The device that has this allocation.
    pub fn of(allocation: &Allocation) -> Result<&'static Self> {
        let mut all = GPUS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = all.iter().rfind(|it| it.id == allocation.device) {
            return Ok(gpu);
        }
        let open = current().ok_or_else(|| Error::failed("no accelerator is open"))?;
        let mut device = open.module.open_device(allocation.base)?;
        let bounce = device.allocate(Memory::Pinned, open.config.staging_size.0)?;
        let gpu = Self {
            id: allocation.device,
            uuid: device.uuid(),
            open,
            queue: Mutex::new(Queue {
                device,
                imports: Imports::default(),
                bounce,
                pinned: Vec::new(),
                pinned_left: open.config.staging_buffers - 1,
                scratch: Vec::new(),
                scratch_bytes: 0,
            }),
        };
        Ok(all.push_mut(Box::leak(Box::new(gpu))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The size of each pinned buffer.
    pub fn staging_size(&self) -> usize {
        self.open.config.staging_size.0
    }

    /// Lends two pinned buffers, if the limit allows.
    pub fn take_pinned(&self) -> Option<[usize; 2]> {
        let queue = &mut *self.lock();
        while queue.pinned.len() < 2 {
            queue.pinned_left = queue.pinned_left.checked_sub(1)?;
            let buffer = queue.device.allocate(Memory::Pinned, self.staging_size());
            queue.pinned.push(buffer.ok()?);
        }
        Some([queue.pinned.pop()?, queue.pinned.pop()?])
    }

    /// Takes back buffers that no queued copy uses.
    pub fn return_pinned(&self, buffers: [usize; 2]) {
        self.lock().pinned.extend(buffers);
    }

    /// Lends at least `len` bytes of device memory, if the limit and the device allow.
    pub fn scratch(&'static self, len: usize) -> Option<Scratch> {
        let (queue, limit) = (&mut *self.lock(), self.open.config.scratch_size.0);
        let len = len.max(SMALLEST_SCRATCH).checked_next_power_of_two();
        let len = len.filter(|&len| len <= limit)?;
        let address = match queue.scratch.iter().rposition(|it| it.1 == len) {
            Some(index) => queue.scratch.remove(index).0,
            None => {
                while queue.scratch_bytes + len > limit {
                    let (address, len) = queue.scratch.pop()?;
                    queue.scratch_bytes -= len;
                    // SAFETY: it was given back, so nothing uses it.
                    unsafe { queue.device.free(Memory::Device, address) };
                }
                let address = queue.device.allocate(Memory::Device, len).ok()?;
                queue.scratch_bytes += len;
                address
            }
        };
        Some(Scratch {
            gpu: self,
            address,
            len,
        })
    }
}

impl Queue {
    /// Queues the copy between a range of a buffer's packed bytes and the memory at `packed`.
    ///
    /// # Safety
    /// The device reaches both, and they stay valid until the queue has been synchronized.
    pub unsafe fn start(
        &mut self,
        way: Way,
        layout: &dyn Layout,
        range: Range<usize>,
        mut packed: usize,
    ) -> Result<()> {
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        let mut flush = |rows: &mut Vec<_>| {
            if outcome.is_ok() {
                // SAFETY: the rows lie within the buffer and the packed bytes.
                outcome = unsafe { self.device.copy(rows) };
            }
            rows.clear();
        };
        layout.walk(range, &mut |runs| {
            rows.push(way.rows(runs, packed));
            packed += runs.len * runs.count;
            if rows.len() == BATCH {
                flush(&mut rows);
            }
        });
        flush(&mut rows);
        outcome
    }

    /// The same, to its end.
    ///
    /// # Safety
    /// The device reaches both, and they are valid.
    pub unsafe fn run(
        &mut self,
        way: Way,
        layout: &dyn Layout,
        range: Range<usize>,
        packed: usize,
    ) -> Result<()> {
        // SAFETY: the wait follows even a failure, after which some rows may be queued.
        let started = unsafe { self.start(way, layout, range, packed) };
        started.and(self.device.synchronize())
    }
}

/// Device memory for intermediate data.
pub struct Scratch {
    gpu: &'static Gpu,
    address: usize,
    len: usize,
}

impl Scratch {
    /// At least `len` bytes on the device of `allocation`, if there is room.
    pub fn beside(allocation: &Allocation, len: usize) -> Option<Self> {
        Gpu::of(allocation).ok()?.scratch(len)
    }

    /// The first byte.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.gpu.lock().scratch.push((self.address, self.len));
    }
}
