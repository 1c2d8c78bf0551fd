//! The two queues of MPI's matching, hashed so that their cost does not grow with their length.
//!
//! A pattern has one of four *shapes*, by which of source and tag are wildcards. A message fits
//! exactly one pattern of each shape, so four look-ups at most find any match.

mod index;
mod posted;
mod unexpected;

use mica_framework::PeerId;
use mica_framework::mtl::{ANY_TAG, Envelope};
pub use posted::Posted;
pub use unexpected::{Body, Message, Unexpected};

const SHAPES: usize = 4;
/// The shape without wildcards.
const EXACT: usize = 0;

#[inline]
fn shape_of(pattern: &Envelope) -> usize {
    usize::from(pattern.peer == PeerId::ANY) | usize::from(pattern.tag == ANY_TAG) << 1
}

/// The one pattern of this shape that the message fits.
#[inline]
fn pattern_of(message: &Envelope, shape: usize) -> Envelope {
    Envelope {
        context: message.context,
        peer: if shape & 1 == 0 {
            message.peer
        } else {
            PeerId::ANY
        },
        tag: if shape & 2 == 0 { message.tag } else { ANY_TAG },
    }
}
