//! The arguments of the collectives that move data without combining it.

use mica_coll::{Call, Neighborhood, Rooted};
use mica_datatype::data::{Data, Parts};

use super::Blocks;
use super::check::{Role, check_in_place, required};
use super::forms::Collective;
use crate::raw::Region;
use crate::topology::Topology;
use crate::{Communicator, Rank, Result};

/// Ends at no process before all have begun it.
#[derive(Clone, Copy, Debug)]
pub struct Barrier;

impl Collective for Barrier {
    #[inline(always)]
    fn check(&self, _: &Communicator) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, _: &'a Communicator) -> Result<Option<Call<'a>>> {
        Ok(Some(Call::Barrier))
    }
}

/// Copies the root's data to every process.
#[derive(Clone, Debug)]
pub struct Broadcast {
    /// The root's data, and the others' room for it.
    pub data: Region,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
}

impl Collective for Broadcast {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        Role::of(comm, self.root).map(drop)
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        // SAFETY: passed on from the caller.
        let data = unsafe { Data::new(self.data.buffer()) };
        let takes_part = data.size() > 0 && Role::of(comm, self.root)? != Role::Bystander;
        Ok(takes_part.then_some(Call::Bcast(data, self.root)))
    }
}

/// Collects one block from each process at the root.
#[derive(Clone, Debug)]
pub struct Gather {
    /// This process's block. At the root, `None` means that it is in place.
    pub send: Option<Region>,
    /// At the root: where the blocks go.
    pub receive: Option<Blocks>,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
    /// Whether the blocks may differ in size. All processes say the same.
    pub varying: bool,
}

impl Collective for Gather {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_rooted(
            comm,
            ("sendbuf", &self.send),
            ("recvbuf", &self.receive),
            self.root,
        )
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        // SAFETY: passed on from the caller.
        let rooted = unsafe { rooted(comm, &self.send, &self.receive, self.root, self.varying) };
        Ok(rooted?.map(Call::Gather))
    }
}

/// Gives each process one of the root's blocks.
#[derive(Clone, Debug)]
pub struct Scatter {
    /// At the root: the blocks.
    pub send: Option<Blocks>,
    /// Where this process's block goes. At the root, `None` leaves it in place.
    pub receive: Option<Region>,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
    /// Whether the blocks may differ in size. All processes say the same.
    pub varying: bool,
}

impl Collective for Scatter {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_rooted(
            comm,
            ("recvbuf", &self.receive),
            ("sendbuf", &self.send),
            self.root,
        )
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        // SAFETY: passed on from the caller.
        let rooted = unsafe { rooted(comm, &self.receive, &self.send, self.root, self.varying) };
        Ok(rooted?.map(Call::Scatter))
    }
}

/// Checks a gather or a scatter. Each buffer comes with its name.
#[inline(always)]
fn check_rooted(
    comm: &Communicator,
    (own_name, own): (&str, &Option<Region>),
    (blocks_name, blocks): (&str, &Option<Blocks>),
    root: Rank,
) -> Result<()> {
    match Role::of(comm, root)? {
        Role::Root => required(blocks, blocks_name)?.check(blocks_name, peers(comm)),
        Role::Member => required(own, own_name).map(drop),
        Role::Bystander => Ok(()),
    }
}

/// The arguments of a gather or a scatter that matter at this process, if it takes part.
///
/// # Safety
/// As for [`Data::new`], for the buffers that matter.
#[inline(always)]
unsafe fn rooted<'a>(
    comm: &Communicator,
    own: &'a Option<Region>,
    blocks: &'a Option<Blocks>,
    root: Rank,
    varying: bool,
) -> Result<Option<Rooted<'a>>> {
    let (role, inter) = (Role::of(comm, root)?, comm.is_inter());
    let own = own.as_ref().filter(|_| role == Role::Member || !inter);
    let blocks = blocks.as_ref().filter(|_| role == Role::Root);
    // SAFETY: passed on from the caller.
    let (own, parts) = unsafe {
        (
            own.map(|own| Data::new(own.buffer())),
            blocks.map(|blocks| blocks.parts(peers(comm))),
        )
    };
    let block = parts.map(|parts| parts.get(0)).or(own);
    Ok((role != Role::Bystander).then_some(Rooted {
        own,
        parts,
        root: root as usize,
        even: block.map(|it| it.size()).filter(|_| !varying && !inter),
    }))
}

