//! The layout of a shared vector's `memfd`: a header, then chunks, each doubling the slots.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use mica_framework::{Context, Error, Result};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::MOST_ADDRESSES;

const MOST_CHUNKS: usize = MOST_ADDRESSES.ilog2() as usize + 1;

// The header's words.
const ADDRESS_LEN: usize = 0;
const FIRST_SLOTS: usize = 1;
const CHUNK_COUNT: usize = 2;
const HEADER_BYTES: usize = 64;

/// One process's view of the vector. It maps each chunk on first use.
pub struct Memory {
    file: File,
    writable: bool,
    header: Mapping,
    address_len: usize,
    /// The slots of chunk 0; a power of two.
    first_slots: usize,
    chunks: Box<[OnceCell<Chunk>; MOST_CHUNKS]>,
}

impl Memory {
    /// `label` shows in `/proc`.
    pub fn create(label: &str, address_len: usize, first_slots: usize) -> Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create(label, flags).context("memfd_create")?);
        fcntl_add_seals(&file, SealFlags::SHRINK).context("sealing the vector")?;
        file.set_len(HEADER_BYTES as u64)
            .context("sizing the vector")?;
        let header = Mapping::new(&file, 0..HEADER_BYTES, true)?;
        header.store(ADDRESS_LEN, address_len as u32);
        header.store(FIRST_SLOTS, first_slots as u32);
        Ok(Self::over(file, true, header))
    }

    pub fn attach(file: File, address_len: usize) -> Result<Self> {
        let header = Mapping::new(&file, 0..HEADER_BYTES, false)?;
        let memory = Self::over(file, false, header);
        if memory.address_len != address_len {
            return Err(Error::invalid(format_args!(
                "the shared vector's addresses have {} bytes, not {address_len}",
                memory.address_len
            )));
        }
        Ok(memory)
    }

    fn over(file: File, writable: bool, header: Mapping) -> Self {
        Self {
            file,
            writable,
            address_len: header.load(ADDRESS_LEN) as usize,
            first_slots: header.load(FIRST_SLOTS) as usize,
            header,
            chunks: Box::default(),
        }
    }

    pub fn address_len(&self) -> usize {
        self.address_len
    }

    /// The chunk whose index is current.
    #[inline]
    pub fn newest(&self) -> Option<&Chunk> {
        self.published(self.chunk_count().checked_sub(1)?)
    }

    #[inline]
    pub fn chunk_of(&self, slot: usize) -> Option<&Chunk> {
        let multiples = slot >> self.first_slots.trailing_zeros();
        self.published((usize::BITS - multiples.leading_zeros()) as usize)
    }

    /// Makes the next chunk, which readers do not see until [`Self::publish_chunk`].
    pub fn prepare_chunk(&self) -> Result<&Chunk> {
        let number = self.chunk_count();
        let end = self.extent(number).end as u64;
        self.file.set_len(end).context("growing the vector")?;
        self.map(number)
    }

    pub fn publish_chunk(&self) {
        self.header
            .store(CHUNK_COUNT, self.chunk_count() as u32 + 1);
    }

    /// Fills a slot of a published chunk, before the index or a count leads any reader to it.
    pub fn write_address(&mut self, slot: usize, address: &[u8]) {
        assert!(self.writable && address.len() == self.address_len);
        let chunk = self.chunk_of(slot).expect("the slot's chunk is published");
        let target = chunk.mapping.at(chunk.address_offset(slot), address.len());
        // SAFETY: `at` checked the range, and `&mut self` shows that no slice of it is lent out.
        unsafe { target.copy_from_nonoverlapping(address.as_ptr(), address.len()) };
    }

    #[inline]
    fn chunk_count(&self) -> usize {
        self.header.load(CHUNK_COUNT) as usize
    }

    #[inline]
    fn published(&self, number: usize) -> Option<&Chunk> {
        let mapped = self.chunks.get(number)?.get();
        mapped.or_else(|| (number < self.chunk_count()).then(|| self.map(number).ok())?)
    }

    #[cold]
    fn map(&self, number: usize) -> Result<&Chunk> {
        let chunk = Chunk {
            mapping: Mapping::new(&self.file, self.extent(number), self.writable)?,
            slots: self.slots(number),
            address_len: self.address_len,
        };
        Ok(self.chunks[number].get_or_init(|| chunk))
    }

    fn slots(&self, number: usize) -> Range<usize> {
        let end = self.first_slots << number;
        (if number == 0 { 0 } else { end / 2 })..end
    }

    /// Where a chunk lies in the file.
    fn extent(&self, number: usize) -> Range<usize> {
        let bytes = |number| {
            let slots = self.slots(number);
            (addresses_start(&slots) + slots.len() * self.address_len).next_multiple_of(64)
        };
        let start = HEADER_BYTES + (0..number).map(bytes).sum::<usize>();
        start..start + bytes(number)
    }
}

