//! Memory that is known to be valid, so that the algorithms need no `unsafe`.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};

use arrayvec::ArrayVec;
use mica_accelerator::{Layout, Place};

use crate::Result;
use crate::error;
use crate::raw::{Buffer, Region};

/// A buffer that stays valid for `'a`.
#[derive(Clone, Copy)]
pub struct Data<'a>(Buffer<'a>);

impl<'a> Deref for Data<'a> {
    type Target = Buffer<'a>;

    #[inline]
    fn deref(&self) -> &Buffer<'a> {
        &self.0
    }
}

impl<'a> Data<'a> {
    /// Vouches for a buffer.
    ///
    /// # Safety
    /// For `'a` the buffer is valid to read, and to write if it is used as a destination.
    #[inline]
    pub unsafe fn new(buffer: Buffer<'a>) -> Self {
        Self(buffer)
    }

    /// No bytes: a message that is only a signal.
    #[inline]
    pub fn nothing() -> Self {
        Self(Buffer::bytes(std::ptr::null(), 0))
    }

    /// Plain bytes.
    #[inline]
    pub fn of(bytes: &'a mut [u8]) -> Self {
        Self(Buffer::bytes(bytes.as_mut_ptr(), bytes.len()))
    }

    /// A range of the items.
    #[inline(always)]
    pub fn items(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.count);
        Self(self.0.slice(range.start as isize, range.len()))
    }

    /// The packed bytes, if they lie in memory as they are.
    #[inline]
    pub fn as_bytes(self) -> Option<Self> {
        Some(Self(Buffer::bytes(self.contiguous()?, self.size())))
    }

    /// The same, in host or device memory.
    #[inline]
    pub fn as_dense(self) -> Option<Self> {
        Some(Self(Buffer::bytes(self.dense()?, self.size())))
    }

    /// The packed bytes as a slice, if they lie in host memory as they are.
    #[inline(always)]
    pub fn as_slice(self) -> Option<&'a [u8]> {
        // SAFETY: the data is valid to read.
        Some(unsafe { std::slice::from_raw_parts(self.contiguous()?, self.size()) })
    }

    /// Copies the packed bytes to the start of `target`'s, unless the two are the same.
    #[inline(always)]
    pub fn copy_to(self, target: Data<'_>) -> Result<()> {
        if self.address == target.address && self.datatype == target.datatype {
            return Ok(());
        }
        // SAFETY: both are valid.
        unsafe { self.0.copy_to(target.0) }
    }

    /// Fills `packed` with the packed bytes from `offset` on.
    #[inline]
    pub fn read(self, offset: usize, packed: &mut [u8]) {
        assert!(offset + packed.len() <= self.size());
        // SAFETY: the buffer is valid, and the range lies within it.
        unsafe { self.0.pack(offset, packed) }
    }

    /// Stores `packed` as the packed bytes from `offset` on.
    #[inline]
    pub fn write(self, offset: usize, packed: &[u8]) {
        assert!(offset + packed.len() <= self.size());
        // SAFETY: the buffer is valid, and the range lies within it.
        unsafe { self.0.unpack(offset, packed) }
    }

    /// Like [`read`](Self::read), into plain bytes of host memory that may be uninitialised or shared.
    #[inline(always)]
    pub fn pack_to(self, offset: usize, bytes: Data<'_>) {
        let start = bytes.dense().expect("packed bytes are contiguous");
        // SAFETY: the bytes are valid to write, and packing does not read them.
        let packed = unsafe { std::slice::from_raw_parts_mut(start, bytes.size()) };
        self.read(offset, packed);
    }

    /// The reverse of [`pack_to`](Self::pack_to).
    #[inline(always)]
    pub fn unpack_from(self, offset: usize, bytes: Data<'_>) {
        let start = bytes.dense().expect("packed bytes are contiguous");
        // SAFETY: the bytes are valid to read.
        self.write(offset, unsafe {
            std::slice::from_raw_parts(start, bytes.size())
        });
    }
}

