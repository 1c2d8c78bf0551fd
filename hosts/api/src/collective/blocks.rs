//! Buffers that have a block for each process.

use crate::error::error;
use crate::raw::{Buffer, Region};
use crate::{Datatype, Result};
use mica_datatype::data::{Data, Parts};

/// One block of memory for each process, in the order of their ranks.
#[derive(Clone, Debug)]
pub struct Blocks(Layout);

#[derive(Clone, Debug)]
enum Layout {
    Even(Region),
    Listed(Vec<Region>),
}

impl Blocks {
    /// Blocks like `first`, one after another.
    #[inline(always)]
    pub fn even(first: Region) -> Self {
        Self(Layout::Even(first))
    }

    /// Blocks of one datatype, each with a count and a displacement in extents from `address`.
    pub fn varying<T>(
        address: *const T,
        datatype: &Datatype,
        blocks: impl IntoIterator<Item = (usize, isize)>,
    ) -> Self {
        let base = Buffer::new(address, 0, datatype);
        let region = |(count, displacement)| base.slice(displacement, count).into();
        Self::listed(blocks.into_iter().map(region).collect())
    }

    /// Blocks that each have an address and a datatype of their own.
    pub fn listed(blocks: Vec<Region>) -> Self {
        Self(Layout::Listed(blocks))
    }

    /// Checks that the buffer called `name` has `number` blocks.
    #[inline(always)]
    pub(super) fn check(&self, name: &str, number: usize) -> Result<()> {
        match &self.0 {
            Layout::Listed(blocks) if blocks.len() != number => {
                let given = blocks.len();
                Err(error!(
                    Count,
                    "{name} has {given} blocks, but {number} are needed"
                ))
            }
            Layout::Even(first) if first.buffer().size().checked_mul(number).is_none() => Err(
                error!(Count, "the {number} blocks of {name} overflow 64 bits"),
            ),
            _ => Ok(()),
        }
    }

    /// The block of `rank`, of blocks that have passed their check.
    #[inline(always)]
    pub(super) fn block(&self, rank: usize) -> Buffer<'_> {
        match &self.0 {
            Layout::Even(first) => first
                .buffer()
                .slice(rank.wrapping_mul(first.count) as isize, first.count),
            Layout::Listed(blocks) => blocks[rank].buffer(),
        }
    }

    /// Whether some rank's block is the same memory in both.
    #[inline(always)]
    pub(super) fn shares_a_block(&self, other: &Self, number: usize) -> bool {
        let is_same =
            |(a, b): (Buffer, Buffer)| a.address == b.address && a.size().min(b.size()) > 0;
        (0..number).any(|rank| is_same((self.block(rank), other.block(rank))))
    }

    /// # Safety
    /// As for [`Data::new`], for each of `number` blocks.
    #[inline(always)]
    pub(super) unsafe fn parts(&self, number: usize) -> Parts<'_> {
        // SAFETY: passed on from the caller.
        unsafe {
            match &self.0 {
                Layout::Even(first) => Parts::Even {
                    all: Data::new(first.buffer().slice(0, first.count * number)),
                    each: first.count,
                },
                Layout::Listed(blocks) => Parts::listed(blocks),
            }
        }
    }
}
