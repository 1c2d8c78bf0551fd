//! What waits for a peer's modex record. Its sends and control frames stay in their own queues.

use std::collections::BTreeMap;

use mica_framework::mtl::prelude::*;

use crate::rma::Call;

/// Work that cannot even be queued until the peer's routes are known.
pub enum Work {
    /// The answer to an RTS that has matched this receive.
    Answer(u64),
    Rma {
        call: Call,
        key: Vec<u8>,
        offset: u64,
    },
}

/// The peers whose record is on its way, each with its work in order.
#[derive(Default)]
pub struct Parked(BTreeMap<PeerId, Vec<Work>>);

impl Parked {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.0.keys().copied()
    }

    pub fn has(&self, peer: PeerId) -> bool {
        self.0.contains_key(&peer)
    }

    pub fn park(&mut self, peer: PeerId, work: Option<Work>) {
        self.0.entry(peer).or_default().extend(work);
    }

    pub fn take(&mut self, peer: PeerId) -> Vec<Work> {
        self.0.remove(&peer).unwrap_or_default()
    }

    /// Cancels a one-sided call. False if it is not here.
    pub fn cancel(&mut self, peer: PeerId, id: OperationId) -> bool {
        let is_it = |work: &mut Work| matches!(work, Work::Rma { call, .. } if call.id() == id);
        let work = (self.0.get_mut(&peer)).and_then(|all| all.extract_if(.., is_it).next());
        let Some(Work::Rma { call, .. }) = work else {
            return false;
        };
        call.cancelled();
        true
    }

    /// Fails the peer's one-sided calls.
    pub fn abandon(&mut self, peer: PeerId, cause: &Error) {
        for work in self.take(peer) {
            if let Work::Rma { call, .. } = work {
                call.finish(Err(cause.clone()));
            }
        }
    }
}
