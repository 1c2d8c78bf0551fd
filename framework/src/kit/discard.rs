//! Progress in a btl that is being dropped, and so has no mtl to deliver to.

use crate::btl::Receiver;
use crate::btl::prelude::*;

/// Runs `work` with an inbox that discards all that it is given.
pub fn discarding<T>(work: impl FnOnce(&mut Inbox<'_>) -> T) -> T {
    Inbox::with(&mut Nobody, work)
}

struct Nobody;

impl Receiver for Nobody {
    fn deliver(&mut self, _: PeerId, _: Header, _: &[u8]) {}
    fn lost(&mut self, _: PeerId, _: Error) {}
}
