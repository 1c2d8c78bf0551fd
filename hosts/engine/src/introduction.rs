//! Endpoints tell each other their addresses, so that only one of two needs to add the other.
//!
//! Without its address a peer could not be answered: not to fetch a long message, not to return
//! credit, and not to confirm. So the first message in each direction is the sender's address.

use crate::endpoint::Members;
use crate::{Buffer, Drive, Engine, Envelope, Operation, PeerId, Peers, SendMode};

/// Far more than the addresses of all components together.
const LONGEST_ADDRESS: usize = 64 << 10;

impl Engine {
    /// Communicators leave the last context free.
    fn introduction_of(&self, peer: PeerId) -> Envelope {
        Envelope {
            context: self.0.caps.max_context,
            peer,
            tag: 0,
        }
    }

    /// Sends this endpoint's address to a peer that has not been sent it.
    pub(crate) fn introduce_to(&self, members: &Members, peer: PeerId) {
        if peer == self.0.job.me || !members.set_introduced(peer, true) {
            return;
        }
        let engine = self.clone();
        let task = async move {
            let (Ok(address), Ok(members)) = (engine.address(), engine.members()) else {
                return;
            };
            let (send, to) = (Operation::new(), engine.introduction_of(peer));
            let buffer = Buffer::contiguous(address.as_ptr(), address.len());
            // SAFETY: a task is dropped early only once the mtl has closed.
            unsafe { engine.start_send(&send, to, buffer, SendMode::Standard) };
            engine.completion(&send).await;
            members.set_introduced(peer, send.outcome().is_ok());
        };
        self.spawn(task, Drive::Always);
    }

    /// Posts a receive for the address of each peer that is new. Call it without the lock.
    #[inline]
    pub(crate) fn await_introductions(&self) {
        if let Peers::Open(members) = &self.0.peers {
            for peer in members.take_newcomers() {
                self.spawn(self.clone().hear_from(peer), Drive::Always);
            }
        }
    }

    async fn hear_from(self, peer: PeerId) {
        let (receive, mut address) = (Operation::new(), vec![0; LONGEST_ADDRESS]);
        let buffer = Buffer::contiguous(address.as_mut_ptr(), address.len());
        // SAFETY: a task is dropped early only once the mtl has closed.
        unsafe { self.start_receive(&receive, self.introduction_of(peer), buffer) };
        self.completion(&receive).await;
        if let (Ok(status), Ok(members)) = (receive.outcome(), self.members())
            && members.is_stranger(peer)
            && let Err(cause) = self.add_peer(&String::from_utf8_lossy(&address[..status.len]))
        {
            tracing::info!("peer {} cannot be answered: {cause}", peer.0);
        }
    }
}
