//! A pattern has one of four *shapes*, by which of source and tag are wildcards. A message fits
//! exactly one pattern of each shape, so four look-ups at most find any match.

use crate::PeerId;
use crate::mtl::{ANY_TAG, Envelope};

pub const SHAPES: usize = 4;
/// The shape without wildcards.
pub const EXACT: usize = 0;

#[inline]
pub fn shape_of(pattern: &Envelope) -> usize {
    usize::from(pattern.peer == PeerId::ANY) | usize::from(pattern.tag == ANY_TAG) << 1
}

/// The one pattern of this shape that the message fits.
#[inline]
pub fn pattern_of(message: &Envelope, shape: usize) -> Envelope {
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
