//! Making a communicator with a topology, and asking for it.

use super::{Cartesian, DistributedGraph, Edge, Graph, Neighbors, Topology};
use crate::error::error;
use crate::{Communicator, Rank, Result};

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

    /// A communicator whose processes form a grid. Ranks past its size get none. Collective.
    pub fn create_cartesian(&self, dimensions: &[i32], periodic: &[bool]) -> Result<Option<Self>> {
        let grid = Cartesian::new(dimensions, periodic)?;
        self.arrange(grid.size(), Topology::Cartesian(grid))
    }

    /// Cuts the grid into slices that have only the dimensions to `keep`, and returns this
    /// process's. Collective.
    pub fn cartesian_slice(&self, keep: &[bool]) -> Result<Self> {
        let grid = self.cartesian()?;
        grid.check_length("remain_dims", keep.len())?;
        let mut corner = grid.coordinates_of(self.rank())?;
        let (mut dimensions, mut periodic) = (Vec::new(), Vec::new());
        for d in (0..keep.len()).filter(|&d| keep[d]) {
            corner[d] = 0;
            dimensions.push(grid.dimensions()[d]);
            periodic.push(grid.periodic()[d]);
        }
        self.arrange_all(
            grid.rank_at(&corner)?,
            Topology::Cartesian(Cartesian::new(&dimensions, &periodic)?),
        )
    }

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
