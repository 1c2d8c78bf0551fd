//! Put, get, accumulate and the atomics, at the origin (MPI 5.0, section 12.3).

use std::future::poll_fn;
use std::sync::TryLockError;
use std::task::{Context, Poll};

use super::flight::{Errand, Rdma};
use super::link::{MOST_FLIGHTS, Sender};
use super::wire::{self, Action, Place, Request};
use super::{Flavor, Member, Window};
use crate::collective::data::Data;
use crate::datatype::Category;
use crate::error::error;
use crate::op::{Builtin, Kernel};
use crate::raw::{Buffer, Region};
use crate::{Datatype, Op, PROC_NULL, Predefined, Rank, Result};

/// How many packed pieces of one accumulate may exist at once.
const PACKED_PIECES: usize = 8;

/// What to do with a target's memory.
#[derive(Clone, Debug)]
pub enum Access {
    /// Write this data there.
    Put(Region),
    /// Read it into here.
    Get(Region),
    /// Combine this data into it, atomically for each element, by a predefined operation.
    Accumulate(Region, Op),
    /// An accumulate that also fetches what was there before.
    GetAccumulate {
        /// The operand, which [`Op::NO_OP`] does not need.
        origin: Option<Region>,
        /// Where the old contents go.
        result: Region,
        /// How to combine.
        op: Op,
    },
    /// Atomically replace one element if it has an expected value.
    CompareAndSwap {
        /// The new value.
        origin: Region,
        /// The expected value.
        compare: Region,
        /// Where the old value goes.
        result: Region,
    },
}

/// Some of a process's memory in a window.
#[derive(Clone, Debug)]
pub struct Target {
    /// The process, or [`PROC_NULL`].
    pub rank: Rank,
    /// Where the data starts, in that process's units; an address in a dynamic window.
    pub displacement: isize,
    /// The number of items.
    pub count: usize,
    /// What an item is.
    pub datatype: Datatype,
}

/// An access that has passed its checks.
struct Checked<'a> {
    action: Action,
    /// The origin's data, and the expected value of a compare-and-swap. Either may be empty.
    payload: [Data<'a>; 2],
    result: Option<Data<'a>>,
    place: Place,
}

impl Window {
    /// Starts an access, within an epoch. The call that ends the epoch, or a flush, completes it.
    ///
    /// # Safety
    /// The origin's buffers stay valid until then.
    pub unsafe fn access(&self, access: Access, target: Target) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.issue(&access, target) }.map(drop)
    }

    /// Like [`access`](Self::access), with a future to run as a task of the engine. It ends once
    /// the access is complete at this process.
    ///
    /// # Safety
    /// The origin's buffers stay valid until then.
    pub unsafe fn access_with_request(
        &self,
        access: Access,
        target: Target,
    ) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        let (window, rank) = (self.clone(), target.rank);
        // SAFETY: passed on from the caller.
        let started = unsafe { self.issue(&access, target) }?;
        Ok(poll_fn(move |context| match started {
            Some(started) => window.poll_landing(rank, started, context),
            None => Poll::Ready(Ok(())),
        }))
    }

    fn poll_landing(
        &self,
        rank: Rank,
        started: usize,
        context: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        let mut origin = match self.0.origin.try_lock() {
            Ok(origin) => origin,
            Err(TryLockError::Poisoned(origin)) => origin.into_inner(),
            // The holder may be this very thread, waiting for room and polling tasks meanwhile.
            Err(TryLockError::WouldBlock) => {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
        };
        let mut sender = origin.links.to(&self.0.comm, rank);
        match sender.have_landed(started) {
            true => Poll::Ready(sender.take_error()),
            false => sender.wake_on_landing(started, context),
        }
    }

    /// Gives the number of flights to the target up to the access's last, if it has any.
    unsafe fn issue(&self, access: &Access, target: Target) -> Result<Option<usize>> {
        let rank = target.rank;
        if rank == PROC_NULL {
            return Ok(None);
        }
        self.group().check_rank("target_rank", rank)?;
        let member = &self.0.members[rank as usize];
        // SAFETY: passed on from the caller.
        let checked = unsafe { Checked::new(access, target, member.unit) }?;
        let span = checked.place.span();
        let is_empty =
            checked.size() == 0 || checked.place.payload == 0 && checked.result.is_none();
        if !is_empty && self.flavor() != Flavor::Dynamic && !member.contains(&span) {
            let size = member.size;
            return Err(error!(
                RmaRange,
                "target_disp and target_count reach the bytes {span:?} of rank {rank}, which has {size} in the window"
            ));
        }
        let mut origin = self.origin();
        origin.epochs.admit(rank)?;
        if is_empty {
            return Ok(None);
        }
        let mut sender = origin.links.to(&self.0.comm, rank);
        sender.limit(MOST_FLIGHTS);
        let started = sender.link.started;
        // SAFETY: the buffers outlast the flights, and the place lies within the member's memory.
        unsafe {
            if !checked.take_short_cut(member, &mut sender)? {
                checked.send(&mut sender)?;
            }
        }
        let started = Some(sender.link.started).filter(|&now| now > started);
        // MPI asks for a flush, but queue locks such as mpi4py's reset their own word and at once
        // name it to another rank, whose write must not overtake the reset.
        if rank == self.0.comm.rank() && sender.link.is_unconfirmed && origin.epochs.is_passive() {
            drop(origin);
            return self.finish_at_targets(&[rank]).map(|()| None);
        }
        Ok(started)
    }
}

