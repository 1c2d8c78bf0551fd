//! Arrangements of a communicator's processes (MPI 5.0, chapter 8). Mica never reorders ranks.

mod cartesian;
mod graph;

pub use cartesian::{Cartesian, balanced_dimensions};
pub use graph::{DistributedGraph, Edge, Graph};

use crate::error::error;
use crate::{Communicator, Rank, Result};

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

impl Communicator {
    /// The grid, or an error if the communicator has none.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(error!(Topology, "comm has no Cartesian topology")),
        }
    }

    /// The graph, or an error if the communicator has none.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "comm has no graph topology")),
        }
    }

    /// This process's edges, or an error if the communicator has no distributed graph.
    pub fn distributed_graph(&self) -> Result<&DistributedGraph> {
        match self.topology() {
            Some(Topology::DistributedGraph(edges)) => Ok(edges),
            _ => Err(error!(Topology, "comm has no distributed graph topology")),
        }
    }

    /// This process's neighbours in any kind of topology.
    pub fn neighbors(&self) -> Result<Neighbors> {
        self.neighborhood().cloned()
    }

    /// The same [neighbours](Self::neighbors), without a copy.
    #[inline]
    pub fn neighborhood(&self) -> Result<&Neighbors> {
        let known = self.known_neighbors();
        match known.get() {
            Some(neighbors) => Ok(neighbors),
            None => self.find_neighbors().map(|it| known.get_or_init(|| it)),
        }
    }

    fn find_neighbors(&self) -> Result<Neighbors> {
        let mutual = |ranks: Vec<Rank>| Neighbors {
            sources: ranks.clone(),
            destinations: ranks,
        };
        match self
            .topology()
            .ok_or_else(|| error!(Topology, "comm has no topology"))?
        {
            Topology::Cartesian(grid) => grid.neighbors_of(self.rank()).map(mutual),
            Topology::Graph(graph) => Ok(mutual(graph.neighbors_of(self.rank())?.to_vec())),
            Topology::DistributedGraph(edges) => Ok(Neighbors {
                sources: edges.sources.iter().map(|&(rank, _)| rank).collect(),
                destinations: edges.destinations.iter().map(|&(rank, _)| rank).collect(),
            }),
        }
    }

    /// This process's rank in a topology of `size` processes, if it has a place there
    /// (`MPI_Cart_map`, `MPI_Graph_map`).
    pub fn rank_in_topology(&self, size: Rank) -> Result<Option<Rank>> {
        self.require_intra("a topology")?;
        if size > self.size() {
            return Err(error!(
                Arg,
                "the topology has {size} processes, but comm has only {}",
                self.size()
            ));
        }
        Ok((self.rank() < size).then_some(self.rank()))
    }

    /// Gives the first `size` ranks a communicator with `topology`.
    fn arrange(&self, size: Rank, topology: Topology) -> Result<Option<Self>> {
        let color = self.rank_in_topology(size)?.map(|_| 0);
        self.split_with_topology(color, 0, Some(topology))
    }

    /// Gives every process the communicator of its `color`, with `topology`.
    fn arrange_all(&self, color: i32, topology: Topology) -> Result<Self> {
        let made = self.split_with_topology(Some(color), 0, Some(topology))?;
        made.ok_or_else(|| error!(Intern, "a process was left out of its own color"))
    }
}