/// An index of the slots `0..slots.end`, then a count for each of `slots`, then their addresses.
///
/// The index is a hash table of `2 * slots.end` words with linear probing. A word is 0, or has one
/// more than a slot's number in its low bits and, in the rest, bits of the address's hash.
pub struct Chunk {
    mapping: Mapping,
    slots: Range<usize>,
    address_len: usize,
}

fn index_words(slots: &Range<usize>) -> usize {
    2 * slots.end
}

fn addresses_start(slots: &Range<usize>) -> usize {
    (index_words(slots) + slots.len()) * size_of::<u32>()
}

impl Chunk {
    /// The slots that may hold an address with this hash.
    #[inline]
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = usize> + use<'_> {
        let (mask, tag) = (self.mask(), self.tag(hash));
        let words = self.probe(hash).map(|place| self.mapping.load(place));
        words
            .take_while(|&word| word != 0)
            .filter(move |word| word & !mask == tag)
            .map(move |word| (word & mask) as usize - 1)
    }

    /// Adds a slot to the index.
    pub fn enter(&self, hash: u64, slot: usize) {
        let place = self
            .probe(hash)
            .find(|&place| self.mapping.load(place) == 0);
        let place = place.expect("the index is at most half full");
        self.mapping
            .store(place, self.tag(hash) | (slot as u32 + 1));
    }

    #[inline]
    pub fn count(&self, slot: usize) -> u32 {
        self.mapping.load(self.count_place(slot))
    }

    pub fn set_count(&self, slot: usize, count: u32) {
        self.mapping.store(self.count_place(slot), count);
    }

    /// The address in a slot that the index or its count has shown to be filled.
    #[inline]
    pub fn address(&self, slot: usize) -> &[u8] {
        let start = self.mapping.at(self.address_offset(slot), self.address_len);
        // SAFETY: `at` checked the range, and a slot is written once, before it is shown.
        unsafe { slice::from_raw_parts(start, self.address_len) }
    }

    #[inline]
    fn mask(&self) -> u32 {
        (index_words(&self.slots) - 1) as u32
    }

    #[inline]
    fn tag(&self, hash: u64) -> u32 {
        (hash >> 32) as u32 & !self.mask()
    }

    #[inline]
    fn probe(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let mask = self.mask();
        (0..=mask).map(move |step| ((hash as u32).wrapping_add(step) & mask) as usize)
    }

    #[inline]
    fn count_place(&self, slot: usize) -> usize {
        index_words(&self.slots) + (slot - self.slots.start)
    }

    #[inline]
    fn address_offset(&self, slot: usize) -> usize {
        addresses_start(&self.slots) + (slot - self.slots.start) * self.address_len
    }
}

/// A part of the file, which starts at a multiple of 64 bytes.
struct Mapping(MmapRaw);

impl Mapping {
    fn new(file: &File, bytes: Range<usize>, writable: bool) -> Result<Self> {
        let mut options = MmapOptions::new();
        options.offset(bytes.start as u64).len(bytes.len());
        let mapping = if writable {
            options.map_raw(file)
        } else {
            options.map_raw_read_only(file)
        };
        mapping.map(Self).context("mapping the vector")
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.0.len(), "outside the mapping");
        self.0.as_mut_ptr().wrapping_add(offset)
    }

    #[inline]
    fn word(&self, place: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and inside the mapping, and is only ever accessed atomically.
        unsafe { &*self.at(place * size_of::<u32>(), size_of::<u32>()).cast() }
    }

    /// Rust allows only relaxed loads from read-only memory, so a fence does the acquiring.
    #[inline]
    fn load(&self, place: usize) -> u32 {
        let value = self.word(place).load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        value
    }

    fn store(&self, place: usize, value: u32) {
        self.word(place).store(value, Ordering::Release);
    }
}
