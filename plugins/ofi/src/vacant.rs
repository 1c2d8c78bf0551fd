//! A large range of addresses that takes memory only while a message lies in it.

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};
use mica_framework::Span;
use mica_framework::prelude::*;
use rustix::process::{Resource, getrlimit};

/// The part of a limit on addresses (`ulimit -v`) that it may take.
const SHARE_OF_LIMIT: u64 = 8;

pub struct Vacant(MmapMut);

impl Vacant {
    /// The most that one may take.
    pub fn largest() -> usize {
        (getrlimit(Resource::As).current.unwrap_or(u64::MAX) / SHARE_OF_LIMIT) as usize
    }

    pub fn new(size: usize) -> Result<Self> {
        let pages = MmapOptions::new().len(size).no_reserve_swap().map_anon();
        let pages = pages.context("reserving addresses for messages of unknown size")?;
        pages.advise(Advice::DontDump).context("madvise")?;
        Ok(Self(pages))
    }

    #[inline]
    pub fn span(&self) -> Span {
        // SAFETY: the module closes its endpoint before it drops this.
        unsafe { Span::new(self.0.as_ptr(), self.0.len()) }
    }

    /// The first `len` bytes, or all.
    pub fn bytes(&self, len: usize) -> &[u8] {
        self.0.get(..len).unwrap_or(&self.0)
    }

    /// A copy of the first `len` bytes.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let bytes = self.bytes(len).to_vec();
        if len > 1 << 20 {
            self.clear();
        }
        bytes
    }

    /// Gives the memory back.
    pub fn clear(&mut self) {
        // SAFETY: `&mut self` shows that nothing borrows the bytes, which become zero.
        let _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}