/// Gives every process one block from each. On an intercommunicator, those of the other group.
#[derive(Clone, Debug)]
pub struct AllGather {
    /// This process's block; `None` if it is in place in `receive`.
    pub send: Option<Region>,
    /// Where the blocks go.
    pub receive: Blocks,
}

impl Collective for AllGather {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        self.receive.check("recvbuf", peers(comm))
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        // SAFETY: passed on from the caller.
        let (own, parts) = unsafe {
            let own = self.send.as_ref().map(|send| Data::new(send.buffer()));
            (own, self.receive.parts(peers(comm)))
        };
        let in_place = || parts.get(comm.rank() as usize);
        let own = match own {
            Some(own) if comm.is_inter() || own.address != parts.get(0).address => own,
            // The receive buffer was passed twice, so the first block is about to be overwritten.
            Some(own) => own.copy_to(in_place()).map(|()| in_place())?,
            None => in_place(),
        };
        Ok(Some(Call::Allgather(own, parts)))
    }
}

/// Each process sends one block to every process, and receives one from each.
#[derive(Clone, Debug)]
pub struct AllToAll {
    /// The blocks to send; `None` takes them from `receive`.
    pub send: Option<Blocks>,
    /// Where the blocks go. It is [even](Blocks::even) at all processes or at none.
    pub receive: Blocks,
}

impl Collective for AllToAll {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        (self.send.iter()).try_for_each(|send| send.check("sendbuf", peers(comm)))?;
        self.receive.check("recvbuf", peers(comm))
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        let (send, peers) = (self.send.as_ref(), peers(comm));
        // SAFETY: passed on from the caller.
        let (outgoing, incoming) =
            unsafe { (send.map(|it| it.parts(peers)), self.receive.parts(peers)) };
        Ok(Some(Call::Alltoall {
            outgoing,
            incoming,
            is_aliased: send.is_some_and(|send| send.shares_a_block(&self.receive, peers)),
        }))
    }
}

/// Each process sends one block to all of its [neighbours](Communicator::neighbors).
#[derive(Clone, Debug)]
pub struct NeighborAllGather {
    /// This process's block.
    pub send: Region,
    /// A block for each source.
    pub receive: Blocks,
}

impl Collective for NeighborAllGather {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        (self.receive).check("recvbuf", comm.neighborhood()?.sources.len())
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        // SAFETY: passed on from the caller.
        unsafe {
            with_neighbors(
                comm,
                Parts::Same(Data::new(self.send.buffer())),
                &self.receive,
            )
        }
    }
}

/// Each process sends each of its [neighbours](Communicator::neighbors) a block of its own.
#[derive(Clone, Debug)]
pub struct NeighborAllToAll {
    /// A block for each destination.
    pub send: Blocks,
    /// A block for each source.
    pub receive: Blocks,
}

impl Collective for NeighborAllToAll {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        let neighbors = comm.neighborhood()?;
        self.send.check("sendbuf", neighbors.destinations.len())?;
        self.receive.check("recvbuf", neighbors.sources.len())
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        let destinations = comm.neighborhood()?.destinations.len();
        // SAFETY: passed on from the caller.
        unsafe { with_neighbors(comm, self.send.parts(destinations), &self.receive) }
    }
}

/// # Safety
/// As for [`Data::new`], for the blocks of `receive`.
#[inline(always)]
unsafe fn with_neighbors<'a>(
    comm: &'a Communicator,
    outgoing: Parts<'a>,
    receive: &'a Blocks,
) -> Result<Option<Call<'a>>> {
    let neighbors = comm.neighborhood()?;
    Ok(Some(Call::Neighbor(Neighborhood {
        sources: &neighbors.sources,
        destinations: &neighbors.destinations,
        is_cartesian: matches!(comm.topology(), Some(Topology::Cartesian(_))),
        outgoing,
        // SAFETY: passed on from the caller.
        incoming: unsafe { receive.parts(neighbors.sources.len()) },
    })))
}

#[inline(always)]
fn peers(comm: &Communicator) -> usize {
    comm.peer_count() as usize
}
