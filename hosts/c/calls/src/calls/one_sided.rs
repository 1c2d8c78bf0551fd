//! Access to a window's memory (MPI 5.0, section 12.3).
//!
//! An entry point first calls its `try_` function: osc's short way, which is inlined and reports no
//! error. Whatever that turns away goes the general way, with every check.

use mica::raw::Buffer;
use mica::window::osc::{self, Access, Target};

use super::blocks::{Items, read_if};
use super::epochs::target_rank;
use crate::arguments::{Address, Handle, HandlePtr, Int, Width};
use crate::constants::MPI_NO_OP;
use crate::failure::Result;
use crate::objects::{Op, Request, Type, Win};

/// The rank, displacement, count and datatype of a target.
#[derive(Clone, Copy)]
pub struct Remote(pub Int, pub Int, pub Int, pub Handle<Type>);

/// What the short way needs.
struct Plain {
    window: &'static osc::Window,
    buffer: Buffer<'static>,
    rank: usize,
    displacement: usize,
}

impl Plain {
    /// If `origin` and `target` are as many items of one predefined type.
    #[inline(always)]
    fn new(origin: Items, target: Remote, win: Handle<Win>) -> Option<Self> {
        let (Items(address, count, datatype), Remote(rank, displacement, theirs, their_type)) =
            (origin, target);
        if count.value != theirs.value || datatype.raw != their_type.raw || address.is_special() {
            return None;
        }
        Some(Self {
            window: win.find()?.osc(),
            buffer: Buffer::new(
                address.raw(),
                count.value as usize,
                datatype.predefined()?.datatype(),
            ),
            rank: rank.value as usize,
            displacement: displacement.value as usize,
        })
    }

    /// As many of the same items at `address`.
    #[inline(always)]
    fn beside(&self, address: Address) -> Option<Buffer<'static>> {
        (!address.is_special()).then_some(Buffer {
            address: address.raw(),
            ..self.buffer
        })
    }
}

impl Remote {
    fn issue(
        self,
        access: Access,
        win: Handle<Win>,
        request: Option<HandlePtr<Request>>,
    ) -> Result {
        request.map_or(Ok(()), HandlePtr::check)?;
        let (Self(rank, displacement, count, datatype), window) = (self, win.window()?);
        let rank = target_rank(rank, win)?;
        let (count, datatype) = count.items(datatype)?;
        let displacement = displacement.offset();
        let target = Target {
            rank,
            displacement,
            count,
            datatype,
        };
        // SAFETY: MPI requires that the buffers stay valid until the access is complete.
        let completion = unsafe { window.osc().access(access, target, request.is_some()) }?;
        match (request, completion) {
            (Some(request), Some(completion)) => {
                request.start_task(win.raw, Box::pin(completion.wait()))
            }
            (Some(request), None) => request.set(Request::SENT),
            (None, _) => Ok(()),
        }
    }

    fn put(self, origin: Items, win: Handle<Win>, request: Option<HandlePtr<Request>>) -> Result {
        self.issue(Access::Put(origin.buffer()?), win, request)
    }

    fn get(self, origin: Items, win: Handle<Win>, request: Option<HandlePtr<Request>>) -> Result {
        self.issue(Access::Get(origin.buffer()?), win, request)
    }

    fn accumulate(
        self,
        (origin, result): (Items, Option<Items>),
        op: Handle<Op>,
        win: Handle<Win>,
        request: Option<HandlePtr<Request>>,
    ) -> Result {
        let has_operand = result.is_none() || op.raw != MPI_NO_OP.handle();
        let access = Access::Accumulate {
            origin: read_if(has_operand, || origin.buffer())?,
            result: result.map(Items::buffer).transpose()?,
            op: &op.on(result.unwrap_or(origin).2)?,
        };
        self.issue(access, win, request)
    }

