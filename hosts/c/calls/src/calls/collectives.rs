//! Collectives that move data without combining it (MPI 5.0, sections 6.3 to 6.8).

use mica::collective::{AllGather, AllToAll, Barrier, Broadcast, Gather, Scatter};
use mica::raw::Buffer;

use super::Form;
use super::blocks::{Items, Layout, Part, is_in_place, read_if};
use crate::arguments::{Handle, Int};
use crate::failure::Result;
use crate::objects::Comm;

pub fn barrier(comm: Handle<Comm>, form: Form) -> Result {
    form.run(comm, Barrier)
}

pub fn bcast(items: Items, root: Int, comm: Handle<Comm>, form: Form) -> Result {
    let part = Part::new(comm.communicator()?, root)?;
    let data = match part.is_root || part.is_member {
        true => items.region()?,
        false => Buffer::bytes(items.address().raw(), 0).into(),
    };
    let root = part.root;
    form.run(comm, Broadcast { data, root })
}

pub fn gather<L: Layout>(
    send: Items,
    receive: L,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (part, peers) = (Part::new(comm.communicator()?, root)?, peers(comm)?);
    let gather = Gather {
        send: read_if(part.has_own(send.address()), || send.region())?,
        receive: read_if(part.is_root, || receive.blocks(peers))?,
        root: part.root,
        varying: L::VARIES,
    };
    form.run(comm, gather)
}

pub fn scatter<L: Layout>(
    send: L,
    receive: Items,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (part, peers) = (Part::new(comm.communicator()?, root)?, peers(comm)?);
    let scatter = Scatter {
        send: read_if(part.is_root, || send.blocks(peers))?,
        receive: read_if(part.has_own(receive.address()), || receive.region())?,
        root: part.root,
        varying: L::VARIES,
    };
    form.run(comm, scatter)
}

pub fn allgather(send: Items, receive: impl Layout, comm: Handle<Comm>, form: Form) -> Result {
    let in_place = is_in_place(comm.communicator()?, send.address());
    let send = read_if(!in_place, || send.region())?;
    let receive = receive.blocks(peers(comm)?)?;
    form.run(comm, AllGather { send, receive })
}

pub fn alltoall<L: Layout>(send: L, receive: L, comm: Handle<Comm>, form: Form) -> Result {
    let in_place = is_in_place(comm.communicator()?, send.address());
    let peers = peers(comm)?;
    let send = read_if(!in_place, || send.blocks(peers))?;
    let receive = receive.blocks(peers)?;
    form.run(comm, AllToAll { send, receive })
}

#[inline(always)]
fn peers(comm: Handle<Comm>) -> Result<usize> {
    Ok(comm.communicator()?.peer_count() as usize)
}
