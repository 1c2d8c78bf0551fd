//! Graphs (MPI 5.0, sections 8.5.3 and 8.5.4).

use std::sync::Arc;

use super::Topology;
use crate::error::error;
use crate::{Communicator, Group, Rank, Result};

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

    fn nodes(&self) -> Group {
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

impl Communicator {
    /// A communicator whose processes form a [`Graph`]. Ranks past its size get none. Collective.
    pub fn create_graph(&self, index: &[i32], edges: &[Rank]) -> Result<Option<Self>> {
        let graph = Graph::new(index, edges)?;
        self.arrange(graph.nodes().size(), Topology::Graph(graph))
    }

    /// A communicator with a graph of which each process gives its own edges, in and out. Collective.
    pub fn create_adjacent_graph(&self, own: DistributedGraph) -> Result<Self> {
        self.require_intra("a topology")?;
        own.sources
            .iter()
            .try_for_each(|&end| self.check_end("an entry of sources", end))?;
        own.destinations
            .iter()
            .try_for_each(|&end| self.check_end("an entry of destinations", end))?;
        self.arrange_all(0, Topology::DistributedGraph(own))
    }

    /// A communicator with a graph of which any process may give any edges. Collective.
    pub fn create_distributed_graph(&self, edges: &[Edge], weighted: bool) -> Result<Self> {
        self.require_intra("a topology")?;
        // Each edge goes to both its ends, as [leaves the end, the other end, weight].
        let mut notices = vec![Vec::new(); self.size() as usize];
        for &Edge {
            source,
            destination,
            weight,
        } in edges
        {
            self.check_end("an entry of sources", (source, weight))?;
            self.check_end("an entry of destinations", (destination, weight))?;
            notices[source as usize].push([1, destination, weight]);
            notices[destination as usize].push([0, source, weight]);
        }
        let mut own = DistributedGraph {
            weighted,
            ..Default::default()
        };
        for [leaves, other, weight] in self.deliver(&notices)? {
            let list = if leaves == 1 {
                &mut own.destinations
            } else {
                &mut own.sources
            };
            list.push((other, weight));
        }
        self.create_adjacent_graph(own)
    }

    /// Gives each rank its list of notices, and returns all that this process was given.
    fn deliver(&self, notices: &[Vec<[i32; 3]>]) -> Result<Vec<[i32; 3]>> {
        let sent: Vec<usize> = notices
            .iter()
            .map(|list| list.as_flattened().len())
            .collect();
        let mut counts = vec![0; sent.len()];
        self.all_to_all_into(&sent, &mut counts)?;
        let mut received = vec![[0; 3]; counts.iter().sum::<usize>() / 3];
        self.all_to_all_varcount_into(&notices.concat(), &mut received, &sent, &counts)?;
        Ok(received)
    }

    fn check_end(&self, argument: &str, (rank, weight): (Rank, i32)) -> Result<()> {
        if weight < 0 {
            return Err(error!(
                Arg,
                "weights has {weight}, but a weight must not be negative"
            ));
        }
        self.group().check_rank(argument, rank)
    }
}