    fn swap(self, addresses: [Address; 3], win: Handle<Win>) -> Result {
        let [origin, compare, result] = addresses.map(|it| Items(it, ONE, self.3).buffer());
        let (origin, compare, result) = (origin?, compare?, result?);
        self.issue(
            Access::CompareAndSwap {
                origin,
                compare,
                result,
            },
            win,
            None,
        )
    }
}

#[inline(always)]
pub fn try_put(origin: Items, target: Remote, win: Handle<Win>) -> Option<()> {
    let it = Plain::new(origin, target, win)?;
    // SAFETY: MPI requires that the buffer is valid for the call.
    unsafe { it.window.try_put(it.buffer, it.rank, it.displacement) }.then_some(())
}

pub fn put(origin: Items, target: Remote, win: Handle<Win>) -> Result {
    target.put(origin, win, None)
}

pub fn rput(
    origin: Items,
    target: Remote,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.put(origin, win, Some(request))
}

#[inline(always)]
pub fn try_get(origin: Items, target: Remote, win: Handle<Win>) -> Option<()> {
    let it = Plain::new(origin, target, win)?;
    // SAFETY: MPI requires that the buffer is valid for the call.
    unsafe { it.window.try_get(it.buffer, it.rank, it.displacement) }.then_some(())
}

pub fn get(origin: Items, target: Remote, win: Handle<Win>) -> Result {
    target.get(origin, win, None)
}

pub fn rget(
    origin: Items,
    target: Remote,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.get(origin, win, Some(request))
}

/// Tries the short way for an accumulate that fetches to `result`, if there is one.
#[inline(always)]
fn combine(
    origin: Items,
    result: Option<Address>,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Option<()> {
    let (it, op) = (
        Plain::new(origin, target, win)?,
        op.predefined()?.builtin()?,
    );
    let result = match result {
        Some(address) => Some(it.beside(address)?),
        None => None,
    };
    // SAFETY: MPI requires that the buffers stay valid until the access is complete.
    unsafe { (it.window).try_accumulate((it.buffer, result), op, it.rank, it.displacement) }
        .then_some(())
}

#[inline(always)]
pub fn try_accumulate(
    origin: Items,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Option<()> {
    combine(origin, None, target, op, win)
}

pub fn accumulate(origin: Items, target: Remote, op: Handle<Op>, win: Handle<Win>) -> Result {
    target.accumulate((origin, None), op, win, None)
}

pub fn raccumulate(
    origin: Items,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.accumulate((origin, None), op, win, Some(request))
}

pub fn get_accumulate(
    origin: Items,
    result: Items,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    target.accumulate((origin, Some(result)), op, win, None)
}

pub fn rget_accumulate(
    origin: Items,
    result: Items,
    target: Remote,
    op: Handle<Op>,
    win: Handle<Win>,
    request: HandlePtr<Request>,
) -> Result {
    target.accumulate((origin, Some(result)), op, win, Some(request))
}

const ONE: Int = Int {
    value: 1,
    width: Width::Int,
    name: "count",
};

#[inline(always)]
pub fn try_fetch_and_op(
    origin: Address,
    result: Address,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Option<()> {
    let target = Remote(rank, disp, ONE, datatype);
    combine(Items(origin, ONE, datatype), Some(result), target, op, win)
}

pub fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    let buffers = (
        Items(origin, ONE, datatype),
        Some(Items(result, ONE, datatype)),
    );
    Remote(rank, disp, ONE, datatype).accumulate(buffers, op, win, None)
}

#[inline(always)]
pub fn try_compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: Handle<Type>,
    rank: Int,
    disp: Int,
    win: Handle<Win>,
) -> Option<()> {
    let target = Remote(rank, disp, ONE, datatype);
    let it = Plain::new(Items(origin, ONE, datatype), target, win)?;
    let buffers = [it.buffer, it.beside(compare)?, it.beside(result)?];
    // SAFETY: MPI requires that each address leads to one element.
    unsafe { (it.window).try_compare_and_swap(buffers, it.rank, it.displacement) }.then_some(())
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
    Remote(rank, disp, ONE, datatype).swap([origin, compare, result], win)
}