impl<'a> Checked<'a> {
    /// # Safety
    /// As for [`Data::new`], for the access's buffers.
    unsafe fn new(access: &'a Access, target: Target, unit: usize) -> Result<Self> {
        // SAFETY: passed on from the caller.
        let data = |region: &'a Region| unsafe { Data::new(region.buffer()) };
        let nothing = Data::nothing();
        let (action, payload, result) = match access {
            Access::Put(origin) => (Action::Put, [data(origin), nothing], None),
            Access::Get(result) => (Action::Get, [nothing; 2], Some(data(result))),
            Access::Accumulate(origin, op) => {
                let op = check_op(op, &target, [Some(origin), None])?;
                (
                    Action::Accumulate { op, fetch: false },
                    [data(origin), nothing],
                    None,
                )
            }
            Access::GetAccumulate { origin, result, op } => {
                let origin = origin.as_ref().filter(|_| *op != Op::NO_OP);
                let op = check_op(op, &target, [origin, Some(result)])?;
                let payload = [origin.map_or(nothing, data), nothing];
                (
                    Action::Accumulate { op, fetch: true },
                    payload,
                    Some(data(result)),
                )
            }
            Access::CompareAndSwap {
                origin,
                compare,
                result,
            } => {
                check_swap(&target, [origin, compare, result])?;
                (
                    Action::CompareAndSwap,
                    [data(origin), data(compare)],
                    Some(data(result)),
                )
            }
        };
        let place = Place {
            offset: target
                .displacement
                .saturating_mul(unit.try_into().unwrap_or(isize::MAX)),
            count: target.count,
            datatype: target.datatype,
            payload: payload[0].size().saturating_add(payload[1].size()),
        };
        let checked = Self {
            action,
            payload,
            result,
            place,
        };
        check_room(
            "the origin",
            payload[0].size(),
            "the target",
            checked.size(),
        )?;
        if let Some(result) = result {
            check_room("the target", checked.size(), "the origin", result.size())?;
        }
        Ok(checked)
    }

    /// The packed size of the target's data.
    fn size(&self) -> usize {
        self.place.count.saturating_mul(self.place.datatype.size())
    }

    /// Does a put or get without the target's help, if there is a way.
    unsafe fn take_short_cut(&self, member: &Member, sender: &mut Sender) -> Result<bool> {
        let Place {
            offset,
            count,
            ref datatype,
            ..
        } = self.place;
        let (puts, own) = match (self.action, self.result) {
            (Action::Put, _) => (true, self.payload[0]),
            (Action::Get, Some(result)) => (false, result),
            _ => return Ok(false),
        };
        if let Some(base) = member.address {
            let address = std::ptr::with_exposed_provenance::<u8>(base.wrapping_add_signed(offset));
            // SAFETY: the place lies within memory that is mapped for as long as the window lives.
            let theirs = unsafe { Data::new(Buffer::new(address, count, datatype)) };
            return if puts {
                own.copy_to(theirs)
            } else {
                theirs.copy_to(own)
            }
            .map(|()| true);
        }
        let size = own.size().min(self.size());
        // Within a host, the mtl's way is a system call, which costs more than a short message.
        if member.key.is_empty()
            || sender.link.lacks_rdma
            || size <= wire::INBOX_BYTES && sender.is_near()
        {
            return Ok(false);
        }
        let (Some(own), Some(start)) = (own.contiguous(), datatype.single_run(count)) else {
            return Ok(false);
        };
        let rdma = Rdma {
            puts,
            bytes: Buffer::bytes(own, size),
            offset: offset + start,
        };
        // SAFETY: passed on from the caller.
        unsafe { sender.start(Errand::Rdma(rdma, &member.key), wire::PAYLOAD) }.map(|()| true)
    }

