//! Grids and graphs of processes (MPI 5.0, section 8.5). Mica never reorders ranks.

use mica::topology::{Cartesian, DistributedGraph, Edge, Graph, Topology, balanced_dimensions};
use mica::{ErrorClass, Rank};

use super::communicators::return_child;
use crate::arguments::{Handle, HandlePtr, Int, IntPtr, rank_to_c};
use crate::constants::{
    MPI_CART, MPI_DIST_GRAPH, MPI_GRAPH, MPI_UNDEFINED, MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY,
};
use crate::failure::{Failure, Result};
use crate::objects::{Comm, Info};

/// The number of a grid's dimensions, their lengths, and whether each is periodic.
pub struct Grid(pub Int, pub IntPtr, pub IntPtr);

/// The number of a graph's nodes, where each one's edges end, and the edges.
pub struct Nodes(pub Int, pub IntPtr, pub IntPtr);

/// A number of edges, the ranks at their other ends, and their weights.
#[derive(Clone, Copy)]
pub struct Edges(pub Int, pub IntPtr, pub IntPtr);

fn widened<T: Copy + Into<i64>>(values: &[T]) -> impl Iterator<Item = i64> {
    values.iter().map(|value| (*value).into())
}

pub fn topo_test(comm: Handle<Comm>, status: IntPtr) -> Result {
    let kind = match comm.communicator()?.topology() {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::DistributedGraph(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    };
    status.set(kind.get())
}

pub fn dims_create(nodes: Int, ndims: Int, dims: IntPtr) -> Result {
    let mut lengths = dims.ints(ndims.natural(ErrorClass::Dims)?)?;
    balanced_dimensions(nodes.int(), &mut lengths)?;
    dims.fill(ndims, widened(&lengths))
}

fn read_grid(Grid(ndims, dims, periods): Grid) -> Result<(Vec<i32>, Vec<bool>)> {
    let count = ndims.natural(ErrorClass::Dims)?;
    Ok((dims.ints(count)?, periods.flags(count)?))
}

pub fn cart_create(comm: Handle<Comm>, grid: Grid, _reorder: Int, new: HandlePtr<Comm>) -> Result {
    new.set_null()?;
    let (dims, periods) = read_grid(grid)?;
    return_child(
        comm,
        comm.communicator()?.create_cartesian(&dims, &periods)?,
        new,
    )
}

fn return_place(comm: Handle<Comm>, size: Rank, rank: IntPtr) -> Result {
    rank.set_or_undefined(comm.communicator()?.rank_in_topology(size)?.map(i64::from))
}

pub fn cart_map(comm: Handle<Comm>, grid: Grid, rank: IntPtr) -> Result {
    let (dims, periods) = read_grid(grid)?;
    return_place(comm, Cartesian::new(&dims, &periods)?.size(), rank)
}

pub fn cart_sub(comm: Handle<Comm>, remain: IntPtr, new: HandlePtr<Comm>) -> Result {
    new.set_null()?;
    let communicator = comm.communicator()?;
    let keep = remain.flags(communicator.cartesian()?.dimensions().len())?;
    return_child(comm, Some(communicator.cartesian_slice(&keep)?), new)
}

pub fn cartdim_get(comm: Handle<Comm>, ndims: IntPtr) -> Result {
    ndims.set(comm.communicator()?.cartesian()?.dimensions().len() as i64)
}

pub fn cart_get(
    comm: Handle<Comm>,
    capacity: Int,
    dims: IntPtr,
    periods: IntPtr,
    coords: IntPtr,
) -> Result {
    let communicator = comm.communicator()?;
    let grid = communicator.cartesian()?;
    dims.fill(capacity, widened(grid.dimensions()))?;
    periods.fill(capacity, widened(grid.periodic()))?;
    coords.fill(
        capacity,
        widened(&grid.coordinates_of(communicator.rank())?),
    )
}

pub fn cart_rank(comm: Handle<Comm>, coords: IntPtr, rank: IntPtr) -> Result {
    let grid = comm.communicator()?.cartesian()?;
    rank.set(grid.rank_at(&coords.ints(grid.dimensions().len())?)?)
}

pub fn cart_coords(comm: Handle<Comm>, rank: Int, capacity: Int, coords: IntPtr) -> Result {
    let grid = comm.communicator()?.cartesian()?;
    coords.fill(
        capacity,
        widened(&grid.coordinates_of(rank.rank(grid.size())?)?),
    )
}

pub fn cart_shift(
    comm: Handle<Comm>,
    direction: Int,
    distance: Int,
    source: IntPtr,
    dest: IntPtr,
) -> Result {
    let communicator = comm.communicator()?;
    let grid = communicator.cartesian()?;
    let (before, after) = grid.shift(communicator.rank(), direction.length()?, distance.int())?;
    source.set(rank_to_c(before))?;
    dest.set(rank_to_c(after))
}

fn read_graph(Nodes(nodes, index, edges): Nodes) -> Result<(Vec<i32>, Vec<Rank>)> {
    let ends = index.list(nodes.length()?, |end| end.length().map(|_| end.int()))?;
    let edges = edges.ints(ends.last().map_or(0, |end| *end as usize))?;
    Ok((ends, edges))
}

pub fn graph_create(
    comm: Handle<Comm>,
    nodes: Nodes,
    _reorder: Int,
    new: HandlePtr<Comm>,
) -> Result {
    new.set_null()?;
    let (index, edges) = read_graph(nodes)?;
    return_child(
        comm,
        comm.communicator()?.create_graph(&index, &edges)?,
        new,
    )
}

pub fn graph_map(comm: Handle<Comm>, nodes: Nodes, rank: IntPtr) -> Result {
    let (index, edges) = read_graph(nodes)?;
    Graph::new(&index, &edges)?;
    return_place(comm, index.len() as Rank, rank)
}

pub fn graphdims_get(comm: Handle<Comm>, nodes: IntPtr, edges: IntPtr) -> Result {
    let graph = comm.communicator()?.graph()?;
    nodes.set(graph.index().len() as i64)?;
    edges.set(graph.edges().len() as i64)
}

pub fn graph_get(
    comm: Handle<Comm>,
    max_index: Int,
    max_edges: Int,
    index: IntPtr,
    edges: IntPtr,
) -> Result {
    let graph = comm.communicator()?.graph()?;
    index.fill(max_index, widened(graph.index()))?;
    edges.fill(max_edges, widened(graph.edges()))
}

pub fn graph_neighbors_count(comm: Handle<Comm>, rank: Int, count: IntPtr) -> Result {
    count.set(
        comm.communicator()?
            .graph()?
            .neighbors_of(rank.int())?
            .len() as i64,
    )
}

pub fn graph_neighbors(comm: Handle<Comm>, rank: Int, capacity: Int, neighbors: IntPtr) -> Result {
    neighbors.fill(
        capacity,
        widened(comm.communicator()?.graph()?.neighbors_of(rank.int())?),
    )
}

fn weight(weights: IntPtr, index: usize) -> Result<i32> {
    if weights.0.is(MPI_UNWEIGHTED) {
        return Ok(1);
    }
    if weights.0.is(MPI_WEIGHTS_EMPTY) {
        let problem = "is MPI_WEIGHTS_EMPTY, but there are edges";
        return Err(Failure::argument(ErrorClass::Arg, weights.0.name, problem));
    }
    Ok(weights.at(index)?.length()? as i32)
}

pub fn dist_graph_create(
    comm: Handle<Comm>,
    n: Int,
    sources: IntPtr,
    degrees: IntPtr,
    destinations: IntPtr,
    weights: IntPtr,
    info: Handle<Info>,
    _reorder: Int,
    new: HandlePtr<Comm>,
) -> Result {
    new.set_null()?;
    let (communicator, hints) = (comm.communicator()?, info.hints()?);
    let mut edges = Vec::new();
    for node in 0..n.length()? {
        let source = sources.at(node)?.rank(communicator.size())?;
        for _ in 0..degrees.at(node)?.length()? {
            let destination = destinations.at(edges.len())?.rank(communicator.size())?;
            edges.push(Edge {
                source,
                destination,
                weight: weight(weights, edges.len())?,
            });
        }
    }
    let made = communicator.create_distributed_graph(&edges, !weights.0.is(MPI_UNWEIGHTED))?;
    made.set_info(&hints);
    return_child(comm, Some(made), new)
}

pub fn dist_graph_create_adjacent(
    comm: Handle<Comm>,
    sources: Edges,
    destinations: Edges,
    info: Handle<Info>,
    _reorder: Int,
    new: HandlePtr<Comm>,
) -> Result {
    new.set_null()?;
    let (communicator, hints) = (comm.communicator()?, info.hints()?);
    let read = |Edges(degree, ranks, weights)| {
        let edge = |index| {
            Ok((
                ranks.at(index)?.peer(communicator.size())?,
                weight(weights, index)?,
            ))
        };
        (0..degree.length()?).map(edge).collect::<Result<Vec<_>>>()
    };
    let has_weights = |Edges(.., weights)| !weights.0.is(MPI_UNWEIGHTED);
    let made = communicator.create_adjacent_graph(DistributedGraph {
        sources: read(sources)?,
        destinations: read(destinations)?,
        weighted: has_weights(sources) && has_weights(destinations),
    })?;
    made.set_info(&hints);
    return_child(comm, Some(made), new)
}

pub fn dist_graph_neighbors_count(
    comm: Handle<Comm>,
    indegree: IntPtr,
    outdegree: IntPtr,
    weighted: IntPtr,
) -> Result {
    let graph = comm.communicator()?.distributed_graph()?;
    indegree.set(graph.sources.len() as i64)?;
    outdegree.set(graph.destinations.len() as i64)?;
    weighted.set(graph.weighted)
}

pub fn dist_graph_neighbors(comm: Handle<Comm>, sources: Edges, destinations: Edges) -> Result {
    let graph = comm.communicator()?.distributed_graph()?;
    let store = |edges: &[(Rank, i32)], Edges(capacity, ranks, weights)| {
        ranks.fill(capacity, edges.iter().map(|edge| rank_to_c(edge.0).into()))?;
        if !graph.weighted || weights.0.is(MPI_UNWEIGHTED) || weights.0.is(MPI_WEIGHTS_EMPTY) {
            return Ok(());
        }
        weights.fill(capacity, edges.iter().map(|edge| edge.1.into()))
    };
    store(&graph.sources, sources)?;
    store(&graph.destinations, destinations)
}
