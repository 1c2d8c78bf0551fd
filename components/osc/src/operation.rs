//! An RMA operation: as the caller gives it, and after its checks (MPI 5.0, section 12.3).

use std::borrow::Cow;
use std::ops::Range;

use mica_datatype::data::Data;
use mica_datatype::datatype::Category;
use mica_datatype::op::{Builtin, Kernel};
use mica_datatype::raw::Buffer;
use mica_datatype::{Datatype, Op, Predefined, Rank, Result, error};
use serde::{Deserialize, Serialize};

/// The largest element of a compare-and-swap.
const LARGEST_SWAP: usize = 16;

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    /// Only holders of an exclusive lock.
    Shared,
    /// Every other holder.
    Exclusive,
}

/// What to do with a target's memory.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// Write this data there.
    Put(Buffer<'a>),
    /// Read it into here.
    Get(Buffer<'a>),
    /// Combine data into it, atomically for each element.
    Accumulate {
        /// The operand, which [`Op::NO_OP`] does not need.
        origin: Option<Buffer<'a>>,
        /// Where the old contents go, if they are wanted.
        result: Option<Buffer<'a>>,
        /// A predefined operation.
        op: &'a Op,
    },
    /// Atomically replace one element if it has an expected value.
    CompareAndSwap {
        /// The new value.
        origin: Buffer<'a>,
        /// The expected value.
        compare: Buffer<'a>,
        /// Where the old value goes.
        result: Buffer<'a>,
    },
}

impl Access<'_> {
    /// Fails if one of its buffers is in device memory.
    pub(crate) fn require_host(&self) -> Result<()> {
        let buffers = match *self {
            Self::Put(it) | Self::Get(it) => [Some(it), None, None],
            Self::Accumulate { origin, result, .. } => [origin, result, None],
            Self::CompareAndSwap {
                origin,
                compare,
                result,
            } => [origin, compare, result].map(Some),
        };
        (buffers.iter().flatten())
            .try_for_each(|it| it.require_host("the buffer of a one-sided call"))
    }
}

/// Some of a process's memory in a window.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The process, or `PROC_NULL`.
    pub rank: Rank,
    /// Where the data starts, in that process's units; an address in a dynamic window.
    pub displacement: isize,
    /// The number of items.
    pub count: usize,
    /// What an item is.
    pub datatype: &'a Datatype,
}

/// The kind of an operation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are named as in MPI")]
pub enum Action {
    Put,
    Get,
    Accumulate(Builtin),
    GetAccumulate(Builtin),
    /// The operand is the new value, then the expected one.
    CompareAndSwap,
}

impl Action {
    /// Whether data comes back.
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(_))
    }

    /// Whether it must be atomic for each element.
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }
}

/// The target's side of an operation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place<'a> {
    /// In bytes from the window's base.
    pub offset: isize,
    /// The number of items.
    pub count: usize,
    /// What an item is.
    pub datatype: Cow<'a, Datatype>,
}

impl Place<'_> {
    /// The number of packed bytes.
    pub fn size(&self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    /// The bytes that it reaches, from the window's base. A bound that overflows saturates.
    pub fn span(&self) -> Range<isize> {
        let span = match self.datatype.is_contiguous() {
            true => 0..self.size().try_into().unwrap_or(isize::MAX),
            false => self.datatype.span(self.count),
        };
        self.offset.saturating_add(span.start)..self.offset.saturating_add(span.end)
    }

    /// Whether it lies in a window of `size` bytes.
    pub fn is_within(&self, size: usize) -> bool {
        let span = self.span();
        span.start >= 0 && span.end as usize <= size
    }

    /// Whether an operand of `length` bytes is well formed for `action` here.
    pub(crate) fn takes(&self, action: Action, length: usize) -> bool {
        let element = self.datatype.element().filter(|_| action.is_atomic());
        let is_whole = element.is_none_or(|it| length.is_multiple_of(it.datatype().size()));
        match action {
            Action::CompareAndSwap => {
                let is_one =
                    self.count == 1 && self.datatype.predefined().is_some_and(is_comparable);
                is_one && length == 2 * self.size()
            }
            _ => is_whole && length <= self.size(),
        }
    }

    /// The same place, free of the caller's datatype.
    pub fn into_owned(self) -> Place<'static> {
        Place {
            offset: self.offset,
            count: self.count,
            datatype: Cow::Owned(self.datatype.into_owned()),
        }
    }

    /// The place in the window that starts at `base`.
    ///
    /// # Safety
    /// It lies within that window's memory, which stays valid while the result is used.
    pub(crate) unsafe fn at(&self, base: usize) -> Data<'_> {
        let address =
            std::ptr::with_exposed_provenance::<u8>(base.wrapping_add_signed(self.offset));
        // SAFETY: the items at this offset are the window's memory.
        unsafe { Data::new(Buffer::new(address, self.count, &self.datatype)) }
    }

    /// Describes a single run of bytes by a predefined type, which no target has to rebuild.
    fn simplify(&mut self, action: Action) {
        let element = match action.is_atomic() {
            true => self.datatype.element(),
            false => Some(Predefined::Byte),
        };
        let element = element.map(Predefined::datatype);
        if self.datatype.predefined().is_none()
            && let Some(element) = element.filter(|it| it.is_contiguous())
            && let Some(start) = self.datatype.single_run(self.count)
        {
            self.offset = self.offset.saturating_add(start);
            self.count = self.size() / element.size();
            self.datatype = Cow::Borrowed(element);
        }
    }

    /// Divides the first `length` packed bytes into pieces of whole elements, of about `piece` bytes.
    pub(crate) fn pieces(
        &self,
        length: usize,
        piece: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let element = self.datatype.element().map_or(1, |it| it.datatype().size());
        let piece = (piece - piece % element).max(element);
        let starts = (0..length).step_by(piece);
        starts.map(move |start| start..length.min(start.saturating_add(piece)))
    }
}

