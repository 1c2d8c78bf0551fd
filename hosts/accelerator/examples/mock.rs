//! An accelerator for tests, whose memory faults when the host touches it.
//!
//! The one library is both the plugin and its driver, which a test program loads to allocate. An
//! allocation is a `memfd`, mapped once without access and once where only this library looks.
//! Work is done only in `synchronize`, so a missing wait shows as wrong bytes.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use mica_framework::accelerator::prelude::*;

struct Block {
    allocation: Allocation,
    /// Where its bytes can be touched. For pinned memory that is its own address.
    hidden: usize,
    file: File,
}

static BLOCKS: Mutex<Vec<Block>> = Mutex::new(Vec::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(1);
static IS_BROKEN: AtomicBool = AtomicBool::new(false);
/// Bytes that have crossed to or from the host, been reduced, been pinned, and are imported now.
static COUNTS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

fn blocks() -> MutexGuard<'static, Vec<Block>> {
    BLOCKS.lock().unwrap()
}

fn map(file: &File, at: usize, len: usize, access: i32) -> usize {
    // SAFETY: the address is only a hint, so this replaces no mapping.
    let start = unsafe { libc::mmap(at as _, len, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start.expose_provenance()
}

fn add(file: File, memory: Memory, at: usize, is_exportable: bool) -> usize {
    let len = file.metadata().unwrap().len() as usize;
    let base = (memory == Memory::Device).then(|| map(&file, at, len, libc::PROT_NONE));
    let hidden = map(&file, 0, len, libc::PROT_READ | libc::PROT_WRITE);
    let (base, id) = (base.unwrap_or(hidden), NEXT_ID.fetch_add(1, Relaxed));
    let allocation = Allocation {
        base,
        len,
        id,
        device: 1,
        is_exportable,
        is_host_accessible: false,
    };
    blocks().push(Block {
        allocation,
        hidden,
        file,
    });
    base
}

fn new_file(len: usize) -> File {
    // SAFETY: the descriptor is new, and so has no other owner.
    let file = unsafe { File::from_raw_fd(libc::memfd_create(c"mock".as_ptr(), 0)) };
    file.set_len(len.max(1) as u64).unwrap();
    file
}

fn find<R>(address: usize, look: impl FnOnce(&Block) -> R) -> Option<R> {
    let has_it = |it: &&Block| address.wrapping_sub(it.allocation.base) < it.allocation.len;
    blocks().iter().find(has_it).map(look)
}

/// `len` bytes that the device reaches, and whether they are pinned. It panics on any others.
fn reach(address: usize, len: usize) -> (*mut u8, bool) {
    let within = |it: &Block| {
        let offset = address - it.allocation.base;
        (offset + len <= it.allocation.len)
            .then_some(((it.hidden + offset) as _, it.hidden == it.allocation.base))
    };
    find(address, within)
        .flatten()
        .expect("the device was given memory that it cannot reach")
}

/// Allocates device memory, at the address `at` if that is free.
#[unsafe(no_mangle)]
pub extern "C" fn mock_allocate(len: usize, at: usize, is_exportable: bool) -> usize {
    add(new_file(len), Memory::Device, at, is_exportable)
}

/// Frees it, and returns its size.
#[unsafe(no_mangle)]
pub extern "C" fn mock_free(base: usize) -> usize {
    let block = blocks()
        .extract_if(.., |it| it.allocation.base == base)
        .next()
        .unwrap();
    // SAFETY: `add` made both mappings, which for pinned memory are one.
    unsafe {
        libc::munmap(block.hidden as _, block.allocation.len);
        if base != block.hidden {
            libc::munmap(base as _, block.allocation.len);
        }
    }
    block.allocation.len
}

/// Where the test itself can touch the byte at `address`.
#[unsafe(no_mangle)]
pub extern "C" fn mock_reveal(address: usize) -> *mut u8 {
    reach(address, 0).0
}

/// One of the counts.
#[unsafe(no_mangle)]
pub extern "C" fn mock_count(which: usize) -> u64 {
    COUNTS[which].load(Relaxed)
}

/// Makes all further work fail, as a kernel that faults does.
#[unsafe(no_mangle)]
pub extern "C" fn mock_break() {
    IS_BROKEN.store(true, Relaxed);
}

#[derive(Params)]
struct Config {
    /// The library whose loading brings this component in.
    #[param(default = "libmca_accelerator_mock.so")]
    library: String,
    /// Whether each process has a device of its own.
    #[param(default = false)]
    apart: bool,
    /// Whether other processes' memory can be mapped.
    #[param(default = true)]
    imports: bool,
}

struct Mock {
    name: String,
    uuid: u32,
    imports: bool,
}

struct Queue {
    uuid: u32,
    imports: bool,
    work: Vec<Box<dyn FnOnce() + Send>>,
}

impl Accelerator for Mock {
    type Params = Config;
    type Device = Queue;

    fn open(config: &Config) -> Result<Self> {
        let uuid = if config.apart { std::process::id() } else { 0 };
        Ok(Self {
            name: config.library.clone(),
            uuid,
            imports: config.imports,
        })
    }

    fn probe(&self) -> Result<String> {
        Ok(self.name.clone())
    }

    fn locate(&self, address: usize) -> Option<Allocation> {
        find(address, |it| {
            (it.hidden != it.allocation.base).then_some(it.allocation)
        })?
    }

    fn open_device(&self, _: usize) -> Result<Queue> {
        Ok(Queue {
            uuid: self.uuid,
            imports: self.imports,
            work: Vec::new(),
        })
    }
}

fn copy(it: Rows) {
    for row in 0..it.count as isize {
        let (to, to_host) = reach(it.to.wrapping_add_signed(row * it.to_stride), it.len);
        let (from, from_host) = reach(it.from.wrapping_add_signed(row * it.from_stride), it.len);
        COUNTS[0].fetch_add(
            if to_host || from_host {
                it.len as u64
            } else {
                0
            },
            Relaxed,
        );
        // SAFETY: `reach` has checked both.
        unsafe { ptr::copy_nonoverlapping(from, to, it.len) };
    }
}

fn sum<T: Copy + std::ops::Add<Output = T>>(it: Reduction) {
    let len = it.count * size_of::<T>();
    let [left, right, out] =
        [it.left, it.right, it.out].map(|address| reach(address, len).0.cast::<T>());
    COUNTS[1].fetch_add(len as u64, Relaxed);
    for i in 0..it.count {
        // SAFETY: `reach` has checked all three.
        unsafe {
            out.add(i)
                .write_unaligned(left.add(i).read_unaligned() + right.add(i).read_unaligned())
        };
    }
}

impl Device for Queue {
    fn uuid(&self) -> [u8; 16] {
        u128::from(self.uuid).to_le_bytes()
    }

    fn allocate(&mut self, memory: Memory, len: usize) -> Result<usize> {
        COUNTS[2].fetch_add(
            if memory == Memory::Pinned {
                len as u64
            } else {
                0
            },
            Relaxed,
        );
        Ok(add(new_file(len), memory, 0, true))
    }

    fn free(&mut self, _: Memory, address: usize) {
        mock_free(address);
    }

    fn copy(&mut self, rows: &[Rows]) -> Result<()> {
        let rows = rows.to_vec();
        self.work.push(Box::new(|| rows.into_iter().for_each(copy)));
        Ok(())
    }

    /// Only two sums, so that the tests see the host take over the others.
    fn reduce(&mut self, &it: &Reduction) -> Result<()> {
        let sum = match (it.op, it.value.class, it.value.bytes, it.second) {
            (Op::SUM, Class::SIGNED, 4, Number::NONE) => sum::<std::num::Wrapping<i32>>,
            (Op::SUM, Class::FLOAT, 8, Number::NONE) => sum::<f64>,
            _ => return Err(Error::unsupported("this reduction")),
        };
        self.work.push(Box::new(move || sum(it)));
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        let work = std::mem::take(&mut self.work);
        if IS_BROKEN.load(Relaxed) {
            return Err(Error::failed("the mock device is broken"));
        }
        work.into_iter().for_each(|step| step());
        Ok(())
    }

    fn export(&mut self, base: usize) -> Result<IpcHandle> {
        let descriptor = find(base, |it| it.file.as_raw_fd()).unwrap();
        let path = format!("/proc/{}/fd/{descriptor}", std::process::id());
        Ok(format!("{path:64}").as_bytes().try_into().unwrap())
    }

    fn import(&mut self, handle: &IpcHandle) -> Result<usize> {
        if !self.imports {
            return Err(Error::failed("the devices cannot reach each other"));
        }
        let path = String::from_utf8_lossy(handle);
        let file = File::options()
            .read(true)
            .write(true)
            .open(path.trim_end())
            .unwrap();
        COUNTS[3].fetch_add(file.metadata().unwrap().len(), Relaxed);
        Ok(add(file, Memory::Device, 0, false))
    }

    fn unmap(&mut self, base: usize) {
        COUNTS[3].fetch_sub(mock_free(base) as u64, Relaxed);
    }
}

mica_framework::export_accelerator!(Mock, name = "mock", priority = 90);
