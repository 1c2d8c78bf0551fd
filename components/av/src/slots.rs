//! Counted addresses in numbered slots: the storage of `table` and `map`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashTable;
use mica_framework::av::prelude::*;
use rustix::mm::{Advice, madvise};

use crate::{check_count, check_length, counted, first_capacity, hash};

/// An insert must notice a repeat. Up to this many slots it searches them all, and needs no index.
const SEARCHED_IN_FULL: usize = 256;

pub struct Slots {
    addresses: Addresses,
    /// For each slot, inserts less removes. A slot with 0 is free.
    counts: Vec<u32>,
    free: BinaryHeap<Reverse<u32>>,
    /// The slots in use, by the hash of their address.
    index: Option<HashTable<u32>>,
}

/// Addresses of one length, end to end.
struct Addresses {
    each: usize,
    bytes: Vec<u8>,
}

impl Addresses {
    #[inline]
    fn at(&self, slot: u32) -> &[u8] {
        &self.bytes[slot as usize * self.each..][..self.each]
    }
}

/// Makes room for `more` items. A look-up in a long vector spends a good part of its time on finding
/// the page, so such a one moves to huge pages where the kernel offers them.
fn reserve_in_huge_pages<T: Copy>(items: &mut Vec<T>, more: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if items.capacity() - items.len() >= more || size_of_val(&items[..]) < HUGE_PAGE {
        return;
    }
    let mut larger = Vec::<T>::with_capacity(2 * items.len() + more);
    let start = larger.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let len = (larger.capacity() * size_of::<T>() - skipped) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies within the new vector, and this advice changes no contents.
    let _ = unsafe { madvise(start.add(skipped).cast(), len, Advice::LinuxHugepage) };
    larger.extend_from_slice(items);
    *items = larger;
}

impl Slots {
    pub fn new(options: &Options) -> Result<Self> {
        if options.read_only {
            return Err(Error::unsupported(
                "outside the av `shared`, attaching to another process's vector",
            ));
        }
        let mut bytes = Vec::new();
        let room = first_capacity(options)? * options.address_len;
        bytes
            .try_reserve(room)
            .context("making room for addresses")?;
        Ok(Self {
            addresses: Addresses {
                each: options.address_len,
                bytes,
            },
            counts: Vec::new(),
            free: BinaryHeap::new(),
            index: options.reverse.then(HashTable::new),
        })
    }

    /// Counts `address` in its slot; a new one takes the lowest that is free.
    pub fn insert(&mut self, address: &[u8]) -> Result<u32> {
        check_length(address, self.addresses.each)?;
        let repeated = if self.index.is_some() || self.counts.len() > SEARCHED_IN_FULL {
            self.find(address)
        } else {
            self.used().find(|&slot| self.addresses.at(slot) == address)
        };
        let slot = match repeated {
            Some(slot) => slot,
            None => self.store(address)?,
        };
        let count = &mut self.counts[slot as usize];
        *count = counted(*count)?;
        Ok(slot)
    }

    /// Undoes one insert in a slot that is in use. Returns whether the slot is now free.
    pub fn remove(&mut self, slot: u32) -> bool {
        self.counts[slot as usize] -= 1;
        if self.counts[slot as usize] > 0 {
            return false;
        }
        if let Some(index) = &mut self.index
            && let Ok(entry) = index.find_entry(hash(self.addresses.at(slot)), |&s| s == slot)
        {
            entry.remove();
        }
        self.free.push(Reverse(slot));
        true
    }

    #[inline]
    pub fn address(&self, slot: u32) -> Option<&[u8]> {
        (*self.counts.get(slot as usize)? > 0).then(|| self.addresses.at(slot))
    }

    #[inline]
    pub fn find(&mut self, address: &[u8]) -> Option<u32> {
        if self.index.is_none() {
            self.build_index();
        }
        let is_it = |&slot: &u32| self.addresses.at(slot) == address;
        self.index.as_ref()?.find(hash(address), is_it).copied()
    }

    fn used(&self) -> impl Iterator<Item = u32> + use<'_> {
        (0..)
            .zip(&self.counts)
            .filter_map(|(slot, &count)| (count > 0).then_some(slot))
    }

    fn store(&mut self, address: &[u8]) -> Result<u32> {
        let slot = if let Some(Reverse(slot)) = self.free.pop() {
            self.addresses.bytes[slot as usize * address.len()..][..address.len()]
                .copy_from_slice(address);
            slot
        } else {
            check_count(self.counts.len() + 1)?;
            reserve_in_huge_pages(&mut self.addresses.bytes, address.len());
            reserve_in_huge_pages(&mut self.counts, 1);
            self.addresses.bytes.extend_from_slice(address);
            self.counts.push(0);
            self.counts.len() as u32 - 1
        };
        if let Some(index) = &mut self.index {
            index.insert_unique(hash(address), slot, |&slot| hash(self.addresses.at(slot)));
        }
        Ok(slot)
    }

    #[cold]
    fn build_index(&mut self) {
        let mut index = HashTable::with_capacity(self.counts.len());
        let hash_of = |&slot: &u32| hash(self.addresses.at(slot));
        for slot in self.used() {
            index.insert_unique(hash_of(&slot), slot, hash_of);
        }
        self.index = Some(index);
    }
}
