//! The job that the component under test takes itself to be in.

use std::sync::{Mutex, MutexGuard, PoisonError};

use mica_framework::{Error, ErrorKind, Job, JobInfo, Mac, Peer, PeerId};

/// The job of a check's processes.
pub(crate) struct Pair {
    pub info: JobInfo,
    known: Mutex<Known>,
}

/// The first id that is no rank.
const OUTSIDER: PeerId = PeerId(2);

#[derive(Default)]
struct Known {
    secret: [u8; 32],
    addresses: [Vec<u8>; 3],
    /// The other process's modex record is still on its way.
    is_withheld: bool,
    /// The other process has the id [`OUTSIDER`], not its rank.
    is_outsider: bool,
    is_forgotten: bool,
    loss: Option<Error>,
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

    /// The other process's id. One that is alone is its own other.
    pub fn other(&self) -> PeerId {
        match self.known().is_outsider {
            true => OUTSIDER,
            false => PeerId(self.other_name() as u32),
        }
    }

    pub fn withhold_address(&self, is_withheld: bool) {
        self.known().is_withheld = is_withheld;
    }

    /// From now on the other process is one of another job, with this address.
    pub fn make_outsider(&self, address: Vec<u8>) {
        self.known().is_outsider = true;
        self.set_address(OUTSIDER, address);
    }

    pub fn forget_other(&self) {
        self.known().is_forgotten = true;
    }

    fn other_name(&self) -> u64 {
        u64::from(self.info.size - 1) - self.info.name
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job for Pair {
    fn info(&self) -> JobInfo {
        self.info
    }

    fn peer(&self, id: PeerId) -> mica_framework::Result<Peer> {
        let name = match id {
            _ if id == self.info.me => self.info.name,
            _ if id == self.other() => self.other_name(),
            _ => return Err(Error::invalid(format_args!("there is no rank {}", id.0))),
        };
        let known = self.known();
        if known.is_withheld && id != self.info.me {
            return Err(Error::new(
                ErrorKind::PeerUnknown,
                "its address is on its way",
            ));
        }
        let address = &known.addresses[id.0 as usize];
        Ok(Peer::new(id, name, true, &format!("rank {name}"), address))
    }

    fn identify(&self, name: u64) -> Option<PeerId> {
        let is_other = name == self.other_name() && !self.known().is_forgotten;
        let me = (name == self.info.name).then_some(self.info.me);
        me.or(is_other.then(|| self.other()))
    }

    fn report_lost(&self, _: PeerId, cause: Error) {
        self.known().loss = Some(cause);
    }

    fn loss_of(&self, peer: PeerId) -> Option<Error> {
        let loss = self.known().loss.clone();
        loss.filter(|_| peer == self.other())
    }

    fn mac(&self, message: &[u8]) -> Mac {
        let hash = blake3::keyed_hash(&self.known().secret, message);
        std::array::from_fn(|index| hash.as_bytes()[index])
    }
}
