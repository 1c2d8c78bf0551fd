//! An engine without a launcher, whose peers come and go.
//!
//! Each process draws a random name. One that restarts has a new name, so nothing that was meant
//! for its former self can reach it.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use mica_framework::{Context, Job, JobInfo, Mac, Peer};
use mica_registry::{Registry, Settings};
use serde::{Deserialize, Serialize};

use crate::backoff::Load;
use crate::card::{Card, Secret};
use crate::messages::finalized;
use crate::{Engine, Error, ErrorKind, JoinError, PeerId, Peers, Result};

const SCHEME: &str = "mica:";
const SHORTEST_SECRET: usize = 16;
/// How long closing waits for sends that make no headway.
const LINGER: Duration = Duration::from_secs(5);

/// What an address's text holds.
#[derive(Serialize, Deserialize)]
struct Address {
    name: u64,
    /// Equal for processes that can share memory and local sockets.
    machine: Mac,
    card: Vec<u8>,
    /// Over the rest, so that a damaged address or another secret is noticed at once.
    seal: Mac,
}

/// The processes that this one has heard of. Its own [`PeerId`] is 0.
pub struct Members {
    name: u64,
    machine: Mac,
    secret: Secret,
    card: OnceLock<Card>,
    table: Mutex<Table>,
    /// Whether the table has newcomers, readable without its lock.
    has_newcomers: AtomicBool,
}

#[derive(Default)]
struct Table {
    ids: HashMap<u64, PeerId>,
    /// A peer may send before it is added here, and then has an id but no entry.
    added: HashMap<PeerId, Peer>,
    removed: HashSet<PeerId>,
    /// Those that have been sent this endpoint's address.
    introduced: HashSet<PeerId>,
    /// Those whose own addresses are not being awaited yet.
    newcomers: Vec<PeerId>,
}

