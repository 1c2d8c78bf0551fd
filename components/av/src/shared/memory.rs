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

const WORD: usize = size_of::<u32>();
/// The words of one bucket of an index.
const BUCKET: usize = 8;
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

    /// The slot's record, if the vector has grown that far.
    #[inline]
    pub fn record(&self, slot: usize) -> Option<Record<'_>> {
        Some(self.chunk_of(slot)?.record(slot))
    }

    #[inline]
    fn chunk_of(&self, slot: usize) -> Option<&Chunk> {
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
        let target = self
            .record(slot)
            .expect("the slot's chunk is published")
            .address;
        // SAFETY: the record has room, and `&mut self` shows that no slice of it is lent out.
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
            let words = index_words(&slots) + slots.len() * record_words(self.address_len);
            (words * WORD).next_multiple_of(64)
        };
        let start = HEADER_BYTES + (0..number).map(bytes).sum::<usize>();
        start..start + bytes(number)
    }
}

/// An index of the slots `0..slots.end`, then a [`Record`] for each of `slots`.
///
/// The index is a hash table of `2 * slots.end` words, in buckets that fill from the front and
/// overflow into the next. A word is 0, or has one more than a slot's number in its low bits and,
/// in the rest, bits of the address's hash.
pub struct Chunk {
    mapping: Mapping,
    slots: Range<usize>,
    address_len: usize,
}

fn index_words(slots: &Range<usize>) -> usize {
    (2 * slots.end).max(BUCKET)
}

fn record_words(address_len: usize) -> usize {
    1 + address_len.div_ceil(WORD)
}

impl Chunk {
    /// Offers `check` the slots that may hold an address with this hash, until it gives an answer.
    #[inline]
    pub fn search<T>(&self, hash: u64, check: impl Fn(usize) -> Option<T>) -> Option<T> {
        let (mask, tag) = (self.mask(), self.tag(hash));
        for bucket in self.buckets(hash) {
            // Without a branch for each word, the processor need not wait for memory to guess right.
            let words = bucket.each_ref().map(acquire);
            let is_candidate = |at: usize| (words[at] ^ tag).wrapping_sub(1) < mask;
            let mut candidates =
                (0..BUCKET).fold(0u32, |all, at| all | u32::from(is_candidate(at)) << at);
            while candidates != 0 {
                let word = acquire(&bucket[candidates.trailing_zeros() as usize]);
                if let Some(answer) = check((word & mask) as usize - 1) {
                    return Some(answer);
                }
                candidates &= candidates - 1;
            }
            if words[BUCKET - 1] == 0 {
                break;
            }
        }
        None
    }

    /// Adds a slot to the index.
    pub fn enter(&self, hash: u64, slot: usize) {
        let free = self.buckets(hash).flatten().find(|word| acquire(word) == 0);
        let free = free.expect("the index is at most half full");
        free.store(self.tag(hash) | (slot as u32 + 1), Ordering::Release);
    }

    #[inline]
    fn record(&self, slot: usize) -> Record<'_> {
        let words = record_words(self.address_len);
        let place = index_words(&self.slots) + (slot - self.slots.start) * words;
        Record {
            count: &self.mapping.words::<1>(place)[0],
            address: self.mapping.at(place + 1, words - 1).cast(),
            address_len: self.address_len,
        }
    }

    #[inline]
    fn mask(&self) -> u32 {
        (index_words(&self.slots) - 1) as u32
    }

    #[inline]
    fn tag(&self, hash: u64) -> u32 {
        (hash >> 32) as u32 & !self.mask()
    }

    /// Every bucket, from the one that `hash` picks.
    #[inline]
    fn buckets(&self, hash: u64) -> impl Iterator<Item = &[AtomicU32; BUCKET]> {
        let count = index_words(&self.slots) / BUCKET;
        let number = move |step: usize| (hash as usize).wrapping_add(step) & (count - 1);
        (0..count).map(move |step| self.mapping.words(number(step) * BUCKET))
    }
}

/// A slot's count of inserts and its address, side by side so that they cost one cache miss.
pub struct Record<'a> {
    count: &'a AtomicU32,
    address: *mut u8,
    address_len: usize,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn count(&self) -> u32 {
        acquire(self.count)
    }

    pub fn set_count(&self, count: u32) {
        self.count.store(count, Ordering::Release);
    }

    /// Only for a slot that the index or its count has shown to be filled.
    #[inline]
    pub fn address(&self) -> &'a [u8] {
        // SAFETY: the bytes are inside the mapping, and are written once, before they are shown.
        unsafe { slice::from_raw_parts(self.address, self.address_len) }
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

    /// The first of `count` words.
    #[inline]
    fn at(&self, place: usize, count: usize) -> *mut u32 {
        assert!(place + count <= self.0.len() / WORD, "outside the mapping");
        self.0.as_mut_ptr().cast::<u32>().wrapping_add(place)
    }

    #[inline]
    fn words<const COUNT: usize>(&self, place: usize) -> &[AtomicU32; COUNT] {
        // SAFETY: the words are inside the mapping, and are only ever accessed atomically.
        unsafe { &*self.at(place, COUNT).cast() }
    }

    #[inline]
    fn load(&self, place: usize) -> u32 {
        acquire(&self.words::<1>(place)[0])
    }

    fn store(&self, place: usize, value: u32) {
        self.words::<1>(place)[0].store(value, Ordering::Release);
    }
}

/// Rust allows only relaxed loads from read-only memory, so a fence does the acquiring.
#[inline]
fn acquire(word: &AtomicU32) -> u32 {
    let value = word.load(Ordering::Relaxed);
    fence(Ordering::Acquire);
    value
}
