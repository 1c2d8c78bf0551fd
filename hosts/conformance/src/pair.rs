//! The job that the component under test takes itself to be in.

use std::sync::{Mutex, MutexGuard, PoisonError};

use mica_framework::{Job, JobInfo, Mac, Peer, PeerId};

/// The job of a check's processes.
pub(crate) struct Pair {
    pub info: JobInfo,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    secret: [u8; 32],
    addresses: [Vec<u8>; 2],
}

impl Pair {
    pub fn new(info: JobInfo) -> Self {
        let known = Mutex::default();
        Self { info, known }
    }

    pub fn set_secret(&self, secret: [u8; 32]) {
        self.known().secret = secret;
    }

    pub fn set_address(&self, peer: PeerId, address: Vec<u8>) {
        self.known().addresses[peer.0 as usize] = address;
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job for Pair {
    fn info(&self) -> JobInfo {
        self.info
    }

    fn peer(&self, peer: PeerId) -> mica_framework::Result<Peer> {
        let (name, description) = (peer.0.into(), format!("rank {}", peer.0));
        let absent = || mica_framework::Error::invalid(format_args!("there is no {description}"));
        let id = self.identify(name).ok_or_else(absent)?;
        Ok(Peer::new(
            id,
            name,
            true,
            &description,
            &self.known().addresses[id.0 as usize],
        ))
    }

    fn identify(&self, name: u64) -> Option<PeerId> {
        let rank = u32::try_from(name).ok()?;
        (rank < self.info.size).then_some(PeerId(rank))
    }

    fn mac(&self, message: &[u8]) -> Mac {
        let hash = blake3::keyed_hash(&self.known().secret, message);
        std::array::from_fn(|index| hash.as_bytes()[index])
    }
}
