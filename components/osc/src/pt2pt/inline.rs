//! An operation whose data is in its batch, at the target.

use mica_datatype::Result;

use super::wire::{self, Reply};
use crate::accumulate::apply_plainly;
use crate::exposure::Exposure;
use crate::operation::{Action, Place};

/// What became of an operation.
pub enum Outcome {
    Done,
    /// It is out of range or malformed, and has changed nothing.
    Refused,
    /// This rank holds the accumulate lock; nothing has happened yet.
    Locked(usize),
}

/// Does an operation, and adds what it fetches to the batch of `replies`, which has its header.
/// With `announces_span`, a fetching atomic also tells the origin the atomic span.
pub fn serve(
    exposure: &Exposure,
    (action, place, operand): (Action, &Place, &[u8]),
    announces_span: bool,
    replies: &mut Vec<u8>,
) -> Result<Outcome> {
    let size = place.size();
    let fits =
        place.takes(action, operand.len()) && (!action.fetches() || size < wire::LONGEST_BATCH);
    let Some(data) = exposure.locate(place).filter(|_| fits) else {
        if action.fetches() {
            wire::emit(&Reply::Data(0), replies);
        }
        return Ok(Outcome::Refused);
    };
    let lock = || {
        exposure
            .accumulate_lock(exposure.rank)
            .try_lock(exposure.rank)
    };
    let guard = match action.is_atomic().then(lock).transpose() {
        Ok(guard) => guard,
        Err(holder) => return Ok(Outcome::Locked(holder)),
    };
    let mut result = &mut [][..];
    if action.fetches() {
        wire::emit(&Reply::Data(size), replies);
        let start = replies.len();
        replies.resize(start + size, 0);
        result = &mut replies[start..];
    }
    let Some(guard) = guard else {
        return apply_plainly(action, (data, 0), operand, result).map(|()| Outcome::Done);
    };
    (exposure.policy).apply(&guard, action, (data, 0), operand, result)?;
    // Origins can tell an aligned word only by its offset.
    if announces_span && action.fetches() && exposure.base.is_multiple_of(size_of::<u64>()) {
        let (span, base) = (guard.span(), exposure.base - exposure.policy.anchor);
        let offsets = span.start.saturating_sub(base)..span.end.saturating_sub(base);
        wire::emit(&Reply::AtomicSpan(offsets), replies);
    }
    Ok(Outcome::Done)
}
