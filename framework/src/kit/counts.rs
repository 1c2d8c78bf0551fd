//! Counts of what a module has sent.

use crate::{Counter, PeerId, PeerMap, tracing};

/// Messages and bytes, by peer and by each of `PROTOCOLS` protocols.
pub struct PeerCounts<const PROTOCOLS: usize> {
    component: &'static str,
    names: [&'static str; PROTOCOLS],
    counts: PeerMap<[(u64, u64); PROTOCOLS]>,
}

impl<const PROTOCOLS: usize> PeerCounts<PROTOCOLS> {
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

/// A btl's operations and bytes on each of its `PATHS` paths. They are logged when it closes.
pub struct PathCounts<const PATHS: usize> {
    component: &'static str,
    names: [&'static str; PATHS],
    counts: [(u64, u64); PATHS],
}

impl<const PATHS: usize> PathCounts<PATHS> {
    /// No traffic yet.
    pub fn new(component: &'static str, names: [&'static str; PATHS]) -> Self {
        Self {
            component,
            names,
            counts: [(0, 0); PATHS],
        }
    }

    /// Counts an operation on `len` bytes. `path` is an index of the names.
    #[inline]
    pub fn count(&mut self, path: usize, len: usize) {
        let (operations, bytes) = &mut self.counts[path];
        *operations += 1;
        *bytes += len as u64;
    }

    /// One for each path.
    pub fn counters(&self) -> Vec<Counter> {
        let counter =
            |(name, (count, bytes))| Counter::new(self.component, name, PeerId::ANY, count, bytes);
        self.names
            .into_iter()
            .zip(self.counts)
            .map(counter)
            .collect()
    }
}

impl<const PATHS: usize> Drop for PathCounts<PATHS> {
    fn drop(&mut self) {
        for (name, (count, bytes)) in self
            .names
            .into_iter()
            .zip(self.counts)
            .filter(|(_, (count, _))| *count > 0)
        {
            tracing::info!(target: "paths",
                "{} used {name} {count} times, for {bytes} bytes",
                self.component
            );
        }
    }
}
