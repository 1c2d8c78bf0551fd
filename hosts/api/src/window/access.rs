//! The arguments of an RMA operation (MPI 5.0, section 12.3).

use crate::raw::Region;
use crate::{Datatype, Op, Rank};

/// What to do with a target's memory.
#[derive(Clone, Debug)]
pub enum Access {
    /// Write this data there.
    Put(Region),
    /// Read it into here.
    Get(Region),
    /// Combine this data into it, atomically for each element, by a predefined operation.
    Accumulate(Region, Op),
    /// An accumulate that also fetches what was there before.
    GetAccumulate {
        /// The operand, which [`Op::NO_OP`] does not need.
        origin: Option<Region>,
        /// Where the old contents go.
        result: Region,
        /// How to combine.
        op: Op,
    },
    /// Atomically replace one element if it has an expected value.
    CompareAndSwap {
        /// The new value.
        origin: Region,
        /// The expected value.
        compare: Region,
        /// Where the old value goes.
        result: Region,
    },
}

/// Some of a process's memory in a window.
#[derive(Clone, Debug)]
pub struct Target {
    /// The process, or [`PROC_NULL`](crate::PROC_NULL).
    pub rank: Rank,
    /// Where the data starts, in that process's units; an address in a dynamic window.
    pub displacement: isize,
    /// The number of items.
    pub count: usize,
    /// What an item is.
    pub datatype: Datatype,
}

impl Access {
    #[inline(always)]
    pub(super) fn borrowed(&self) -> mca_osc::Access<'_> {
        match self {
            Self::Put(origin) => mca_osc::Access::Put(origin.buffer()),
            Self::Get(result) => mca_osc::Access::Get(result.buffer()),
            Self::Accumulate(origin, op) => mca_osc::Access::Accumulate {
                origin: Some(origin.buffer()),
                result: None,
                op,
            },
            Self::GetAccumulate { origin, result, op } => mca_osc::Access::Accumulate {
                origin: origin.as_ref().map(Region::buffer),
                result: Some(result.buffer()),
                op,
            },
            Self::CompareAndSwap {
                origin,
                compare,
                result,
            } => mca_osc::Access::CompareAndSwap {
                origin: origin.buffer(),
                compare: compare.buffer(),
                result: result.buffer(),
            },
        }
    }
}

impl Target {
    #[inline(always)]
    pub(super) fn borrowed(&self) -> mca_osc::Target<'_> {
        mca_osc::Target {
            rank: self.rank,
            displacement: self.displacement,
            count: self.count,
            datatype: &self.datatype,
        }
    }
}