impl mica_framework::mtl::Cursor for Data<'_> {
    fn pack(&self, offset: usize, into: &mut [u8]) {
        self.read(offset, into);
    }

    fn unpack(&self, offset: usize, from: &[u8]) {
        self.write(offset, from);
    }
}

/// One block of valid data for each rank of a collective.
#[derive(Clone, Copy)]
pub enum Parts<'a> {
    /// Blocks of `each` items, one after another.
    Even {
        /// All the blocks.
        all: Data<'a>,
        /// The items in a block.
        each: usize,
    },
    /// Block `i` is the items from `unit * starts[i]` to `unit * starts[i + 1]`.
    Ranges {
        /// All the blocks.
        all: Data<'a>,
        /// The items that one step of `starts` stands for.
        unit: usize,
        /// Where each block starts, and where the last one ends.
        starts: &'a [usize],
    },
    /// Blocks anywhere, each with a datatype of its own.
    Listed(ValidRegions<'a>),
    /// One block that stands for every rank's.
    Same(Data<'a>),
}

/// Regions that stay valid for `'a`.
#[derive(Clone, Copy)]
pub struct ValidRegions<'a>(&'a [Region]);

impl<'a> Parts<'a> {
    /// Vouches for some regions.
    ///
    /// # Safety
    /// As for [`Data::new`], for each region.
    pub unsafe fn listed(regions: &'a [Region]) -> Self {
        Self::Listed(ValidRegions(regions))
    }

    /// One member's block.
    #[inline(always)]
    pub fn get(self, index: usize) -> Data<'a> {
        match self {
            Self::Even { all, each } => all.items(index * each..(index + 1) * each),
            Self::Ranges { all, unit, starts } => {
                all.items(starts[index] * unit..starts[index + 1] * unit)
            }
            Self::Listed(regions) => Data(regions.0[index].buffer()),
            Self::Same(block) => block,
        }
    }

    /// The packed size of every block, if the form of the call makes them all the same.
    #[inline]
    pub fn even_size(self) -> Option<usize> {
        match self {
            Self::Even { all, each } => Some(each * all.datatype.size()),
            _ => None,
        }
    }

    /// Packs the blocks that `order` names, one after another.
    pub fn pack(self, order: impl Iterator<Item = usize>, mut packed: Data) -> Result<()> {
        for block in order.map(|index| self.get(index)) {
            block.copy_to(packed)?;
            packed = packed.items(block.size()..packed.count);
        }
        Ok(())
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(self, order: impl Iterator<Item = usize>, mut packed: Data) -> Result<()> {
        for block in order.map(|index| self.get(index)) {
            packed.items(0..block.size()).copy_to(block)?;
            packed = packed.items(block.size()..packed.count);
        }
        Ok(())
    }
}

/// A cache line, which is aligned for every predefined type too.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line(MaybeUninit<[u8; LINE]>);

const LINE: usize = 64;
const INLINE_BYTES: usize = 256;
const LARGEST_SPARE_BYTES: usize = 2 << 20;

thread_local! {
    /// The allocator would hand pieces of this size back to the kernel, and fault them in again.
    static SPARE: RefCell<ArrayVec<Vec<Line>, 4>> = const { RefCell::new(ArrayVec::new_const()) };
}

/// Uninitialised room for intermediate data: inline if it is little, else recycled.
pub struct Scratch {
    inline: MaybeUninit<[u128; INLINE_BYTES / size_of::<u128>()]>,
    heap: Vec<Line>,
    device: Option<Box<mica_accelerator::Scratch>>,
}

/// Buffers of one shape in a [`Scratch`].
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    first: Buffer<'a>,
    stride: usize,
    number: usize,
}

impl<'a> Slots<'a> {
    /// One of the buffers.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Data<'a> {
        assert!(index < self.number);
        let address = self.first.address.wrapping_add(index * self.stride);
        Data(Buffer {
            address,
            ..self.first
        })
    }
}

