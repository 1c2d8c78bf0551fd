//! Access to a window's memory (MPI 5.0, section 12.3).

use mica::window::{Access, Target};

use super::blocks::region;
use super::epochs::target_rank;
use crate::arguments::{Address, Handle, HandlePtr, Int, Width};
use crate::constants::MPI_NO_OP;
use crate::failure::Result;
use crate::objects::{Op, Request, Type, Win};

fn target(
    win: Handle<Win>,
    rank: Int,
    disp: Int,
    count: Int,
    datatype: Handle<Type>,
) -> Result<Target> {
    let rank = target_rank(rank, win)?;
    let (count, datatype) = count.items(datatype)?;
    Ok(Target {
        rank,
        displacement: disp.offset(),
        count,
        datatype: datatype.clone(),
    })
}

fn access(win: Handle<Win>, access: Access, target: Target) -> Result {
    // SAFETY: the caller's contract.
    Ok(unsafe { win.window()?.access(access, target) }?)
}

fn start(win: Handle<Win>, access: Access, target: Target, request: HandlePtr<Request>) -> Result {
    request.check()?;
    // SAFETY: the caller's contract.
    request.start_task(
        win.raw,
        Box::pin(unsafe { win.window()?.access_with_request(access, target) }?),
    )
}

fn fetching(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    result: Address,
    result_count: Int,
    result_type: Handle<Type>,
    op: Handle<Op>,
) -> Result<Access> {
    let reads_origin = op.raw != MPI_NO_OP.handle();
    Ok(Access::GetAccumulate {
        origin: reads_origin
            .then(|| region(origin, count, datatype))
            .transpose()?,
        result: region(result, result_count, result_type)?,
        op: op.on(result_type)?,
    })
}

pub fn put(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    win: Handle<Win>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    access(win, Access::Put(region(origin, count, datatype)?), target)
}

pub fn rput(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    start(
        win,
        Access::Put(region(origin, count, datatype)?),
        target,
        request,
    )
}

pub fn get(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    win: Handle<Win>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    access(win, Access::Get(region(origin, count, datatype)?), target)
}

pub fn rget(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    start(
        win,
        Access::Get(region(origin, count, datatype)?),
        target,
        request,
    )
}

pub fn accumulate(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    access(
        win,
        Access::Accumulate(region(origin, count, datatype)?, op.on(datatype)?),
        target,
    )
}

pub fn raccumulate(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    op: Handle<Op>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    start(
        win,
        Access::Accumulate(region(origin, count, datatype)?, op.on(datatype)?),
        target,
        request,
    )
}

pub fn get_accumulate(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    result: Address,
    result_count: Int,
    result_type: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    access(
        win,
        fetching(
            origin,
            count,
            datatype,
            result,
            result_count,
            result_type,
            op,
        )?,
        target,
    )
}

pub fn rget_accumulate(
    origin: Address,
    count: Int,
    datatype: Handle<Type>,
    result: Address,
    result_count: Int,
    result_type: Handle<Type>,
    rank: Int,
    disp: Int,
    target_count: Int,
    target_type: Handle<Type>,
    op: Handle<Op>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    let target = target(win, rank, disp, target_count, target_type)?;
    start(
        win,
        fetching(
            origin,
            count,
            datatype,
            result,
            result_count,
            result_type,
            op,
        )?,
        target,
        request,
    )
}

const ONE: Int = Int {
    value: 1,
    width: Width::Int,
    name: "count",
};

pub fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    let target = target(win, rank, disp, ONE, datatype)?;
    access(
        win,
        fetching(origin, ONE, datatype, result, ONE, datatype, op)?,
        target,
    )
}

pub fn compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    win: Handle<Win>,
) -> Result {
    let target = target(win, rank, disp, ONE, datatype)?;
    let element = |address| region(address, ONE, datatype);
    let swap = Access::CompareAndSwap {
        origin: element(origin)?,
        compare: element(compare)?,
        result: element(result)?,
    };
    access(win, swap, target)
}
