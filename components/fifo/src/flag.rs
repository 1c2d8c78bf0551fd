//! The wait flags. Both ends of a blocking fifo use them alike.
//!
//! A sleeper raises its flag, fences, and looks for work once more. The other side publishes work,
//! fences, and looks at the flag. So one of the two sees the other, and no wake-up is lost.
//!
//! Neither side may write the other's region, so a flag is a counter that is odd while raised. The
//! other side remembers the value that it has answered.

use mica_framework::fifo::Armed;

use crate::memory::{Inbound, Outbound};
use crate::ring::layout::WAIT_FLAG;

/// One side's view of both flags.
#[derive(Default)]
pub struct Flags {
    own: u64,
    answered: u64,
}

impl Flags {
    pub fn raise(&mut self, outbound: &mut impl Outbound) {
        self.own = (self.own + 1) | 1;
        outbound.store(WAIT_FLAG, self.own);
        outbound.fence();
    }

    pub fn lower(&mut self, outbound: &mut impl Outbound) {
        if self.own & 1 == 1 {
            self.own += 1;
            outbound.store(WAIT_FLAG, self.own);
        }
    }

    /// Call it after publishing something.
    #[inline]
    pub fn peer_needs_waking(&mut self, outbound: &impl Outbound, inbound: &impl Inbound) -> bool {
        outbound.fence();
        let flag = inbound.load(WAIT_FLAG);
        flag & 1 == 1 && std::mem::replace(&mut self.answered, flag) != flag
    }
}

/// The answer to `arm`, which is `idle` if there is no news. `is_closed` must have been read before
/// `has_work`.
pub fn verdict(is_closed: bool, has_work: bool, idle: Armed) -> Armed {
    match (has_work, is_closed) {
        (true, _) => Armed::Ready,
        (_, true) => Armed::Closed,
        _ => idle,
    }
}
