//! Accumulates and atomics on memory that this process maps. Every route ends here or holds the
//! same [lock], so those of one window are atomic with respect to each other.

pub mod element;
pub mod lock;

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use mica_datatype::data::Data;
use mica_datatype::op::{Builtin, Kernel};
use mica_datatype::raw::Buffer;
use mica_datatype::{Datatype, Predefined, Result, error};
use mica_engine::{Engine, PeerId};

use crate::operation::Action;
use element::{Update, is_word};
use lock::AccumulateLock;

pub type Lock<'a> = AccumulateLock<'a, AtomicU64>;
pub type Guard<'a> = lock::Guard<'a, AtomicU64>;

/// How long a waiter sleeps between looks at a lock whose holder is not running.
const NAP: Duration = Duration::from_micros(100);

/// Waits for `lock`, as `rank` of `peers`. It fails if the holder has died.
#[inline(always)]
pub fn acquire<'a>(
    lock: &Lock<'a>,
    engine: &Engine,
    peers: &[PeerId],
    rank: usize,
) -> Result<Guard<'a>> {
    #[cold]
    fn wait(lock: &Lock, engine: &Engine, holder: Option<&PeerId>) -> Result<()> {
        let is_open = engine.wait_at_most(NAP, || lock.is_open());
        let loss = holder
            .filter(|_| !is_open)
            .and_then(|&it| engine.loss_of(it));
        loss.map_or(Ok(()), |cause| Err(cause.into()))
    }
    loop {
        match lock.try_lock(rank) {
            Ok(guard) => return Ok(guard),
            Err(holder) => wait(lock, engine, peers.get(holder))?,
        }
    }
}

/// How a window uses the atomic span.
#[derive(Clone, Copy)]
pub struct Policy {
    /// The address from which positions count.
    pub anchor: usize,
    /// See [`lock::Guard::widen`]. `None` keeps the span empty, for a window in which origins
    /// accumulate by get and put.
    pub span_limit: Option<usize>,
}

impl Policy {
    /// Applies an atomic `action` to the packed bytes of `target` from `start` on. `result` is empty
    /// unless the action fetches; `operand` may be shorter than it.
    #[inline]
    pub fn apply(
        self,
        guard: &Guard,
        action: Action,
        (target, start): (Data, usize),
        operand: &[u8],
        result: &mut [u8],
    ) -> Result<()> {
        let element = target.datatype.element().map(Predefined::datatype);
        let size = element.filter(|it| it.is_contiguous()).map(|it| it.size());
        let single = target.contiguous().filter(|_| Some(target.size()) == size);
        match (single, self.span_limit) {
            (Some(address), Some(limit)) if is_word(address.addr(), target.size()) => {
                guard.widen(address.addr() - self.anchor, limit);
            }
            _ => guard.note_long_accumulate(),
        }
        let span = guard.span();
        let span = self.anchor + span.start..self.anchor + span.end;
        match size.filter(|_| !span.is_empty()) {
            Some(size) => apply_around(span, size, action, (target, start), operand, result),
            None => apply_plainly(action, (target, start), operand, result),
        }
    }
}

/// Applies `action` with ordinary loads and stores; otherwise like [`Policy::apply`].
#[inline]
pub fn apply_plainly(
    action: Action,
    (target, start): (Data, usize),
    operand: &[u8],
    result: &mut [u8],
) -> Result<()> {
    apply_as(action, target.datatype, (target, start), operand, result)
}

/// The same, for a `target` whose packed bytes are those of items of `datatype`.
#[inline]
pub fn apply_as(
    action: Action,
    datatype: &Datatype,
    (target, start): (Data, usize),
    operand: &[u8],
    result: &mut [u8],
) -> Result<()> {
    if !result.is_empty() {
        target.read(start, result);
    }
    match action {
        _ if operand.is_empty() => {}
        Action::Get => {}
        Action::Put => target.write(start, operand),
        Action::CompareAndSwap => {
            let (new, expected) = operand.split_at(result.len());
            if result == expected {
                target.write(start, new);
            }
        }
        Action::Accumulate(op) | Action::GetAccumulate(op) => match op {
            Builtin::Keep => {}
            Builtin::Replace => target.write(start, operand),
            _ => Kernel::new(op, datatype)?.accumulate(operand, target, start),
        },
    }
    Ok(())
}

/// Uses atomic instructions on the elements, of `size` bytes, whose addresses lie in `span`.
fn apply_around(
    span: Range<usize>,
    size: usize,
    action: Action,
    (target, start): (Data, usize),
    operand: &[u8],
    result: &mut [u8],
) -> Result<()> {
    let update = match action {
        Action::Accumulate(op) | Action::GetAccumulate(op) => Update::find(op, target.datatype)
            .ok_or_else(|| error!(Op, "the operation is not defined on {:?}", target.datatype))?,
        _ => Update::CompareAndSwap(operand[size..].as_ptr()),
    };
    let is_swap = matches!(action, Action::CompareAndSwap);
    let length = if is_swap {
        size
    } else {
        operand.len().max(result.len())
    };
    let element = target.datatype.element().unwrap_or(Predefined::Byte);
    let (mut done, mut outcome) = (0, Ok(()));
    let mut apply_to_run = |run: *mut u8, length: usize| {
        let clamp = |bound: usize| bound.saturating_sub(run.addr()).min(length);
        let inside = match is_word(run.addr(), size) {
            true => clamp(span.start)..clamp(span.end),
            false => 0..0,
        };
        let within =
            |part: &Range<usize>, all| (done + part.start).min(all)..(done + part.end).min(all);
        for part in [0..inside.start, inside.end..length] {
            if !part.is_empty() {
                let items = Buffer::new(
                    run.wrapping_add(part.start),
                    part.len() / size,
                    element.datatype(),
                );
                let operand = if is_swap {
                    operand
                } else {
                    &operand[within(&part, operand.len())]
                };
                let fetched = within(&part, result.len());
                // SAFETY: the part lies within the target.
                let items = unsafe { Data::new(items) };
                let applied = apply_plainly(action, (items, 0), operand, &mut result[fetched]);
                outcome = outcome.clone().and(applied);
            }
        }
        for at in inside.step_by(size) {
            let fetched = result.get_mut(done + at..done + at + size);
            let fetched = fetched.map_or(std::ptr::null_mut(), <[u8]>::as_mut_ptr);
            let (update, operand) = match operand.get(done + at..done + at + size) {
                Some(operand) => (update, operand.as_ptr()),
                None => (Update::Keep, std::ptr::null()),
            };
            // SAFETY: the element is an aligned word of the target; the slices were just cut to it.
            unsafe { update.apply(size, run.add(at), operand, fetched) };
        }
        done += length;
    };
    assert!(start + length <= target.size());
    match target.contiguous() {
        Some(first) => apply_to_run(first.wrapping_add(start), length),
        None => target.datatype.walk(start..start + length, &mut |runs| {
            for offset in runs.offsets() {
                apply_to_run(target.address.wrapping_offset(offset), runs.length);
            }
        }),
    }
    outcome
}
