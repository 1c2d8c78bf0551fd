//! The checked arguments of a collective, as the components see them.

use mica_datatype::data::{Data, Parts};
use mica_datatype::{Error, ErrorClass, PROC_NULL, Rank};

use crate::reduction::Reduction;

/// One rank's part in a collective.
///
/// On an intercommunicator the root names itself as [`ROOT`](mica_datatype::ROOT), and the rest of
/// its group make no call.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    /// `MPI_Barrier`.
    Barrier,
    /// `MPI_Bcast`, with its root. With no data it is a signal from the root.
    Bcast(Data<'a>, Rank),
    /// `MPI_Reduce`, with its root. Only the root's output is touched.
    Reduce(Reduction<'a>, Rank),
    /// `MPI_Allreduce`.
    Allreduce(Reduction<'a>),
    /// `MPI_Reduce_scatter` with the items in each block, or `MPI_Reduce_scatter_block`. The input
    /// is all blocks, and the output this rank's.
    ReduceScatter(Reduction<'a>, Option<&'a [usize]>),
    /// `MPI_Scan` and `MPI_Exscan`.
    Scan {
        /// Its input and output.
        reduction: Reduction<'a>,
        /// Whether a rank's own input is left out. Rank 0's output is then not touched.
        exclusive: bool,
    },
    /// `MPI_Gather` and `MPI_Gatherv`.
    Gather(Rooted<'a>),
    /// `MPI_Scatter` and `MPI_Scatterv`.
    Scatter(Rooted<'a>),
    /// `MPI_Allgather` and `MPI_Allgatherv`: this rank's block, which may be in place, and all.
    Allgather(Data<'a>, Parts<'a>),
    /// `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`.
    Alltoall {
        /// The blocks to send; `None` if they are in place in `incoming`.
        outgoing: Option<Parts<'a>>,
        /// Where the blocks go. It is even at all ranks or at none.
        incoming: Parts<'a>,
        /// Whether some block is the same memory in both.
        is_aliased: bool,
    },
    /// The neighbourhood collectives.
    Neighbor(Neighborhood<'a>),
}

/// The arguments of a gather or a scatter that matter at this rank.
#[derive(Clone, Copy)]
pub struct Rooted<'a> {
    /// Its own block, unless that is in place or it has none.
    pub own: Option<Data<'a>>,
    /// All blocks, if it is the root.
    pub parts: Option<Parts<'a>>,
    /// The root's rank.
    pub root: usize,
    /// The packed size of each block, if all ranks know it and may pass blocks on.
    pub even: Option<usize>,
}

/// An exchange with the neighbours of a topology, of which some may be `PROC_NULL`.
#[derive(Clone, Copy)]
pub struct Neighborhood<'a> {
    /// Whom this rank receives from.
    pub sources: &'a [Rank],
    /// Whom it sends to.
    pub destinations: &'a [Rank],
    /// Whether the neighbours come in pairs, the lower and the upper one of each dimension.
    pub is_cartesian: bool,
    /// A block for each destination.
    pub outgoing: Parts<'a>,
    /// A block for each source.
    pub incoming: Parts<'a>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn is_aliased(&self) -> bool {
        matches!(
            self,
            Self::Alltoall {
                is_aliased: true,
                ..
            }
        )
    }

    /// Its operands and operation, if it combines data.
    #[inline(always)]
    pub(crate) fn reduction(&self) -> Option<&Reduction<'a>> {
        match self {
            Self::Reduce(reduction, _)
            | Self::Allreduce(reduction)
            | Self::ReduceScatter(reduction, _)
            | Self::Scan { reduction, .. } => Some(reduction),
            _ => None,
        }
    }
}

impl Neighborhood<'_> {
    /// The index and the rank of each source, in the order in which its block is received.
    ///
    /// On a short ring of a grid, one process is the neighbour on both sides. The block that it
    /// sends downwards, which is its first, arrives from above.
    #[inline]
    pub(crate) fn receives(&self) -> impl Iterator<Item = (usize, usize)> {
        let indices = (0..self.sources.len()).map(|index| index ^ usize::from(self.is_cartesian));
        let real = indices.filter(|&index| self.sources[index] != PROC_NULL);
        real.map(|index| (index, self.sources[index] as usize))
    }
}

impl<'a> Rooted<'a> {
    /// The block of `rank`, which is this one, wherever it is.
    pub(crate) fn own_block(&self, rank: usize) -> Data<'a> {
        let in_place = || self.parts.map_or(Data::nothing(), |parts| parts.get(rank));
        self.own.unwrap_or_else(in_place)
    }
}

/// Where each of some adjacent blocks starts, and where the last one ends.
pub fn starts_of(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.scan(0, |end: &mut usize, length| {
        *end = end.saturating_add(length);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

/// How the input of a reduce-scatter is cut into blocks.
pub(crate) struct Scattering {
    starts: Option<Vec<usize>>,
    each: usize,
}

impl Scattering {
    #[inline]
    pub fn new(reduction: &Reduction, counts: Option<&[usize]>) -> Self {
        Self {
            starts: counts.map(|counts| starts_of(counts.iter().copied())),
            each: reduction.output.count,
        }
    }

    /// The blocks of `all`, which is like the input.
    #[inline]
    pub fn of<'a>(&'a self, all: Data<'a>) -> Parts<'a> {
        match &self.starts {
            Some(starts) => Parts::Ranges {
                all,
                unit: 1,
                starts,
            },
            None => Parts::Even {
                all,
                each: self.each,
            },
        }
    }

    /// The scatter from rank 0 of the whole `result`, which only that rank has.
    pub fn scatter<'a>(&'a self, result: Option<Data<'a>>, own: Data<'a>) -> Rooted<'a> {
        Rooted {
            own: Some(own),
            parts: result.map(|all| self.of(all)),
            root: 0,
            even: self.starts.is_none().then(|| own.size()),
        }
    }
}

/// The error for data of another length than a collective's arguments give.
#[cold]
pub(crate) fn wrong_length(length: usize, expected: usize) -> Error {
    let class = match length > expected {
        true => ErrorClass::Truncate,
        false => ErrorClass::Other,
    };
    let message = format!(
        "{length} bytes arrived where {expected} were expected: \
         the processes disagree about a count or a datatype"
    );
    Error::new(class, message)
}
