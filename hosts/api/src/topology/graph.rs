//! Graphs (MPI 5.0, sections 8.5.3 and 8.5.4).

use std::sync::Arc;

use crate::error::error;
use crate::{Group, Rank, Result};

/// A graph that every process knows whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    index: Arc<[i32]>,
    edges: Arc<[Rank]>,
}

impl Graph {
    /// A graph whose `edges` list each node's neighbours in turn; those of node `n` end at `index[n]`.
    pub fn new(index: &[i32], edges: &[Rank]) -> Result<Self> {
        let ends = || std::iter::once(0).chain(index.iter().copied());
        if !ends().is_sorted() || ends().last() != i32::try_from(edges.len()).ok() {
            return Err(error!(
                Arg,
                "index must rise from 0 to the number of edges, {}",
                edges.len()
            ));
        }
        let graph = Self {
            index: index.into(),
            edges: edges.into(),
        };
        edges
            .iter()
            .try_for_each(|&node| graph.nodes().check_rank("an entry of edges", node))?;
        Ok(graph)
    }

    /// Where each node's neighbours end in [`edges`](Self::edges).
    pub fn index(&self) -> &[i32] {
        &self.index
    }

    /// Each node's neighbours in turn.
    pub fn edges(&self) -> &[Rank] {
        &self.edges
    }

    /// The neighbours of one node.
    pub fn neighbors_of(&self, rank: Rank) -> Result<&[Rank]> {
        self.nodes().check_rank("rank", rank)?;
        let start = self.index[..rank as usize]
            .last()
            .map_or(0, |&end| end as usize);
        Ok(&self.edges[start..self.index[rank as usize] as usize])
    }

    pub(super) fn nodes(&self) -> Group {
        Group::consecutive(0, self.index.len() as Rank)
    }
}

/// One process's part of a graph. Each neighbour comes with the weight of its edge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DistributedGraph {
    /// The ranks with an edge to this process.
    pub sources: Vec<(Rank, i32)>,
    /// The ranks to which it has an edge.
    pub destinations: Vec<(Rank, i32)>,
    /// Whether the weights mean anything.
    pub weighted: bool,
}

/// An edge of a distributed graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// Where it starts.
    pub source: Rank,
    /// Where it ends.
    pub destination: Rank,
    /// How much traffic it bears, in any unit; not negative.
    pub weight: i32,
}