impl Members {
    fn new(secret: &[u8]) -> Result<Self> {
        if secret.len() < SHORTEST_SECRET {
            return Err(Error::invalid(format_args!(
                "the secret has {} bytes, and needs at least {SHORTEST_SECRET}",
                secret.len()
            )));
        }
        let secret = Secret::derive(secret);
        let boot =
            std::fs::read("/proc/sys/kernel/random/boot_id").context("reading the boot id")?;
        let network =
            std::fs::metadata("/proc/self/ns/net").context("finding the network namespace")?;
        let machine = secret.mac(&[&boot[..], &network.ino().to_le_bytes()].concat());
        let name = u64::from_le_bytes(mica_framework::random()?);
        Ok(Self {
            name,
            machine,
            secret,
            card: OnceLock::new(),
            table: Mutex::default(),
            has_newcomers: false.into(),
        })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn id_of(&self, name: u64) -> PeerId {
        let table = &mut *self.table();
        let next = PeerId(table.ids.len() as u32);
        let id = *table.ids.entry(name).or_insert(next);
        if id == next && name != self.name {
            table.newcomers.push(id);
            self.has_newcomers.store(true, Ordering::Relaxed);
        }
        id
    }

    #[inline]
    pub fn take_newcomers(&self) -> Vec<PeerId> {
        if !self.has_newcomers.load(Ordering::Relaxed) {
            return Vec::new();
        }
        let mut table = self.table();
        self.has_newcomers.store(false, Ordering::Relaxed);
        std::mem::take(&mut table.newcomers)
    }

    /// Whether the peer has been neither added nor removed.
    pub fn is_stranger(&self, peer: PeerId) -> bool {
        let table = self.table();
        !table.added.contains_key(&peer) && !table.removed.contains(&peer)
    }

    /// Says whether that is a change.
    pub fn set_introduced(&self, peer: PeerId, is_introduced: bool) -> bool {
        match is_introduced {
            true => self.table().introduced.insert(peer),
            false => self.table().introduced.remove(&peer),
        }
    }

    /// Says whether there was such a peer.
    fn remove(&self, peer: PeerId) -> bool {
        let mut table = self.table();
        table.added.remove(&peer);
        (1..table.ids.len()).contains(&(peer.0 as usize)) && table.removed.insert(peer)
    }

    fn card(&self) -> Result<&Card> {
        self.card
            .get()
            .ok_or_else(|| Error::failed("no address is known during open"))
    }

    fn seal(&self, address: &Address) -> Mac {
        self.secret.mac(
            &[
                &address.name.to_le_bytes()[..],
                &address.machine,
                &address.card,
            ]
            .concat(),
        )
    }

    fn address(&self) -> Result<String> {
        let card = self.card()?.to_bytes()?;
        let mut address = Address {
            name: self.name,
            machine: self.machine,
            card,
            seal: Mac::default(),
        };
        address.seal = self.seal(&address);
        let bytes = postcard::to_stdvec(&address).context("encoding an address")?;
        Ok(format!("{SCHEME}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
    }

    fn add(&self, text: &str) -> Result<PeerId> {
        let encoded = text
            .trim_start_matches('\u{feff}')
            .trim()
            .strip_prefix(SCHEME);
        let bytes = encoded.and_then(|encoded| BASE64_URL_SAFE_NO_PAD.decode(encoded).ok());
        let address: Address = bytes
            .and_then(|bytes| postcard::from_bytes(&bytes).ok())
            .ok_or_else(|| {
                Error::invalid(format_args!(
                    "this is not a whole Mica address, which starts with \"{SCHEME}\""
                ))
            })?;
        if address.seal != self.seal(&address) {
            return Err(Error::invalid(
                "the address is damaged, or its owner has another secret",
            ));
        }
        let card = self
            .card()?
            .read_other(&address.card, "this endpoint", "the peer")?;
        let id = self.id_of(address.name);
        let mut table = self.table();
        table.removed.remove(&id);
        let peer = card.peer(
            id,
            address.name,
            address.machine == self.machine,
            &format!("peer {}", id.0),
        );
        table.added.insert(id, peer);
        Ok(id)
    }
}

impl Job for Members {
    fn info(&self) -> JobInfo {
        JobInfo {
            name: self.name,
            is_open: true,
            ..JobInfo::on_one_host(0, 1)
        }
    }

    fn peer(&self, peer: PeerId) -> Result<Peer> {
        self.table().added.get(&peer).cloned().ok_or_else(|| {
            Error::new(
                ErrorKind::PeerUnknown,
                format_args!("peer {} has not been added", peer.0),
            )
        })
    }

    fn identify(&self, name: u64) -> Option<PeerId> {
        Some(self.id_of(name))
    }

    /// The application's subscriber gets it if there is one, and standard error otherwise.
    fn warn(&self, message: &str) {
        if tracing::enabled!(tracing::Level::WARN) {
            tracing::warn!("{message}");
        } else {
            mica_launch::monitor::report_warning(message);
        }
    }

    fn mac(&self, message: &[u8]) -> Mac {
        self.secret.mac(message)
    }
}

impl Engine {
    /// Opens an engine with no launcher and no peers. Those that it will talk to share `secret`.
    pub fn open(
        settings: &Settings,
        prefix: Option<&Path>,
        secret: &[u8],
    ) -> Result<Self, JoinError> {
        let members = Arc::new(Members::new(secret)?);
        let registry = Registry::new(settings, prefix)?;
        let selection = registry.open_mtl(members.clone())?;
        registry.warnings().iter().for_each(|it| members.warn(it));
        let card = Card::new(&selection, &registry, &registry.host(members.clone()))?;
        members.card.get_or_init(|| card);
        members.add(&members.address()?)?;
        Ok(Self::new(
            selection.mtl,
            members.info(),
            Peers::Open(members),
            registry,
            Load::observe(1),
        )?)
    }

    pub(crate) fn members(&self) -> Result<&Members> {
        match &self.0.peers {
            Peers::Open(members) => Ok(members),
            Peers::Launched(_) => Err(Error::invalid("a launched job's peers are its ranks")),
        }
    }

    /// One line of text for peers to [add](Self::add_peer). It does not hold the secret.
    pub fn address(&self) -> Result<String> {
        self.members()?.address()
    }

    /// Adds a peer by its [address](Self::address). The same address always gives the same id.
    pub fn add_peer(&self, address: &str) -> Result<PeerId> {
        let members = self.members()?;
        let peer = members.add(address)?;
        let connected = self
            .with_mtl(|mtl| mtl.add_peer(peer))
            .ok_or_else(finalized)?;
        connected.inspect_err(|_| drop(members.table().added.remove(&peer)))?;
        self.introduce_to(members, peer);
        self.await_introductions();
        Ok(peer)
    }

    /// Fails all that involves the peer, and refuses its messages unless it is added again.
    pub fn remove_peer(&self, peer: PeerId) -> Result<()> {
        if !self.members()?.remove(peer) {
            return Err(Error::invalid(format_args!(
                "there is no peer {} to remove",
                peer.0
            )));
        }
        self.with_mtl(|mtl| mtl.remove_peer(peer))
            .ok_or_else(finalized)?;
        self.discard_requeued(peer);
        Ok(())
    }

    /// Closes once all that was sent has arrived, or no byte has left for a while.
    pub(crate) fn leave_peers(&self) -> Result<()> {
        let has_arrived = || {
            let core = &mut *self.0.core.lock();
            core.mtl.as_mut().is_none_or(|mtl| {
                mtl.flush()
                    && core.detached_sends.0 == 0
                    && !mtl.pending(usize::MAX).iter().any(|it| it.is_send)
            })
        };
        let bytes_sent = || self.counters().iter().map(|it| it.bytes).sum::<u64>();
        let mut sent = bytes_sent();
        let is_stuck = loop {
            if self.wait_at_most(LINGER, has_arrived) {
                break false;
            } else if std::mem::replace(&mut sent, bytes_sent()) == sent {
                break true;
            }
        };
        let failure = self.0.core.lock().detached_sends.1.take();
        self.close();
        match failure {
            _ if is_stuck => Err(Error::failed(format_args!(
                "some messages may not have arrived: their peers neither received nor confirmed them within {LINGER:?}"
            ))),
            Some(cause) => Err(cause.within("a send whose future was dropped did not arrive")),
            None => Ok(()),
        }
    }
}