    unsafe fn send(self, sender: &mut Sender) -> Result<()> {
        let size = self.size();
        let Self {
            action,
            payload,
            result,
            mut place,
        } = self;
        if let (Action::Put | Action::Get, Some(start)) =
            (action, place.datatype.single_run(place.count))
        {
            // Plain bytes spare the target from rebuilding a datatype.
            let (offset, datatype) = (
                place.offset.saturating_add(start),
                Predefined::Byte.datatype().clone(),
            );
            place = Place {
                offset,
                count: size,
                datatype,
                ..place
            };
        }
        let (pieces, is_empty) = (place.pieces(), place.payload == 0);
        let has_gone = sender.request(&Request::Access(action, place), &payload)? || is_empty;
        // A fetch is answered before its operand is applied.
        sender.link.is_unconfirmed |= !is_empty;
        // SAFETY: the caller vouches for the buffers until the flights are done.
        unsafe {
            if let Some(result) = result {
                sender.start(Errand::Receive(*result, size), wire::REPLY)?;
            }
            match (action, payload[0].as_bytes()) {
                _ if has_gone => Ok(()),
                (Action::Put, _) => sender.start(Errand::Send(*payload[0]), wire::PAYLOAD),
                (_, Some(bytes)) => { pieces }.try_for_each(|piece| {
                    sender.start(Errand::Send(*bytes.items(piece)), wire::PAYLOAD)
                }),
                (_, None) => { pieces }.try_for_each(|piece| {
                    sender.limit(PACKED_PIECES);
                    let mut packed = vec![0; piece.len()];
                    payload[0].read(piece.start, &mut packed);
                    sender.send_owned(packed, wire::PAYLOAD)
                }),
            }
        }
    }
}

fn check_room(source: &str, size: usize, destination: &str, room: usize) -> Result<()> {
    match size <= room {
        true => Ok(()),
        false => Err(error!(
            Truncate,
            "{source} has {size} bytes of data, but {destination} has room for only {room}"
        )),
    }
}

/// An accumulate's operation must be predefined, and all its data of one type that suits it.
fn check_op(op: &Op, target: &Target, regions: [Option<&Region>; 2]) -> Result<Builtin> {
    let op = op.builtin().ok_or_else(|| {
        error!(
            Op,
            "op is a user's operation, but a window takes only predefined ones"
        )
    })?;
    if target.count == 0 || target.datatype.size() == 0 {
        return Ok(op);
    }
    let storage = |datatype: &Datatype| {
        datatype
            .element()
            .map(|element| (element.scalar(), element.datatype().size()))
    };
    for region in regions
        .into_iter()
        .flatten()
        .filter(|region| region.buffer().size() > 0)
    {
        if storage(&region.datatype) != storage(&target.datatype) {
            let (own, theirs) = (&region.datatype, &target.datatype);
            return Err(error!(
                Type,
                "the origin's {own:?} and the target's {theirs:?} are not made of the same predefined type"
            ));
        }
    }
    match op {
        Builtin::Replace | Builtin::Keep => Ok(op),
        _ => Kernel::new(op, &target.datatype).map(|_| op),
    }
}

/// Only types whose values are equal when their bytes are can be compared.
fn check_swap(target: &Target, regions: [&Region; 3]) -> Result<()> {
    let datatype = &target.datatype;
    let category = datatype.predefined().map(Predefined::category);
    if matches!(
        category,
        None | Some(Category::Float | Category::Complex | Category::Pair)
    ) {
        return Err(error!(
            Type,
            "datatype is {datatype:?}, but compare-and-swap takes an integer, a truth value or a byte"
        ));
    }
    match target.count == 1
        && regions
            .iter()
            .all(|region| region.buffer().size() == datatype.size())
    {
        true => Ok(()),
        false => Err(error!(Count, "compare-and-swap takes exactly one element")),
    }
}
