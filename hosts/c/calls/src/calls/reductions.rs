//! Reductions and their operations (MPI 5.0, sections 6.9 to 6.11).

use mica::ErrorClass;
use mica::collective::{AllReduce, Reduce, ReduceScatter, Scan};
use mica::raw::Buffer;

use super::Form;
use super::blocks::{Part, region};
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr, Width};
use crate::constants::MPI_IN_PLACE;
use crate::failure::{Failure, Result};
use crate::objects::{Comm, Op, Type};

/// Where the `count` items to reduce are, for a process that also has an output.
#[inline(always)]
fn input(
    sendbuf: Address,
    recvbuf: Address,
    count: Int,
    datatype: Handle<Type>,
) -> Result<*const u8> {
    let input = sendbuf.buffer(count, datatype)?;
    if input.address == recvbuf.raw() && input.size() > 0 {
        let problem = format!("is the same as {}; pass MPI_IN_PLACE instead", recvbuf.name);
        return Err(Failure::argument(ErrorClass::Buffer, sendbuf.name, problem));
    }
    Ok(input.address)
}

#[inline(always)]
fn input_unless_in_place(
    comm: Handle<Comm>,
    sendbuf: Address,
    recvbuf: Address,
    count: Int,
    datatype: Handle<Type>,
) -> Result<Option<*const u8>> {
    // An intercommunicator has no in-place forms, which `input` will say.
    match sendbuf.is(MPI_IN_PLACE) && !comm.communicator()?.is_inter() {
        true => Ok(None),
        false => input(sendbuf, recvbuf, count, datatype).map(Some),
    }
}

pub fn reduce(
    sendbuf: Address,
    recvbuf: Address,
    count: Int,
    datatype: Handle<Type>,
    op: Handle<Op>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let part = Part::new(comm.communicator()?, root)?;
    let (send, receive) = match (part.is_root, part.has_own(sendbuf)) {
        (true, true) => (
            Some(input(sendbuf, recvbuf, count, datatype)?),
            region(recvbuf, count, datatype)?,
        ),
        (true, false) => (None, region(recvbuf, count, datatype)?),
        (false, true) => {
            let input = sendbuf.buffer(count, datatype)?;
            (
                Some(input.address.cast_const()),
                Buffer {
                    address: recvbuf.raw(),
                    ..input
                }
                .into(),
            )
        }
        (false, false) => (None, Buffer::bytes(recvbuf.raw(), 0).into()),
    };
    // A process of an intercommunicator that stands aside need not name an operation.
    let op = if part.is_root || part.is_member {
        op.on(datatype)?
    } else {
        mica::Op::BOR
    };
    form.run(
        comm,
        Reduce {
            send,
            receive,
            op,
            root: part.root,
        },
    )
}

pub fn allreduce(
    sendbuf: Address,
    recvbuf: Address,
    count: Int,
    datatype: Handle<Type>,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = input_unless_in_place(comm, sendbuf, recvbuf, count, datatype)?;
    let (receive, op) = (recvbuf.buffer(count, datatype)?, op.on(datatype)?);
    form.run(
        comm,
        AllReduce {
            send,
            receive: receive.into(),
            op,
        },
    )
}

pub fn scan(
    sendbuf: Address,
    recvbuf: Address,
    count: Int,
    datatype: Handle<Type>,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = input_unless_in_place(comm, sendbuf, recvbuf, count, datatype)?;
    let receive = region(recvbuf, count, datatype)?;
    form.run(
        comm,
        Scan {
            send,
            receive,
            op: op.on(datatype)?,
            exclusive: false,
        },
    )
}

pub fn exscan(
    sendbuf: Address,
    recvbuf: Address,
    count: Int,
    datatype: Handle<Type>,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = input_unless_in_place(comm, sendbuf, recvbuf, count, datatype)?;
    // Rank 0 gets no result, and need not have room for one.
    let has_result = comm.communicator()?.rank() > 0 || send.is_none();
    let receive = region(if has_result { recvbuf } else { sendbuf }, count, datatype)?;
    let receive = mica::raw::Region {
        address: recvbuf.raw(),
        ..receive
    };
    form.run(
        comm,
        Scan {
            send,
            receive,
            op: op.on(datatype)?,
            exclusive: true,
        },
    )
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
    let total = counts
        .iter()
        .fold(0_i64, |total, count| total.saturating_add(*count as i64));
    let send = input_unless_in_place(
        comm,
        sendbuf,
        recvbuf,
        Int {
            value: total,
            ..own
        },
        datatype,
    )?;
    let receive = region(recvbuf, own, datatype)?;
    form.run(
        comm,
        ReduceScatter {
            send,
            receive,
            counts: Some(counts),
            op: op.on(datatype)?,
        },
    )
}

pub fn reduce_scatter_block(
    sendbuf: Address,
    recvbuf: Address,
    count: Int,
    datatype: Handle<Type>,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let send = input_unless_in_place(comm, sendbuf, recvbuf, count, datatype)?;
    let receive = region(recvbuf, count, datatype)?;
    form.run(
        comm,
        ReduceScatter {
            send,
            receive,
            counts: None,
            op: op.on(datatype)?,
        },
    )
}

pub fn reduce_local(
    inbuf: Address,
    inoutbuf: Address,
    count: Int,
    datatype: Handle<Type>,
    op: Handle<Op>,
) -> Result {
    let (input, inout) = (
        input(inbuf, inoutbuf, count, datatype)?,
        region(inoutbuf, count, datatype)?,
    );
    // SAFETY: the caller's contract.
    Ok(unsafe { op.on(datatype)?.reduce_local(input, &inout) }?)
}

fn create(function: Address, width: Width, commute: Int, op: HandlePtr<Op>) -> Result {
    // SAFETY: the type of both kinds of user function.
    let callback = unsafe { function.function() }?;
    op.create(Op {
        callback,
        width,
        commutative: commute.flag(),
    })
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