impl Default for Scratch {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    /// No room yet, and no allocation.
    #[inline]
    pub fn new() -> Self {
        Self {
            inline: MaybeUninit::uninit(),
            heap: Vec::new(),
            device: None,
        }
    }

    /// Room for `length` bytes.
    #[inline]
    pub fn bytes(&mut self, length: usize) -> Result<Data<'_>> {
        let start = match length <= INLINE_BYTES {
            true => self.inline.as_mut_ptr().cast(),
            false => self.grow(length)?,
        };
        Ok(Data(Buffer::bytes(start, length)))
    }

    fn grow(&mut self, length: usize) -> Result<*mut u8> {
        if self.heap.capacity() == 0 {
            let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
            self.heap = spare.ok().flatten().unwrap_or_default();
        }
        match self.heap.try_reserve_exact(length.div_ceil(LINE)) {
            Ok(()) => Ok(self.heap.as_mut_ptr().cast()),
            Err(_) => Err(error!(
                NoMem,
                "no memory for {length} bytes of temporary data"
            )),
        }
    }

    /// Room for a buffer with the count and layout of `shape`.
    #[inline(always)]
    pub fn like<'a>(&'a mut self, shape: Buffer<'a>) -> Result<Data<'a>> {
        Ok(self.slots(shape, 1)?.get(0))
    }

    /// Room for `number` buffers with the count and layout of `shape`, on its device if it has one.
    #[inline(always)]
    pub fn slots<'a>(&'a mut self, shape: Buffer<'a>, number: usize) -> Result<Slots<'a>> {
        self.slots_in(shape, number, shape.is_on_device())
    }

    /// Like [`slots`](Self::slots), in host memory.
    pub fn host_slots<'a>(&'a mut self, shape: Buffer<'a>, number: usize) -> Result<Slots<'a>> {
        self.slots_in(shape, number, false)
    }

    #[cold]
    fn on_device(&mut self, shape: Buffer, length: usize) -> Option<*mut u8> {
        let (Place::Device(allocation), 1..) = (shape.place(), length) else {
            return None;
        };
        self.device = None;
        let room = self
            .device
            .insert(mica_accelerator::Scratch::beside(&allocation, length)?.into());
        Some(std::ptr::with_exposed_provenance_mut(room.address()))
    }

    #[inline(always)]
    fn slots_in<'a>(
        &'a mut self,
        shape: Buffer<'a>,
        number: usize,
        is_on_device: bool,
    ) -> Result<Slots<'a>> {
        let (start, length) = match shape.datatype.is_contiguous() {
            true => (0, shape.size()),
            false => reach(shape),
        };
        let stride = length.saturating_add(ALIGNMENT - 1) & !(ALIGNMENT - 1);
        let length = stride.saturating_mul(number);
        let room = match is_on_device
            .then(|| self.on_device(shape, length))
            .flatten()
        {
            Some(room) => room,
            None => self.bytes(length)?.address,
        };
        let address = room.wrapping_offset(start.wrapping_neg());
        Ok(Slots {
            first: Buffer { address, ..shape },
            stride,
            number,
        })
    }

    fn recycle(&mut self) {
        let heap = std::mem::take(&mut self.heap);
        if heap.capacity() * LINE <= LARGEST_SPARE_BYTES {
            // A full list, or a thread that is ending, frees it instead.
            let _ = SPARE.try_with(|spare| spare.borrow_mut().try_push(heap));
        }
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if self.heap.capacity() > 0 {
            self.recycle();
        }
    }
}

const ALIGNMENT: usize = align_of::<u128>();

/// The aligned offset and the length of the memory that a user's function may touch: the data, and
/// the items' padding, which an assignment of a whole C struct writes.
fn reach(shape: Buffer) -> (isize, usize) {
    let data = shape.datatype.span(shape.count);
    let lower = shape.datatype.lower_bound();
    let extents = shape.datatype.extent().saturating_mul(shape.count as isize);
    let start = data.start.min(lower) & -(ALIGNMENT as isize);
    let end = data.end.max(lower.saturating_add(extents));
    (start, end.abs_diff(start))
}
