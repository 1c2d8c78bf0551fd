//! What the ranks of a collective call agree on.

use std::fmt;

use abi_stable::StableAbi;

use crate::abi::Growable;

/// One of MPI's collectives. A later Mica may offer more.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, StableAbi)]
pub struct Collective(u32);

macro_rules! collectives {
    ($($constant:ident = $number:literal, $name:literal;)*) => {
        impl Collective {
            $(#[doc = concat!("`", $name, "`.")] pub const $constant: Self = Self($number);)*
        }

        impl fmt::Debug for Collective {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($number => formatter.write_str($name),)*
                    number => write!(formatter, "collective {number}"),
                }
            }
        }
    };
}

collectives! {
    BARRIER = 1, "MPI_Barrier";
    BCAST = 2, "MPI_Bcast";
    REDUCE = 3, "MPI_Reduce";
    ALLREDUCE = 4, "MPI_Allreduce";
    REDUCE_SCATTER_BLOCK = 5, "MPI_Reduce_scatter_block";
    SCAN = 6, "MPI_Scan";
    EXSCAN = 7, "MPI_Exscan";
    GATHER = 8, "MPI_Gather";
    SCATTER = 9, "MPI_Scatter";
    ALLGATHER = 10, "MPI_Allgather";
    ALLTOALL = 11, "MPI_Alltoall";
}

/// What all ranks know of a call, and so may choose by.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi, Growable)]
#[growable(bytes = 128)]
#[non_exhaustive]
pub struct Shape {
    /// Which collective it is.
    pub collective: Collective,
    /// Whether the operands of a reduction may be combined in any order.
    pub is_commutative: bool,
    /// The number of ranks.
    pub ranks: usize,
    /// The number of hosts that they run on.
    pub hosts: usize,
    /// The bytes in one block.
    pub bytes: usize,
    /// The root's rank, or 0 if the collective has none.
    pub root: usize,
}

impl Shape {
    /// For hosts: a call on one host, with root 0 and an operation that commutes.
    pub fn new(collective: Collective, ranks: usize, bytes: usize) -> Self {
        Self {
            collective,
            is_commutative: true,
            ranks,
            hosts: 1,
            bytes,
            root: 0,
        }
    }

    /// The lengths of the input and of the output at `rank`.
    pub fn lengths(&self, rank: usize) -> (usize, usize) {
        let (one, all) = (self.bytes, self.bytes * self.ranks);
        let at_root = |len| if rank == self.root { len } else { 0 };
        match self.collective {
            Collective::BCAST => (at_root(one), one - at_root(one)),
            Collective::REDUCE => (one, at_root(one)),
            Collective::EXSCAN if rank == 0 => (one, 0),
            Collective::REDUCE_SCATTER_BLOCK => (all, one),
            Collective::GATHER => (one, at_root(all)),
            Collective::SCATTER => (at_root(all), one),
            Collective::ALLGATHER => (one, all),
            Collective::ALLTOALL => (all, all),
            _ => (one, one),
        }
    }
}
