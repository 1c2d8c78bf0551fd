//! The messages between origins and targets.
//!
//! A message is a [`Header`] and a batch of records, all of one class. Each process has one receive
//! open for those of all its windows. Data above the inline limit goes in messages of its own,
//! which need no names: both sides start them in the order of the requests.

use std::ops::Range;

use mica_datatype::{Result, Tag, error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lock_queue::Mode;
use crate::operation::{Action, LockKind, Place};

/// The tag of every batch.
pub const BATCH: Tag = 0;
/// The room for one batch, which the ranges of the parameters keep to.
pub const LONGEST_BATCH: usize = 36 << 10;
/// The longest description of a target's datatype.
pub const LONGEST_DESCRIPTION: usize = 1 << 30;

/// Names a window within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowId {
    /// Small, and used again once the window is freed.
    pub index: u32,
    /// Tells a late message for a freed window from one for its successor.
    pub generation: u32,
}

impl WindowId {
    /// The tag of long data for this window as a target.
    pub fn payload_tag(self) -> Tag {
        (2 * self.index + 1) as Tag
    }

    /// The tag of long data for this window as an origin.
    pub fn reply_tag(self) -> Tag {
        (2 * self.index + 2) as Tag
    }
}

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The receiver's name for the window.
    pub window: WindowId,
    /// The sender's rank in it.
    pub source: u32,
    /// What the records are.
    pub class: Class,
}

/// The kind of a batch's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// [`Request`]s.
    Requests,
    /// [`Request`]s that the origin may take back until the target has claimed this ticket.
    Revocable(u64),
    /// [`Reply`]s.
    Replies,
    /// One [`Signal`].
    Signal,
    /// One revocable [`Request::Access`]: a get whose data goes through the origin's bounce buffer.
    Bounced(u64),
}

/// From an origin to a target, which serves those of one origin in order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// An RMA operation.
    Access {
        /// What to do.
        action: Action,
        /// Where.
        place: Place<'a>,
        /// The packed size of the operand.
        operand: usize,
        /// With `None` the operand follows this record, and a result follows a [`Reply::Data`].
        /// Otherwise both travel apart: an accumulate's in pieces of this size.
        piece: Option<usize>,
    },
    /// Requests of this many bytes travel apart.
    Long(usize),
    /// Takes the target's lock if it is free. If not, the rest of the batch is dropped.
    TryLock(LockKind),
    /// Gives the target's lock up, and is then a [`Confirm`](Self::Confirm).
    Unlock,
    /// Asks for a [`Reply::Confirmed`].
    Confirm,
    /// The origin has ended its PSCW access epoch.
    Complete,
    /// The origin has called a fence. What follows waits until every other origin has too.
    Fence,
}

/// From a target to an origin, in the order of the requests.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// This many bytes follow; none if the operation was refused.
    Data(usize),
    /// All earlier requests have taken effect.
    Confirmed {
        /// Whether one was refused since the last confirmation.
        has_refused: bool,
    },
    /// Answers a [`Request::TryLock`]: whether the origin has the lock.
    Tried(bool),
    /// The target has found a batch that the origin took back.
    Skipped,
    /// The offsets at which the target updates aligned words only by atomic instructions.
    AtomicSpan(Range<usize>),
}

/// What takes effect on arrival, even while earlier requests wait.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Signal {
    /// Queues for a lock.
    Lock(Mode),
    /// The origin has waited for that lock so many times `osc_pt2pt_overtake_after`.
    Insist(Mode, u64),
    /// The origin no longer wants the target's own lock, unless that is granted already.
    Withdraw,
    /// Gives the global lock up.
    Return,
    /// To an origin: it has that lock, or with `false`, it has withdrawn.
    Granted(Mode, bool),
    /// From the home of the global lock: give it back once no epoch needs it.
    Recall,
    /// The target has posted a PSCW exposure epoch.
    Post,
    /// This round of a dissemination barrier.
    Barrier(u8),
}

/// Appends `record` to `batch`.
pub fn emit(record: &impl Serialize, batch: &mut Vec<u8>) {
    let emitted = postcard::serialize_with_flavor(record, Append(batch));
    emitted.expect("every part of a record has a known length")
}

/// Adds byte by byte: a record's fields are so short that a call of `memcpy` would cost more.
struct Append<'b>(&'b mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Takes one record off the front of `batch`.
pub fn parse<R: DeserializeOwned>(batch: &mut &[u8]) -> Result<R> {
    let (record, rest) = postcard::take_from_bytes(batch)
        .map_err(|cause| error!(Intern, "a message to a window is malformed: {cause}"))?;
    *batch = rest;
    Ok(record)
}

/// Takes the `length` bytes of data that follow a record off the front of `batch`.
pub fn take_data<'b>(batch: &mut &'b [u8], length: usize) -> Result<&'b [u8]> {
    let data = batch.split_off(..length);
    data.ok_or_else(|| error!(Intern, "a message to a window ends within its data"))
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use mica_datatype::Predefined;

    use super::*;

    #[test]
    fn a_small_put_has_a_record_of_eight_bytes() {
        let place = Place {
            offset: 8,
            count: 2,
            datatype: Cow::Borrowed(Predefined::Char.datatype()),
        };
        let put = Request::Access {
            action: Action::Put,
            place,
            operand: 2,
            piece: None,
        };
        let mut batch = Vec::new();
        emit(&put, &mut batch);
        assert_eq!(batch, [0, 0, 16, 2, 0, 0, 2, 0]);
        batch.extend(b"hi");
        let mut rest = &batch[..];
        parse::<Request>(&mut rest).unwrap();
        assert!(take_data(&mut rest, 3).is_err());
        assert_eq!(take_data(&mut rest, 2).unwrap(), b"hi");
    }
}
