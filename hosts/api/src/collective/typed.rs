//! The safe forms of the collectives.

use mica_coll::starts_of;
use mica_datatype::op::check_same_count;

use super::{
    AllGather, AllReduce, AllToAll, Barrier, Blocks, Broadcast, Collective, Gather,
    NeighborAllGather, NeighborAllToAll, Reduce, ReduceScatter, Scan, Scatter,
};
use crate::error::error;
use crate::raw::{self, Region};
use crate::{Buffer, BufferMut, Communicator, Op, Process, ROOT, Rank, Request, Result, Scope};

/// Defines the blocking and the nonblocking method of each collective from one expression for its
/// arguments. In that, the names of the buffers stand for their `raw::Buffer`s.
macro_rules! collectives {
    (impl $on:ty, |$this:ident| $comm:expr; $(
        $(#[$doc:meta])*
        fn $blocking:ident / $immediate:ident(
            $(@read $read:ident,)? $(@write $write:ident,)? $($name:ident: $type:ty,)*
        ) $arguments:block
    )*) => {
        impl $on {$(
            $(#[$doc])*
            #[inline]
            pub fn $blocking(
                &self,
                $($read: &(impl Buffer + ?Sized),)?
                $($write: &mut (impl BufferMut + ?Sized),)?
                $($name: $type,)*
            ) -> Result<()> {
                let $this = self;
                $(let $read = $read.as_raw();)?
                $(let $write = $write.as_raw_mut();)?
                let arguments = $arguments;
                // SAFETY: the arguments lie within the buffers, which are borrowed for this call.
                unsafe { $comm.run(&arguments) }
            }

            #[doc = concat!("Starts a [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
            pub fn $immediate<'scope>(
                &self,
                scope: &'scope Scope<'scope, '_>,
                $($read: &'scope (impl Buffer + ?Sized),)?
                $($write: &'scope mut (impl BufferMut + ?Sized),)?
                $($name: $type,)*
            ) -> Result<Request<'scope>> {
                let $this = self;
                $(let $read = $read.as_raw();)?
                $(let $write = $write.as_raw_mut();)?
                let arguments = $arguments;
                // SAFETY: the arguments lie within the buffers, whose borrows outlast the scope's tasks.
                scope.spawn_driven($comm, arguments.drive(), unsafe { $comm.start(arguments) }?)
            }
        )*}
    };
}

collectives! {
    impl Communicator, |comm| comm;

    /// Returns at no process before all have called it.
    fn barrier / immediate_barrier() { Barrier }

    /// Combines the processes' `send` item by item, and gives each the same bits in `receive`.
    ///
    /// ```
    /// # let universe = mica::initialize()?;
    /// # let world = universe.world();
    /// let mut processes = 0;
    /// world.all_reduce_into(&1, &mut processes, &mica::Op::SUM)?;
    /// assert_eq!(processes, world.size());
    /// # Ok::<(), mica::Error>(())
    /// ```
    fn all_reduce_into / immediate_all_reduce_into(@read send, @write receive, op: &Op,) {
        AllReduce { send: input(send, receive, receive.count)?, receive: receive.into(), op: op.clone() }
    }

    /// Replaces `data` with the combination of every process's.
    fn all_reduce_in_place / immediate_all_reduce_in_place(@write data, op: &Op,) {
        AllReduce { send: None, receive: data.into(), op: op.clone() }
    }

    /// Combines the `send` of ranks 0 up to this one.
    fn scan_into / immediate_scan_into(@read send, @write receive, op: &Op,) {
        let send = input(send, receive, receive.count)?;
        Scan { send, receive: receive.into(), op: op.clone(), exclusive: false }
    }

    /// Combines the `send` of the ranks below this one. Rank 0's `receive` stays as it is.
    fn exclusive_scan_into / immediate_exclusive_scan_into(@read send, @write receive, op: &Op,) {
        let send = input(send, receive, receive.count)?;
        Scan { send, receive: receive.into(), op: op.clone(), exclusive: true }
    }

    /// Combines the processes' `send`, and gives each rank one equal block of the result.
    fn reduce_scatter_block_into / immediate_reduce_scatter_block_into(@read send, @write receive, op: &Op,) {
        let send = input(send, receive, receive.count.saturating_mul(comm.size() as usize))?;
        ReduceScatter { send, receive: receive.into(), counts: None, op: op.clone() }
    }

    /// Combines the processes' `send`, and gives rank `i` the next `counts[i]` items of the result.
    fn reduce_scatter_into / immediate_reduce_scatter_into(@read send, @write receive, counts: &[usize], op: &Op,) {
        check_same_count(receive.count, counts.get(comm.rank() as usize).copied().unwrap_or(0))?;
        let send = input(send, receive, total(counts))?;
        ReduceScatter { send, receive: receive.into(), counts: Some(counts.to_vec()), op: op.clone() }
    }

    /// Fills `receive` with every process's `send`, in the order of their ranks.
    fn all_gather_into / immediate_all_gather_into(@read send, @write receive,) {
        AllGather { send: Some(send.into()), receive: even(receive, peers(comm))? }
    }

    /// Fills the other processes' equal blocks of `data`, and gives them this one's.
    fn all_gather_in_place / immediate_all_gather_in_place(@write data,) {
        AllGather { send: None, receive: even(data, peers(comm))? }
    }

    /// Fills `receive` with every process's `send`, of which rank `i`'s has `counts[i]` items.
    fn all_gather_varcount_into / immediate_all_gather_varcount_into(@read send, @write receive, counts: &[usize],) {
        AllGather { send: Some(send.into()), receive: adjacent(receive, counts)? }
    }

    /// Sends equal block `i` of `send` to rank `i`, and receives block `i` of `receive` from it.
    fn all_to_all_into / immediate_all_to_all_into(@read send, @write receive,) {
        AllToAll { send: Some(even(send, peers(comm))?), receive: even(receive, peers(comm))? }
    }

    /// Swaps equal block `i` of `data` for the one that rank `i` has for this process.
    fn all_to_all_in_place / immediate_all_to_all_in_place(@write data,) {
        AllToAll { send: None, receive: even(data, peers(comm))? }
    }

    /// Sends the next `send_counts[i]` items to rank `i`, and receives `receive_counts[i]` from it.
    fn all_to_all_varcount_into / immediate_all_to_all_varcount_into(
        @read send, @write receive, send_counts: &[usize], receive_counts: &[usize],
    ) {
        AllToAll { send: Some(adjacent(send, send_counts)?), receive: adjacent(receive, receive_counts)? }
    }

    /// Sends `send` to each [neighbour](Self::neighbors), and receives an equal block from each.
    fn neighbor_all_gather_into / immediate_neighbor_all_gather_into(@read send, @write receive,) {
        NeighborAllGather { send: send.into(), receive: even(receive, comm.neighborhood()?.sources.len())? }
    }

    /// Sends `send` to each [neighbour](Self::neighbors), and receives `counts[i]` items from source `i`.
    fn neighbor_all_gather_varcount_into / immediate_neighbor_all_gather_varcount_into(
        @read send, @write receive, counts: &[usize],
    ) {
        NeighborAllGather { send: send.into(), receive: adjacent(receive, counts)? }
    }

    /// Sends each [neighbour](Self::neighbors) one equal block, and receives one from each.
    fn neighbor_all_to_all_into / immediate_neighbor_all_to_all_into(@read send, @write receive,) {
        let neighbors = comm.neighborhood()?;
        NeighborAllToAll {
            send: even(send, neighbors.destinations.len())?,
            receive: even(receive, neighbors.sources.len())?,
        }
    }

    /// Exchanges blocks of the given lengths with the [neighbours](Self::neighbors).
    fn neighbor_all_to_all_varcount_into / immediate_neighbor_all_to_all_varcount_into(
        @read send, @write receive, send_counts: &[usize], receive_counts: &[usize],
    ) {
        NeighborAllToAll { send: adjacent(send, send_counts)?, receive: adjacent(receive, receive_counts)? }
    }
}

collectives! {
    impl Process<'_>, |root| root.communicator();

    /// Copies the `data` of this process, the root, to every other.
    ///
    /// On an intercommunicator the root names itself as [`ROOT`] in this and the other rooted
    /// collectives, and the rest of its group name [`PROC_NULL`](crate::PROC_NULL).
    fn broadcast_into / immediate_broadcast_into(@write data,) {
        Broadcast { data: data.into(), root: root.rank() }
    }

    /// Contributes to the root's [`reduce_into_root`](Self::reduce_into_root).
    fn reduce_into / immediate_reduce_into(@read send, op: &Op,) {
        Reduce { send: Some(send.address), receive: send.into(), op: op.clone(), root: not_own(root)? }
    }

    /// At the root: combines the processes' `send` item by item.
    fn reduce_into_root / immediate_reduce_into_root(@read send, @write receive, op: &Op,) {
        let send = input(send, receive, receive.count)?;
        Reduce { send, receive: receive.into(), op: op.clone(), root: root.rank() }
    }

    /// Replaces the root's `data` with the combination of every process's.
    fn reduce_in_place / immediate_reduce_in_place(@write data, op: &Op,) {
        Reduce { send: Some(data.address), receive: data.into(), op: op.clone(), root: root.rank() }
    }

    /// Contributes to the root's [`gather_into_root`](Self::gather_into_root).
    fn gather_into / immediate_gather_into(@read send,) {
        Gather { send: Some(send.into()), receive: None, root: not_own(root)?, varying: false }
    }

    /// At the root: fills `receive` with every process's `send`, in the order of their ranks.
    fn gather_into_root / immediate_gather_into_root(@read send, @write receive,) {
        let receive = Some(even(receive, peers(root.communicator()))?);
        Gather { send: Some(send.into()), receive, root: root.rank(), varying: false }
    }

    /// Contributes to the root's [`gather_varcount_into_root`](Self::gather_varcount_into_root).
    fn gather_varcount_into / immediate_gather_varcount_into(@read send,) {
        Gather { send: Some(send.into()), receive: None, root: not_own(root)?, varying: true }
    }

    /// At the root: fills `receive` with every process's `send`, of which rank `i`'s has `counts[i]` items.
    fn gather_varcount_into_root / immediate_gather_varcount_into_root(@read send, @write receive, counts: &[usize],) {
        let receive = Some(adjacent(receive, counts)?);
        Gather { send: Some(send.into()), receive, root: root.rank(), varying: true }
    }

    /// Receives this process's block of the root's [`scatter_into_root`](Self::scatter_into_root).
    fn scatter_into / immediate_scatter_into(@write receive,) {
        Scatter { send: None, receive: Some(receive.into()), root: not_own(root)?, varying: false }
    }

    /// At the root: gives each process one equal block of `send`.
    fn scatter_into_root / immediate_scatter_into_root(@read send, @write receive,) {
        let send = Some(even(send, peers(root.communicator()))?);
        Scatter { send, receive: Some(receive.into()), root: root.rank(), varying: false }
    }

    /// Receives this process's block of the root's [`scatter_varcount_into_root`](Self::scatter_varcount_into_root).
    fn scatter_varcount_into / immediate_scatter_varcount_into(@write receive,) {
        Scatter { send: None, receive: Some(receive.into()), root: not_own(root)?, varying: true }
    }

    /// At the root: gives rank `i` the next `counts[i]` items of `send`.
    fn scatter_varcount_into_root / immediate_scatter_varcount_into_root(@read send, @write receive, counts: &[usize],) {
        let send = Some(adjacent(send, counts)?);
        Scatter { send, receive: Some(receive.into()), root: root.rank(), varying: true }
    }
}

#[inline]
fn peers(comm: &Communicator) -> usize {
    comm.peer_count() as usize
}

fn total(counts: &[usize]) -> usize {
    counts.iter().copied().fold(0, usize::saturating_add)
}

/// The rank of `root`, for a method that lacks the buffer which only the root has.
#[inline]
fn not_own(root: &Process) -> Result<Rank> {
    let comm = root.communicator();
    match root.rank() == if comm.is_inter() { ROOT } else { comm.rank() } {
        true => Err(error!(
            Root,
            "this process is the root, so it calls the method that ends in `_root`"
        )),
        false => Ok(root.rank()),
    }
}

/// The address of a reduction's input, which must be `count` items like those of `receive`.
#[inline]
fn input(send: raw::Buffer, receive: raw::Buffer, count: usize) -> Result<Option<*const u8>> {
    if send.datatype != receive.datatype {
        let (send, receive) = (send.datatype, receive.datatype);
        return Err(error!(
            Type,
            "the input is of {send:?}, but the result of {receive:?}"
        ));
    }
    check_same_count(send.count, count).map(|()| Some(send.address.cast_const()))
}

/// `all`, cut into `number` equal blocks.
#[inline]
fn even(all: raw::Buffer, number: usize) -> Result<Blocks> {
    let (items, count) = (all.count, all.count.checked_div(number).unwrap_or(0));
    match count * number == items {
        true => Ok(Blocks::even(Region {
            count,
            ..all.into()
        })),
        false => Err(error!(
            Count,
            "a buffer of {items} items cannot be cut into {number} equal blocks"
        )),
    }
}

/// The start of `all`, cut into blocks of `counts` items.
fn adjacent(all: raw::Buffer, counts: &[usize]) -> Result<Blocks> {
    let (needed, items) = (total(counts), all.count);
    if needed > items {
        return Err(error!(
            Count,
            "the counts add up to {needed} items, but the buffer has {items}"
        ));
    }
    let starts = starts_of(counts.iter().copied());
    let blocks = counts
        .iter()
        .zip(starts)
        .map(|(&count, start)| (count, start as isize));
    Ok(Blocks::varying(all.address, all.datatype, blocks))
}
