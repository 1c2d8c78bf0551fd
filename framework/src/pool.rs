//! Pools of equal-sized fragments, so that the message path does not allocate.
//!
//! A module keeps one pool for each class that it uses: *eager* for whole small messages, *max*
//! for pieces of large ones. The third class, *user*, has no buffer and is a [`Span`](crate::Span).

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Params, Result};

/// How a pool grows. Include it with `#[param(flatten)]`.
#[derive(Clone, Copy, Debug, Params)]
pub struct Limits {
    /// Fragments that a pool makes when it is first used.
    #[param(default = 8, range = 1..=65536, level = 5)]
    pub free_list_num: u32,
    /// Fragments that an empty pool adds at a time.
    #[param(default = 32, range = 1..=65536, level = 5)]
    pub free_list_inc: u32,
    /// Most fragments in a pool; -1 means no limit.
    #[param(default = 4096, range = -1..=0x7fff_ffff, level = 5)]
    pub free_list_max: i32,
}

/// The right to one buffer of a [`Pool`]. It cannot be copied, so it is released only once.
#[derive(Debug)]
#[must_use = "a fragment that is not released stays in use"]
pub struct Fragment {
    pool: u32,
    chunk: u32,
    slot: u32,
}

type Allocate<Chunk> = Box<dyn FnMut(usize) -> Result<Chunk> + Send>;

/// Fragments of one size, cut from chunks of memory. A `Chunk` may be registered with a device.
pub struct Pool<Chunk = Box<[u8]>> {
    id: u32,
    fragment_size: usize,
    limits: Limits,
    made: u32,
    free: Vec<Fragment>,
    chunks: Vec<Chunk>,
    allocate: Allocate<Chunk>,
}

impl Pool {
    /// A pool on the heap. It takes no memory until it is used.
    pub fn new(fragment_size: usize, limits: Limits) -> Self {
        Self::with_memory(fragment_size, limits, |bytes| {
            Ok(vec![0; bytes].into_boxed_slice())
        })
    }
}

impl<Chunk: AsRef<[u8]> + AsMut<[u8]>> Pool<Chunk> {
    /// A pool that grows by calling `allocate` with a number of bytes.
    pub fn with_memory(
        fragment_size: usize,
        limits: Limits,
        allocate: impl FnMut(usize) -> Result<Chunk> + Send + 'static,
    ) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let allocate = Box::new(allocate);
        Self {
            id,
            fragment_size,
            limits,
            made: 0,
            free: Vec::new(),
            chunks: Vec::new(),
            allocate,
        }
    }

    /// A fragment, or `None` at the pool's cap: try again after one has been released.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Fragment>> {
        if self.free.is_empty() {
            self.grow()?;
        }
        Ok(self.free.pop())
    }

    /// Takes a fragment back. Panics if it came from another pool.
    #[inline]
    pub fn release(&mut self, fragment: Fragment) {
        assert_eq!(fragment.pool, self.id, "the fragment is another pool's");
        self.free.push(fragment);
    }

    /// The fragment's buffer.
    #[inline]
    pub fn bytes(&self, fragment: &Fragment) -> &[u8] {
        &self.chunk(fragment).as_ref()[self.start(fragment)..][..self.fragment_size]
    }

    /// The fragment's buffer.
    #[inline]
    pub fn bytes_mut(&mut self, fragment: &Fragment) -> &mut [u8] {
        let start = self.start(fragment);
        &mut self.chunks[fragment.chunk as usize].as_mut()[start..][..self.fragment_size]
    }

    /// The chunk that holds the fragment, for its registration key.
    #[inline]
    pub fn chunk(&self, fragment: &Fragment) -> &Chunk {
        &self.chunks[fragment.chunk as usize]
    }

    #[inline]
    fn start(&self, fragment: &Fragment) -> usize {
        assert_eq!(fragment.pool, self.id, "the fragment is another pool's");
        fragment.slot as usize * self.fragment_size
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let Limits {
            free_list_num,
            free_list_inc,
            free_list_max,
        } = self.limits;
        let step = if self.made == 0 {
            free_list_num
        } else {
            free_list_inc
        };
        // A cap of 0 would refuse for ever, so it means no limit too.
        let cap = u32::try_from(free_list_max)
            .ok()
            .filter(|&cap| cap > 0)
            .unwrap_or(u32::MAX);
        let count = step.min(cap - self.made);
        if count > 0 {
            let (pool, chunk) = (self.id, self.chunks.len() as u32);
            self.chunks
                .push((self.allocate)(count as usize * self.fragment_size)?);
            self.free
                .extend((0..count).rev().map(|slot| Fragment { pool, chunk, slot }));
            self.made += count;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        free_list_num: 2,
        free_list_inc: 3,
        free_list_max: 6,
    };

    #[test]
    fn grows_in_steps_to_its_cap_and_recovers() {
        let mut pool = Pool::new(4, LIMITS);
        let mut taken: Vec<_> = std::iter::from_fn(|| pool.take().unwrap()).collect();
        assert_eq!(
            pool.chunks
                .iter()
                .map(|chunk| chunk.len() / 4)
                .collect::<Vec<_>>(),
            [2, 3, 1]
        );
        for (mark, fragment) in (0..).zip(&taken) {
            pool.bytes_mut(fragment).fill(mark);
        }
        for (mark, fragment) in (0..).zip(&taken) {
            assert_eq!(pool.bytes(fragment), [mark; 4]);
        }
        pool.release(taken.pop().unwrap());
        assert!(pool.take().unwrap().is_some());
        assert!(pool.take().unwrap().is_none());
    }

    #[test]
    #[should_panic(expected = "another pool's")]
    fn a_fragment_returns_only_to_its_own_pool() {
        let fragment = Pool::new(4, LIMITS).take().unwrap().unwrap();
        Pool::new(4, LIMITS).release(fragment);
    }
}