/// The part of `piece` that an operand of `length` bytes covers. It may be shorter than its target.
pub fn covered(piece: &Range<usize>, length: usize) -> Range<usize> {
    piece.start.min(length)..piece.end.min(length)
}

/// An operation that has passed its checks. Its buffers stay valid until it is complete at the
/// origin, which may be long after `'a`.
pub struct Operation<'a> {
    pub action: Action,
    pub place: Place<'a>,
    /// What the origin sends; it may be empty.
    pub operand: Data<'a>,
    /// Where fetched data goes.
    pub result: Option<Data<'a>>,
    /// Only the `unsafe` constructors make one.
    _promise: (),
}

impl<'a> Operation<'a> {
    /// `unit` is the target's. `pair` is room for the two operands of a compare-and-swap.
    ///
    /// # Safety
    /// The access's buffers are valid until the operation is complete.
    #[inline]
    pub unsafe fn new(
        access: Access<'a>,
        target: Target<'a>,
        unit: usize,
        pair: &'a mut [u8; 2 * LARGEST_SWAP],
    ) -> Result<Self> {
        // SAFETY: the buffers outlast every use of the operation.
        let data = |buffer| unsafe { Data::new(buffer) };
        let (action, origin, result) = match access {
            Access::Put(origin) => (Action::Put, Some(origin), None),
            Access::Get(result) => (Action::Get, None, Some(result)),
            Access::Accumulate { origin, result, op } => {
                let origin = origin.filter(|_| *op != Op::NO_OP);
                let op = check_op(op, target, [origin, result])?;
                match result {
                    Some(_) => (Action::GetAccumulate(op), origin, result),
                    None => (Action::Accumulate(op), origin, result),
                }
            }
            Access::CompareAndSwap {
                origin,
                compare,
                result,
            } => {
                check_swap(target, [origin, compare, result])?;
                (Action::CompareAndSwap, None, Some(result))
            }
        };
        let unit = unit.try_into().unwrap_or(isize::MAX);
        let mut place = Place {
            offset: target.displacement.saturating_mul(unit),
            count: target.count,
            datatype: Cow::Borrowed(target.datatype),
        };
        let (size, mut operand) = (place.size(), origin.map_or(Data::nothing(), data));
        check_room("the origin", operand.size(), "the target", size)?;
        if let Some(result) = result {
            check_room("the target", size, "the origin", result.size())?;
        }
        if let Access::CompareAndSwap {
            origin, compare, ..
        } = access
        {
            data(origin).read(0, &mut pair[..size]);
            data(compare).read(0, &mut pair[size..2 * size]);
            operand = Data::of(&mut pair[..2 * size]);
        }
        place.simplify(action);
        Ok(Self {
            action,
            place,
            operand,
            result: result.map(data),
            _promise: (),
        })
    }

    /// An operation that was checked before, to be done by another route.
    ///
    /// # Safety
    /// The buffers are valid until it is complete. An operand within the inline limit is needed
    /// only until it has been issued.
    pub unsafe fn again(
        action: Action,
        place: Place<'a>,
        operand: Buffer<'a>,
        result: Option<Buffer<'a>>,
    ) -> Self {
        // SAFETY: they outlast every use of the operation.
        let data = |buffer| unsafe { Data::new(buffer) };
        Self {
            action,
            place,
            operand: data(operand),
            result: result.map(data),
            _promise: (),
        }
    }

