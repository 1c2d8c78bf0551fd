//! The messages between an origin and a target.
//!
//! A request is one message: a [`Request`], then its payload if both fit the target's inbox. A
//! longer payload follows in messages of its own. Replies need no names, since an origin posts its
//! receives in the order of its requests, and a target answers in that order.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::locks::Mode;
use crate::error::error;
use crate::op::Builtin;
use crate::{Datatype, Result, Tag};

/// To a target: a [`Request`].
pub const REQUEST: Tag = 0;
/// To a target: what did not fit its request.
pub const PAYLOAD: Tag = 1;
/// To an origin: the data that it asked for, or none if it was refused; or a confirmation.
pub const REPLY: Tag = 2;
/// To an origin: the target has posted an exposure epoch.
pub const POSTED: Tag = 3;

/// To an origin: it has the lock, or with one byte, it has withdrawn. This may come long after replies
/// to later requests.
pub fn grant_tag(mode: Mode) -> Tag {
    match mode {
        Mode::Local(_) => 4,
        Mode::Global(_) => 5,
    }
}

/// The longest request.
pub const INBOX_BYTES: usize = 4 << 10;
/// The longest description of a target's datatype.
pub const DESCRIPTION_BYTES: usize = 1 << 30;
const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Access(Action, Place),
    Lock(Mode),
    /// The origin has waited for that lock for so many milliseconds.
    Insist(Mode, u64),
    /// The origin no longer wants the target's own lock, unless that is granted already.
    Withdraw,
    /// From the keeper of the global lock: give it back once no epoch needs it.
    Recall,
    /// Gives the global lock up.
    Return,
    /// Gives the target's own lock up, and is then a [`Confirm`](Self::Confirm).
    Unlock,
    /// Asks for one byte: whether an access has been refused since the last confirmation.
    Confirm,
    /// The origin has ended its access epoch.
    Complete,
    /// A request of this many bytes follows as a payload.
    Long(usize),
    /// From the target's own process: the window is freed.
    Stop,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Action {
    Put,
    Get,
    Accumulate {
        op: Builtin,
        fetch: bool,
    },
    /// The payload is the new value, then the expected one.
    CompareAndSwap,
}

/// The target's side of an access.
#[derive(Debug, Serialize, Deserialize)]
pub struct Place {
    /// In bytes from the window's base.
    pub offset: isize,
    pub count: usize,
    pub datatype: Datatype,
    /// The packed size of the origin's payload.
    pub payload: usize,
}

impl Action {
    pub fn has_reply(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate { fetch: false, .. })
    }
}

impl Place {
    /// The bytes that it reaches, from the window's base. A bound that overflows saturates.
    pub fn span(&self) -> Range<isize> {
        let span = self.datatype.span(self.count);
        self.offset.saturating_add(span.start)..self.offset.saturating_add(span.end)
    }

    /// The pieces, of whole elements, in which the payload of a long accumulate follows.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let element = self
            .datatype
            .element()
            .map_or(1, |element| element.datatype().size());
        let (piece, end) = (PIECE_BYTES - PIECE_BYTES % element, self.payload);
        (0..end)
            .step_by(piece)
            .map(move |start| start..end.min(start + piece))
    }
}

impl Request {
    /// Replaces the contents of `message`.
    pub fn emit(&self, message: &mut Vec<u8>) {
        message.clear();
        postcard::to_io(self, message).expect("every part of a request has a known length");
    }

    /// The request at the start of `message`, and what comes after it.
    pub fn parse(message: &[u8]) -> Result<(Self, &[u8])> {
        postcard::take_from_bytes(message)
            .map_err(|cause| error!(Intern, "a request to a window is malformed: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Predefined;

    fn put(datatype: Datatype, payload: usize) -> Request {
        Request::Access(
            Action::Put,
            Place {
                offset: 8,
                count: 2,
                datatype,
                payload,
            },
        )
    }

    #[test]
    fn a_small_put_has_a_header_of_seven_bytes() {
        let mut message = vec![9];
        put(Predefined::Char.datatype().clone(), 2).emit(&mut message);
        assert_eq!(message, [0, 0, 16, 2, 0, 0, 2]);
        message.extend(b"hi");
        assert_eq!(Request::parse(&message).unwrap().1, b"hi");
    }

    #[test]
    fn pieces_never_cut_an_element() {
        let datatype = Predefined::DoubleInt.datatype().clone();
        let place = Place {
            offset: 0,
            count: 20_000,
            datatype,
            payload: 240_000,
        };
        assert!(place.pieces().all(|piece| piece.len() % 12 == 0));
        assert_eq!(
            place.pieces().map(|piece| piece.len()).sum::<usize>(),
            240_000
        );
    }
}
