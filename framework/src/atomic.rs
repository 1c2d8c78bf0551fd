//! Atomic operations on a peer's memory.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use abi_stable::StableAbi;

use crate::abi::Growable;
use crate::{Error, Result};

/// What an [`Atomic`] does. More may be added, so refuse those that you do not know.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct AtomicOp(u32);

impl AtomicOp {
    /// Adds the operand, and wraps around.
    pub const ADD: Self = Self(0);
    /// Stores the operand if the word equals [`Atomic::compare`].
    pub const COMPARE_SWAP: Self = Self(1);
}

/// One operation on an aligned 64-bit word in the host's byte order. It fetches the old value.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi, Growable)]
#[growable(bytes = 48)]
pub struct Atomic {
    /// What it does.
    pub op: AtomicOp,
    /// What it adds or stores.
    pub operand: u64,
    /// What a compare-and-swap expects.
    pub compare: u64,
}

impl Atomic {
    /// The size and the alignment of its word.
    pub const SIZE: usize = 8;

    /// Fetch and add.
    pub fn add(operand: u64) -> Self {
        Self {
            op: AtomicOp::ADD,
            operand,
            compare: 0,
        }
    }

    /// Compare and swap.
    pub fn compare_swap(compare: u64, new: u64) -> Self {
        Self {
            op: AtomicOp::COMPARE_SWAP,
            operand: new,
            compare,
        }
    }

    /// Does it with the processor, and returns the old value.
    pub fn apply(self, word: &AtomicU64) -> Result<u64> {
        match self.op {
            AtomicOp::ADD => Ok(word.fetch_add(self.operand, SeqCst)),
            AtomicOp::COMPARE_SWAP => {
                let outcome = word.compare_exchange(self.compare, self.operand, SeqCst, SeqCst);
                Ok(outcome.unwrap_or_else(|old| old))
            }
            _ => Err(Error::unsupported("this atomic operation")),
        }
    }
}
