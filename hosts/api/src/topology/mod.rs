//! Arrangements of a communicator's processes (MPI 5.0, chapter 8). Mica never reorders ranks.

mod cartesian;
mod communicator;
mod graph;

pub use cartesian::{Cartesian, balanced_dimensions};
pub use graph::{DistributedGraph, Edge, Graph};

use crate::Rank;

/// Who neighbours whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A grid.
    Cartesian(Cartesian),
    /// A graph that every process knows whole.
    Graph(Graph),
    /// A graph of which each process knows its own edges.
    DistributedGraph(DistributedGraph),
}

/// The ranks that a neighbourhood collective receives from and sends to, in its order. At the rim
/// of a grid they are [`PROC_NULL`](crate::PROC_NULL).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbors {
    /// Whom this process receives from.
    pub sources: Vec<Rank>,
    /// Whom it sends to.
    pub destinations: Vec<Rank>,
}
