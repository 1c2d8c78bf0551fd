//! Reductions and their operations (MPI 5.0, sections 6.9 to 6.11).

use mica::ErrorClass;
use mica::collective::{AllReduce, Reduce, ReduceScatter, Scan};
use mica::raw::{Buffer, Region};

use super::Form;
use super::blocks::{Items, Layout, Part, is_in_place};
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr, Width};
use crate::failure::{Failure, Result};
use crate::objects::{Comm, Op, Type};

/// Where the items to reduce are, for a process that also has an `output`; `None` if they are there.
/// The standard forbids passing one buffer as both, but Open MPI takes that for `MPI_IN_PLACE`.
#[inline(always)]
fn input_unless_in_place(
    comm: Handle<Comm>,
    sendbuf: Address,
    output: Items,
) -> Result<Option<*const u8>> {
    let comm = comm.communicator()?;
    if is_in_place(comm, sendbuf) {
        return Ok(None);
    }
    let input = output.at(sendbuf).buffer()?;
    let is_alias = input.address == output.address().raw() && input.size() > 0;
    Ok((!is_alias).then_some(input.address.cast_const()))
}

/// The `output` of a process that gets no result, and so need not have room for one.
#[inline(always)]
fn unused(sendbuf: Address, output: Items) -> Result<Region> {
    Ok(Region {
        address: output.address().raw(),
        ..output.at(sendbuf).region()?
    })
}

pub fn reduce(
    sendbuf: Address,
    output: Items,
    op: Handle<Op>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let Items(recvbuf, _, datatype) = output;
    let part = Part::new(comm.communicator()?, root)?;
    let (send, receive) = match (part.is_root, part.has_own(sendbuf)) {
        (true, true) => (
            input_unless_in_place(comm, sendbuf, output)?,
            output.region()?,
        ),
        (true, false) => (None, output.region()?),
        (false, true) => (Some(sendbuf.raw().cast_const()), unused(sendbuf, output)?),
        (false, false) => (None, Buffer::bytes(recvbuf.raw(), 0).into()),
    };
    let reduce = Reduce {
        send,
        receive,
        // A process of an intercommunicator that stands aside need not name an operation.
        op: match part.is_root || part.is_member {
            true => op.on(datatype)?,
            false => mica::Op::BOR,
        },
        root: part.root,
    };
    form.run(comm, reduce)
}

pub fn allreduce(
    sendbuf: Address,
    output: Items,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = input_unless_in_place(comm, sendbuf, output)?;
    let (receive, op) = (output.region()?, op.on(output.2)?);
    form.run(comm, AllReduce { send, receive, op })
}

fn prefix(
    sendbuf: Address,
    output: Items,
    op: Handle<Op>,
    comm: Handle<Comm>,
    exclusive: bool,
) -> Result<Scan> {
    let send = input_unless_in_place(comm, sendbuf, output)?;
    let receive = match exclusive && send.is_some() && comm.communicator()?.rank() == 0 {
        true => unused(sendbuf, output)?,
        false => output.region()?,
    };
    Ok(Scan {
        send,
        receive,
        op: op.on(output.2)?,
        exclusive,
    })
}

pub fn scan(
    sendbuf: Address,
    output: Items,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    form.run(comm, prefix(sendbuf, output, op, comm, false)?)
}

pub fn exscan(
    sendbuf: Address,
    output: Items,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    form.run(comm, prefix(sendbuf, output, op, comm, true)?)
}

pub fn reduce_scatter(
    sendbuf: Address,
    recvbuf: Address,
    recvcounts: IntPtr,
    datatype: Handle<Type>,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let communicator = comm.communicator()?;
    let counts = recvcounts.list(communicator.size() as usize, Int::count)?;
    let own = recvcounts.at(communicator.rank() as usize)?;
    let add = |total: i64, count: &usize| total.saturating_add(*count as i64);
    let total = Int {
        value: counts.iter().fold(0, add),
        ..own
    };
    let scatter = ReduceScatter {
        send: input_unless_in_place(comm, sendbuf, Items(recvbuf, total, datatype))?,
        receive: Items(recvbuf, own, datatype).region()?,
        counts: Some(counts),
        op: op.on(datatype)?,
    };
    form.run(comm, scatter)
}

pub fn reduce_scatter_block(
    sendbuf: Address,
    output: Items,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let scatter = ReduceScatter {
        send: input_unless_in_place(comm, sendbuf, output)?,
        receive: output.region()?,
        counts: None,
        op: op.on(output.2)?,
    };
    form.run(comm, scatter)
}

pub fn reduce_local(inbuf: Address, output: Items, op: Handle<Op>) -> Result {
    let (input, inout) = (output.at(inbuf).buffer()?.address, output.region()?);
    // SAFETY: MPI requires valid buffers, and this call ends before it returns.
    Ok(unsafe { op.on(output.2)?.reduce_local(input, &inout) }?)
}

fn create(function: Address, width: Width, commute: Int, op: HandlePtr<Op>) -> Result {
    op.create(Op::of_c(function, width, commute.flag())?)
}

pub fn op_create(function: Address, commute: Int, op: HandlePtr<Op>) -> Result {
    create(function, Width::Int, commute, op)
}

pub fn op_create_c(function: Address, commute: Int, op: HandlePtr<Op>) -> Result {
    create(function, Width::Count, commute, op)
}

pub fn op_commutative(op: Handle<Op>, commute: IntPtr) -> Result {
    match op.predefined() {
        Some(predefined) => commute.set(predefined.is_commutative()),
        None => commute.set(op.get()?.commutative),
    }
}

pub fn op_free(op: HandlePtr<Op>) -> Result {
    if op.handle()?.predefined().is_some() {
        return Err(Failure::argument(
            ErrorClass::Op,
            "op",
            "is predefined and cannot be freed",
        ));
    }
    op.free()
}