    /// The packed bytes of the target that it reads or writes.
    pub fn length(&self) -> usize {
        match self.result {
            Some(_) => self.place.size(),
            None => self.operand.size(),
        }
    }

    /// Some of the bytes of a get, if both its sides are contiguous.
    pub fn part_of_get(&self, bytes: Range<usize>) -> Option<Self> {
        let is_plain = matches!(self.action, Action::Get) && self.place.datatype.is_contiguous();
        let start = self.result?.contiguous();
        let start = start.filter(|_| is_plain && bytes.end <= self.length())?;
        let own = Buffer::bytes(start.wrapping_add(bytes.start), bytes.len());
        let place = Place {
            offset: self.place.offset.saturating_add_unsigned(bytes.start),
            count: bytes.len(),
            datatype: Cow::Borrowed(Predefined::Byte.datatype()),
        };
        // SAFETY: they are some of this operation's own bytes.
        Some(unsafe { Self::again(Action::Get, place, *Data::nothing(), Some(own)) })
    }

    /// Calls `apply` for each piece, with its start in the packed bytes, its packed operand, and room
    /// for its packed result. Contiguous buffers are used in place.
    pub fn for_each_piece(
        &self,
        piece: usize,
        mut apply: impl FnMut(usize, &[u8], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut packed, mut fetched) = (Vec::new(), Vec::new());
        for piece in self.place.pieces(self.length(), piece) {
            let part = match self.action {
                Action::CompareAndSwap => 0..self.operand.size(),
                _ => covered(&piece, self.operand.size()),
            };
            let in_place = self.result.and_then(|it| it.contiguous());
            // A result may take the place of its own operand.
            let is_apart = |it: &&[u8]| in_place.is_none_or(|at| at.cast_const() != it.as_ptr());
            let operand = match self.operand.as_slice().filter(is_apart) {
                Some(bytes) => &bytes[part],
                None => {
                    packed.resize(part.len(), 0);
                    self.operand.read(part.start, &mut packed);
                    &packed
                }
            };
            match (self.result, in_place) {
                (None, _) => apply(piece.start, operand, &mut [])?,
                (_, Some(start)) => {
                    // SAFETY: the result is valid to write, and has room for `length` bytes.
                    let room = unsafe {
                        std::slice::from_raw_parts_mut(start.add(piece.start), piece.len())
                    };
                    apply(piece.start, operand, room)?;
                }
                (Some(result), None) => {
                    fetched.resize(piece.len(), 0);
                    apply(piece.start, operand, &mut fetched)?;
                    result.write(piece.start, &fetched);
                }
            }
        }
        Ok(())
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
fn check_op(op: &Op, target: Target, buffers: [Option<Buffer>; 2]) -> Result<Builtin> {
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
        let element = datatype.element()?;
        Some((element.scalar(), element.datatype().size()))
    };
    for buffer in buffers.into_iter().flatten().filter(|it| it.size() > 0) {
        let (own, theirs) = (buffer.datatype, target.datatype);
        if own != theirs && storage(own) != storage(theirs) {
            return Err(error!(
                Type,
                "the origin's {own:?} and the target's {theirs:?} are not made of the same predefined type"
            ));
        }
    }
    match op {
        Builtin::Replace | Builtin::Keep => Ok(op),
        _ => Kernel::new(op, target.datatype).map(|_| op),
    }
}

/// Whether values of the type are equal exactly when their bytes are.
#[inline(always)]
pub fn is_comparable(element: Predefined) -> bool {
    !matches!(
        element.category(),
        Category::Float | Category::Complex | Category::Pair
    )
}

fn check_swap(target: Target, buffers: [Buffer; 3]) -> Result<()> {
    let datatype = target.datatype;
    if !datatype.predefined().is_some_and(is_comparable) {
        return Err(error!(
            Type,
            "datatype is {datatype:?}, but compare-and-swap takes an integer, a truth value or a byte"
        ));
    }
    match target.count == 1 && buffers.iter().all(|it| it.size() == datatype.size()) {
        true => Ok(()),
        false => Err(error!(Count, "compare-and-swap takes exactly one element")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_never_cut_an_element() {
        let place = Place {
            offset: 0,
            count: 20_000,
            datatype: Cow::Borrowed(Predefined::DoubleInt.datatype()),
        };
        for piece in [1, 64, 65_536, usize::MAX] {
            let lengths = Vec::from_iter(place.pieces(240_000, piece).map(|it| it.len()));
            assert!(lengths.iter().all(|length| length % 12 == 0));
            assert_eq!(lengths.iter().sum::<usize>(), 240_000);
        }
    }
}
