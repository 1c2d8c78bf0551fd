//! Access to a window's memory (MPI 5.0, section 12.3).

use mica::window::{Access, Target};

use super::blocks::{Items, read_if};
use super::epochs::target_rank;
use crate::arguments::{Address, Handle, HandlePtr, Int, Width};
use crate::constants::MPI_NO_OP;
use crate::failure::Result;
use crate::objects::{Op, Request, Type, Win};

/// The rank, displacement, count and datatype of a target.
#[derive(Clone, Copy)]
pub struct Remote(pub Int, pub Int, pub Int, pub Handle<Type>);

impl Remote {
    fn target(self, win: Handle<Win>) -> Result<Target> {
        let Self(rank, displacement, count, datatype) = self;
        let rank = target_rank(rank, win)?;
        let (count, datatype) = count.items(datatype)?;
        Ok(Target {
            rank,
            displacement: displacement.offset(),
            count,
            datatype: datatype.clone(),
        })
    }

    fn access(self, access: Access, win: Handle<Win>) -> Result {
        // SAFETY: MPI requires that the buffers stay valid until the access is flushed.
        Ok(unsafe { win.window()?.access(access, self.target(win)?) }?)
    }

    fn start(self, access: Access, win: Handle<Win>, request: HandlePtr<Request>) -> Result {
        request.check()?;
        // SAFETY: MPI requires that the buffers stay valid until the request completes.
        let task = unsafe { win.window()?.access_with_request(access, self.target(win)?) }?;
        request.start_task(win.raw, Box::pin(task))
    }
}

fn accumulating(origin: Items, op: Handle<Op>) -> Result<Access> {
    Ok(Access::Accumulate(origin.region()?, op.on(origin.2)?))
}

fn fetching(origin: Items, result: Items, op: Handle<Op>) -> Result<Access> {
    Ok(Access::GetAccumulate {
        origin: read_if(op.raw != MPI_NO_OP.handle(), || origin.region())?,
        result: result.region()?,
        op: op.on(result.2)?,
    })
}

pub fn put(origin: Items, target: Remote, win: Handle<Win>) -> Result {
    target.access(Access::Put(origin.region()?), win)
}

pub fn rput(
    origin: Items,
    target: Remote,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.start(Access::Put(origin.region()?), win, request)
}

pub fn get(origin: Items, target: Remote, win: Handle<Win>) -> Result {
    target.access(Access::Get(origin.region()?), win)
}

pub fn rget(
    origin: Items,
    target: Remote,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.start(Access::Get(origin.region()?), win, request)
}

pub fn accumulate(origin: Items, target: Remote, op: Handle<Op>, win: Handle<Win>) -> Result {
    target.access(accumulating(origin, op)?, win)
}

pub fn raccumulate(
    origin: Items,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.start(accumulating(origin, op)?, win, request)
}

pub fn get_accumulate(
    origin: Items,
    result: Items,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    target.access(fetching(origin, result, op)?, win)
}

pub fn rget_accumulate(
    origin: Items,
    result: Items,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.start(fetching(origin, result, op)?, win, request)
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
    let element = |address| Items(address, ONE, datatype);
    let fetch = fetching(element(origin), element(result), op)?;
    Remote(rank, disp, ONE, datatype).access(fetch, win)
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
    let element = |address| Items(address, ONE, datatype).region();
    let swap = Access::CompareAndSwap {
        origin: element(origin)?,
        compare: element(compare)?,
        result: element(result)?,
    };
    Remote(rank, disp, ONE, datatype).access(swap, win)
}
