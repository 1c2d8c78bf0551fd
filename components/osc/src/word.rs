//! The atomic operations that the shared-memory protocols use, as a trait, so that loom can stand in.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};

/// An atomic word. Everything but [`release`](Self::release) is sequentially consistent.
pub trait Word {
    fn get(&self) -> u64;
    /// Stores with release ordering, which costs no fence.
    fn release(&self, value: u64);
    fn add(&self, amount: u64) -> u64;
    fn xor(&self, bits: u64) -> u64;
    /// Compare-and-swap. The error is the value that was there.
    fn replace(&self, expected: u64, new: u64) -> Result<u64, u64>;
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn get(&self) -> u64 {
        self.load(SeqCst)
    }

    #[inline(always)]
    fn release(&self, value: u64) {
        self.store(value, Release);
    }

    #[inline(always)]
    fn add(&self, amount: u64) -> u64 {
        self.fetch_add(amount, SeqCst)
    }

    #[inline(always)]
    fn xor(&self, bits: u64) -> u64 {
        self.fetch_xor(bits, SeqCst)
    }

    #[inline(always)]
    fn replace(&self, expected: u64, new: u64) -> Result<u64, u64> {
        self.compare_exchange(expected, new, SeqCst, SeqCst)
    }
}
