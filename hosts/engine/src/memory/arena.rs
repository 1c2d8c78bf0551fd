//! A rank's arena: the shared memory from which it cuts the segments that it leads.
//!
//! The arena is a few sparse chunks, each twice the last, which a peer maps once. So a segment takes
//! no descriptor, mapping or system call. Blocks have sizes of powers of two, and what a segment
//! leaves unused of its block is only address space.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use mica_framework::{Error, Result, SharedMemory};
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;

use super::flags::Flags;

/// What `/proc/PID/maps` calls the memory.
const NAME: &str = "mica-host";
/// Two cache lines, as they are fetched in pairs.
const LINE: usize = 128;
const FIRST_CHUNK: usize = 32 << 20;
/// A longer segment has a mapping of its own, which costs little beside touching its pages.
const LARGEST_BLOCK: usize = 16 << 20;
/// A shorter segment is cleared with stores, and keeps its pages for the next.
const SHORTEST_HOLE: usize = 64 << 10;
/// In the count of a block's users: it is cleared with stores, however long it is.
const KEEPS_PAGES: u64 = 1 << 63;
/// More than an address space holds.
pub const MOST_CHUNKS: u64 = 64;
/// The chunk number of a segment that has a mapping of its own.
const UNPOOLED: u64 = MOST_CHUNKS;

/// A segment's place in a mapping. Its bytes are followed by a count of users, and by [`Flags`].
#[derive(Clone)]
pub struct Block {
    pub memory: SharedMemory,
    pub chunk: u64,
    pub offset: usize,
    pub len: usize,
    members: usize,
    /// At the leader: an earlier segment has had it.
    is_reused: bool,
}

fn extent(len: usize, members: usize) -> Option<usize> {
    (len.checked_next_multiple_of(LINE)?).checked_add(8 * (1 + Flags::words_for(members)))
}

impl Block {
    /// The block that another rank has described, if it lies within `memory`.
    pub fn checked(
        memory: SharedMemory,
        (chunk, offset): (u64, usize),
        len: usize,
        members: usize,
    ) -> Result<Self> {
        let end = extent(len, members).and_then(|extent| offset.checked_add(extent));
        if !offset.is_multiple_of(LINE) || end.is_none_or(|end| end > memory.size()) {
            return Err(Error::invalid("the segment lies outside its memory"));
        }
        Ok(Self {
            memory,
            chunk: chunk.min(UNPOOLED),
            offset,
            len,
            members,
            is_reused: false,
        })
    }

    /// The index of the word that follows the segment's bytes.
    #[inline(always)]
    fn trailer(&self) -> usize {
        (self.offset + self.len.next_multiple_of(LINE)) / 8
    }

    /// One more than the members that still use the block, or 0 once it is clear.
    fn users(&self) -> &AtomicU64 {
        &self.memory.words()[self.trailer()]
    }

    #[inline(always)]
    pub fn flags(&self) -> Flags<'_> {
        Flags(&self.memory.words()[self.trailer() + 1..][..Flags::words_for(self.members)])
    }

    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        &self.memory.words()[self.offset / 8..][..self.len.div_ceil(8)]
    }

    /// Ends one member's use. The last one clears the block, and gives its pages to the kernel.
    pub fn release(&self) {
        if self.chunk == UNPOOLED {
            return;
        }
        let users = self.users().fetch_sub(1, AcqRel);
        if users & !KEEPS_PAGES != 2 {
            return;
        }
        let start = self.words().as_ptr().cast_mut().cast::<u8>();
        let len = self.len.next_multiple_of(LINE);
        let hole = len / page_size() * page_size();
        // SAFETY: the range is this block's alone, and no member uses that any more.
        unsafe {
            let is_punched = users & KEEPS_PAGES == 0
                && hole >= SHORTEST_HOLE
                && madvise(start.cast(), hole, Advice::LinuxRemove).is_ok();
            let clear = if is_punched { hole } else { 0 };
            start.add(clear).write_bytes(0, len - clear);
        }
        self.flags().0.iter().for_each(|it| it.store(0, Relaxed));
        self.users().store(0, Release);
    }

    /// Clears a block that no member has been given.
    pub fn abandon(&self) {
        self.users().store(0, Relaxed);
    }

    fn size(&self) -> usize {
        extent(self.len, self.members).map_or(0, usize::next_power_of_two)
    }
}

#[derive(Default)]
pub struct Arena {
    chunks: Vec<(SharedMemory, Arc<OwnedFd>)>,
    /// How much of the last chunk has been cut off.
    used: usize,
    /// By size, the blocks that this rank has let go of. Other members may not have yet.
    retired: BTreeMap<usize, VecDeque<Block>>,
    /// The places of the blocks that may keep their pages, and their total size.
    kept: (BTreeSet<(u64, usize)>, usize),
}

