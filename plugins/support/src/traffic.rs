//! An mtl's counts of what it has sent.

use mica_framework::{Counter, PeerId, PeerMap};

/// Messages and bytes, by peer and by each of `PROTOCOLS` protocols.
pub struct Traffic<const PROTOCOLS: usize> {
    component: &'static str,
    names: [&'static str; PROTOCOLS],
    counts: PeerMap<[(u64, u64); PROTOCOLS]>,
}

impl<const PROTOCOLS: usize> Traffic<PROTOCOLS> {
    /// No traffic yet.
    pub fn new(component: &'static str, names: [&'static str; PROTOCOLS]) -> Self {
        Self {
            component,
            names,
            counts: PeerMap::default(),
        }
    }

    /// Counts a message of `len` bytes. `protocol` is an index of the names.
    #[inline]
    pub fn count(&mut self, peer: PeerId, protocol: usize, len: usize) {
        let (messages, bytes) =
            &mut self.counts.get_or_insert_with(peer, || [(0, 0); PROTOCOLS])[protocol];
        *messages += 1;
        *bytes += len as u64;
    }

    /// The counts that are not zero.
    pub fn counters(&self) -> Vec<Counter> {
        let of_peer = |(peer, counts): (PeerId, &[(u64, u64); PROTOCOLS])| {
            let named = self
                .names
                .into_iter()
                .zip(*counts)
                .filter(|(_, (messages, _))| *messages > 0);
            named.map(move |(name, (messages, bytes))| {
                Counter::new(self.component, name, peer, messages, bytes)
            })
        };
        self.counts.iter().flat_map(of_peer).collect()
    }
}
