//! What a layer sees of the module under it and of the mtl over it.
//!
//! Neither side lets it start or end a put or get, so a safe layer cannot have the mtl free memory
//! that a device still uses.

use crate::btl::{Caps, Header, Inbox, Module, Sent};
use crate::{Error, PeerId};

/// The module that a layer wraps, with any layers that it has already.
pub struct Below(pub(crate) Module);

impl Below {
    /// The btl's name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// False for a btl whose reach is `"host"`, such as `sm`.
    pub fn may_leave_host(&self) -> bool {
        self.0.may_leave_host()
    }

    /// What it can do.
    pub fn caps(&self) -> &Caps {
        self.0.caps()
    }

    /// As [`Btl::send`](crate::btl::Btl::send). Panics if the payload is longer than it can take.
    #[inline]
    pub fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        assert!(
            payload.len() <= self.caps().max_payload,
            "a layer that lengthens fragments must lower `max_payload`"
        );
        self.0.send(to, header, payload)
    }
}

/// The puts, gets and atomics that are under way, and the losses that must wait for them.
#[derive(Default)]
pub(super) struct Outstanding {
    /// Each one's token and peer, and whether it may be done again, which an atomic may not.
    pub transfers: Vec<(u64, PeerId, bool)>,
    pub losses: Vec<(PeerId, Error)>,
}

/// Where a layer puts what has arrived, and its news. [`Inbox`] documents the methods.
pub struct Above<'a, 'inbox> {
    pub(super) inbox: &'a mut Inbox<'inbox>,
    pub(super) outstanding: &'a mut Outstanding,
}

#[allow(missing_docs)]
impl Above<'_, '_> {
    #[inline]
    pub fn deliver(&mut self, from: PeerId, header: Header, payload: &[u8]) {
        self.inbox.deliver(from, header, payload);
    }

    pub fn lost(&mut self, peer: PeerId, cause: Error) {
        let Outstanding { transfers, losses } = self.outstanding;
        match transfers.iter().any(|&(_, with, _)| with == peer) {
            true => losses.push((peer, cause)),
            false => self.inbox.lost(peer, cause),
        }
    }

    pub fn interrupted(&mut self, peer: PeerId, cause: Error) {
        self.inbox.interrupted(peer, cause);
    }
}