impl Arena {
    /// A zeroed block for `members` users, and the descriptor by which they can map it.
    pub fn allocate(&mut self, len: usize, members: usize) -> Result<(Block, Arc<OwnedFd>)> {
        let extent = extent(len, members).ok_or_else(|| Error::invalid("that is too much"))?;
        let unpooled = || {
            let (memory, file) = SharedMemory::create(NAME, extent)?;
            let block = Block::checked(memory, (UNPOOLED, 0), len, members)?;
            Ok((block, file.into()))
        };
        if extent > LARGEST_BLOCK {
            return unpooled();
        }
        let size = extent.next_power_of_two();
        let reused = self.reuse(size);
        // The process's limits may leave no room for a chunk, and yet for the segment.
        let Ok(place) = reused.map_or_else(|| self.cut(size), Ok) else {
            return unpooled();
        };
        let (memory, file) = self.chunks[place.0 as usize].clone();
        let mut block = Block::checked(memory, place, len, members)?;
        block.is_reused = reused.is_some();
        block.users().store(members as u64 + 1, Release);
        Ok((block, file))
    }

    /// Lets a block that is in use for a second time keep its pages, while all such fit `budget`.
    pub fn keep_pages(&mut self, block: &Block, budget: usize) {
        let ((places, total), place) = (&mut self.kept, (block.chunk, block.offset));
        if block.is_reused && *total + block.size() <= budget && places.insert(place) {
            *total += block.size();
        }
        if places.contains(&place) {
            block.users().fetch_or(KEEPS_PAGES, Relaxed);
        }
    }

    pub fn retire(&mut self, block: Block) {
        if block.chunk != UNPOOLED {
            let retired = self.retired.entry(block.size()).or_default();
            retired.push_back(block);
        }
    }

    /// Looks at the two oldest only, so that blocks which a peer keeps cost no search.
    fn reuse(&mut self, size: usize) -> Option<(u64, usize)> {
        let retired = self.retired.get_mut(&size)?;
        for _ in 0..2 {
            let block = retired.pop_front()?;
            if block.users().load(Acquire) == 0 {
                return Some((block.chunk, block.offset));
            }
            retired.push_back(block);
        }
        None
    }

    fn cut(&mut self, size: usize) -> Result<(u64, usize)> {
        let mut offset = (self.used).next_multiple_of(size.clamp(LINE, page_size()));
        if (self.chunks.last()).is_none_or(|(memory, _)| offset + size > memory.size()) {
            let (memory, file) = SharedMemory::create(NAME, FIRST_CHUNK << self.chunks.len())?;
            tracing::debug!(bytes = memory.size(), "the arena has grown by a chunk");
            self.chunks.push((memory, file.into()));
            offset = 0;
        }
        self.used = offset + size;
        Ok((self.chunks.len() as u64 - 1, offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_used_again_only_when_all_members_have_left_it_and_is_zero_then() {
        for len in [0, 1, 129, 4096, 100_001, 3 << 20] {
            let mut arena = Arena::default();
            let (first, _) = arena.allocate(len, 70).unwrap();
            first.words().iter().for_each(|it| it.store(!0, Relaxed));
            first.flags().announce(69);
            (0..69).for_each(|_| first.release());
            arena.retire(first.clone());
            assert_ne!(arena.allocate(len, 70).unwrap().0.offset, first.offset);

            first.release();
            let (again, _) = arena.allocate(len, 70).unwrap();
            assert_eq!(again.offset, first.offset);
            let mut words = again.words().iter().chain(again.flags().0);
            assert!(words.all(|it| it.load(Relaxed) == 0));
        }
    }

    #[test]
    fn only_a_reused_block_within_the_budget_keeps_its_pages_and_is_zero_too() {
        let mut arena = Arena::default();
        for (len, keeps) in [
            (300_000, false),
            (300_000, true),
            (300_000, true),
            (3 << 20, false),
            (3 << 20, false),
        ] {
            let (block, _) = arena.allocate(len, 1).unwrap();
            assert!(block.words().iter().all(|it| it.swap(!0, Relaxed) == 0));
            arena.keep_pages(&block, 1 << 20);
            assert_eq!(block.users().load(Relaxed) & KEEPS_PAGES != 0, keeps);
            block.release();
            arena.retire(block);
        }
    }

    #[test]
    fn ten_thousand_blocks_lie_apart_in_a_few_chunks() {
        let mut arena = Arena::default();
        let blocks = (0..10_000).map(|index| arena.allocate(index * 37 % 70_000, 2).unwrap().0);
        for [one, next] in Vec::from_iter(blocks).array_windows() {
            assert!(one.chunk < next.chunk || one.offset + one.size() <= next.offset);
            assert!(one.len < 4096 || one.offset.is_multiple_of(4096));
        }
        assert!(arena.chunks.len() <= 6);
    }

    #[test]
    fn a_block_outside_its_memory_is_refused() {
        let (memory, _) = SharedMemory::create(NAME, 4096).unwrap();
        for (offset, len) in [(0, 4096), (4096, 0), (8, 8), (0, usize::MAX), (!127, 128)] {
            assert!(Block::checked(memory.clone(), (0, offset), len, 2).is_err());
        }
    }
}
