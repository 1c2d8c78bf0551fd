//! A stream of Mica's own in one of the program's contexts.

use std::collections::HashMap;
use std::ffi::{CString, c_uint};
use std::ptr;

use mica_framework::accelerator::prelude::*;

use crate::reduction::Shape;
use crate::rows;
use crate::sys::{self, Driver, Handle, IpcMemHandle, call};

/// The oldest GPUs that CUDA 12 drives. The driver compiles this for any later one.
pub const PTX_HEADER: &str = ".version 6.0\n.target sm_50\n.address_size 64\n";
const THREADS: usize = 256;
/// Enough to fill the largest GPU. Each thread of a reduction loops over the rest.
const MOST_BLOCKS: usize = 1 << 14;
/// Up to this many single rows are cheaper as plain copies than through a table.
const FEW_ROWS: usize = 2;
/// The entries that one launch of the copying kernel takes.
const TABLE_LEN: usize = 1 << 14;

/// It does not wait for the program's streams, nor they for it. It is never dropped, as the program
/// may have destroyed the context by then.
pub struct Stream {
    driver: Driver,
    context: Handle,
    stream: Handle,
    uuid: [u8; 16],
    /// The copying kernel, and its table in device memory.
    copier: Option<(Handle, usize)>,
    reducers: HashMap<Shape, Handle>,
}

/// Keeps a context current, and gives the thread back the one that it had.
struct Current(unsafe extern "C" fn(*mut Handle) -> sys::Status);

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: `enter` has pushed a context on this thread.
        unsafe { (self.0)(&mut 0) };
    }
}

impl Stream {
    pub fn new(driver: Driver, context: Handle) -> Result<Self> {
        let mut new = Self {
            driver,
            context,
            stream: 0,
            uuid: [0; 16],
            copier: None,
            reducers: HashMap::new(),
        };
        let (_current, mut device) = (new.enter()?, 0);
        // SAFETY: the context is current, and each call only stores what it makes.
        unsafe {
            call!(driver, cuCtxGetDevice(&mut device))?;
            call!(driver, cuDeviceGetUuid_v2(&mut new.uuid, device))?;
            call!(
                driver,
                cuStreamCreate(&mut new.stream, sys::STREAM_NON_BLOCKING)
            )?;
        }
        tracing::info!("opened a stream on GPU {device}");
        Ok(new)
    }

    fn enter(&self) -> Result<Current> {
        // SAFETY: the host has a buffer in this context, so it exists.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.context)) }?;
        Ok(Current(self.driver.cuCtxPopCurrent_v2))
    }

    /// Has the driver compile `ptx`, whose one kernel is called `mica`.
    fn compile(&self, ptx: &str) -> Result<Handle> {
        let ptx = CString::new(PTX_HEADER.to_owned() + ptx);
        let (ptx, mut module, mut kernel) = (ptx.map_err(Error::failed)?, 0, 0);
        // SAFETY: both strings end in a zero.
        unsafe {
            call!(self.driver, cuModuleLoadData(&mut module, ptx.as_ptr()))?;
            call!(
                self.driver,
                cuModuleGetFunction(&mut kernel, module, c"mica".as_ptr())
            )?;
        }
        Ok(kernel)
    }

    /// # Safety
    /// The kernel takes these 64-bit arguments, and the memory that they name is valid.
    unsafe fn launch<const N: usize>(
        &self,
        kernel: Handle,
        blocks: usize,
        arguments: [usize; N],
    ) -> Result<()> {
        let places = arguments.each_ref().map(ptr::from_ref);
        let (blocks, threads, places) = (blocks as c_uint, THREADS as c_uint, places.as_ptr());
        // SAFETY: the driver copies the arguments before it returns.
        unsafe {
            call!(
                self.driver,
                cuLaunchKernel(
                    kernel,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    0,
                    self.stream,
                    places,
                    ptr::null()
                )
            )
        }
    }

    fn copy_by_kernel(&mut self, all: &[Rows]) -> Result<()> {
        let (kernel, table) = match self.copier {
            Some(copier) => copier,
            None => {
                let kernel = self.compile(rows::KERNEL)?;
                let table = self.allocate(Memory::Device, TABLE_LEN * size_of::<Rows>())?;
                *self.copier.insert((kernel, table))
            }
        };
        let mut entries = all.iter().copied().flat_map(rows::split);
        loop {
            let batch = Vec::from_iter(entries.by_ref().take(TABLE_LEN));
            if batch.is_empty() {
                return Ok(());
            }
            let (start, len) = (batch.as_ptr().cast(), size_of_val(&*batch));
            // SAFETY: the table has room for the batch. The driver has read pageable memory by the
            // time that it returns, and the stream keeps this copy behind the table's last reader.
            unsafe {
                call!(
                    self.driver,
                    cuMemcpyHtoDAsync_v2(table, start, len, self.stream)
                )?;
                self.launch(kernel, batch.len(), [table])?;
            }
        }
    }
}

impl Device for Stream {
    fn uuid(&self) -> [u8; 16] {
        self.uuid
    }

    fn allocate(&mut self, memory: Memory, len: usize) -> Result<usize> {
        let (_current, mut address, flags) = (self.enter()?, 0, sys::MEMHOSTALLOC_DEVICEMAP);
        // SAFETY: both calls only store an address.
        unsafe {
            match memory {
                Memory::Device => call!(self.driver, cuMemAlloc_v2(&mut address, len)),
                Memory::Pinned => call!(self.driver, cuMemHostAlloc(&mut address, len, flags)),
            }
        }?;
        Ok(address)
    }

    fn free(&mut self, memory: Memory, address: usize) {
        let free = match memory {
            Memory::Device => self.driver.cuMemFree_v2,
            Memory::Pinned => self.driver.cuMemFreeHost,
        };
        if let Ok(_current) = self.enter() {
            // SAFETY: the host frees what `allocate` gave it, once.
            unsafe { free(address) };
        }
    }

    fn copy(&mut self, rows: &[Rows]) -> Result<()> {
        let _current = self.enter()?;
        if rows.len() > FEW_ROWS || rows.iter().any(|it| it.count > 1) {
            return self.copy_by_kernel(rows);
        }
        // SAFETY: the host vouches for the addresses.
        let copy = |it: &Rows| unsafe {
            call!(
                self.driver,
                cuMemcpyAsync(it.to, it.from, it.len, self.stream)
            )
        };
        rows.iter().filter(|it| it.count == 1).try_for_each(copy)
    }

    fn reduce(&mut self, it: &Reduction) -> Result<()> {
        let (_current, shape) = (self.enter()?, Shape::of(it));
        let kernel = match self.reducers.get(&shape) {
            Some(&kernel) => kernel,
            None => {
                let ptx = shape
                    .ptx()
                    .ok_or_else(|| Error::unsupported("this reduction"))?;
                tracing::debug!("compiling a kernel for {shape:?}");
                let kernel = self.compile(&ptx)?;
                *self.reducers.entry(shape).or_insert(kernel)
            }
        };
        let blocks = it.count.div_ceil(THREADS).clamp(1, MOST_BLOCKS);
        // SAFETY: these are the arguments of every such kernel, and the host vouches for them.
        unsafe { self.launch(kernel, blocks, [it.left, it.right, it.out, it.count]) }
    }

    fn synchronize(&mut self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is this context's.
        unsafe { call!(self.driver, cuStreamSynchronize(self.stream)) }
    }

    fn export(&mut self, base: usize) -> Result<IpcHandle> {
        let (_current, mut handle) = (self.enter()?, IpcMemHandle([0; 64]));
        // SAFETY: it only stores the handle.
        unsafe { call!(self.driver, cuIpcGetMemHandle(&mut handle, base)) }?;
        Ok(handle.0)
    }

    fn import(&mut self, handle: &IpcHandle) -> Result<usize> {
        let (_current, mut base) = (self.enter()?, 0);
        let (handle, flags) = (IpcMemHandle(*handle), sys::IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        // SAFETY: the driver checks the handle, and only stores an address.
        unsafe { call!(self.driver, cuIpcOpenMemHandle_v2(&mut base, handle, flags)) }?;
        Ok(base)
    }

    fn unmap(&mut self, base: usize) {
        if let Ok(_current) = self.enter() {
            // SAFETY: the host unmaps what `import` gave it, once.
            unsafe { (self.driver.cuIpcCloseMemHandle)(base) };
        }
    }
}
