//! Messages between processes that no launcher started.

use std::path::Path;

use mica_engine::{Engine, PeerId};

use crate::communicator::shared::Shared;
use crate::universe::find_prefix;
use crate::{ANY_SOURCE, Communicator, Counter, Group, Process, Rank, Result, Settings};

/// A service's way to its peers, which it adds and removes while it runs.
///
/// ```
/// use mica::{Endpoint, Settings};
///
/// let secret = b"known to both, and to nobody else";
/// let client = Endpoint::open(&Settings::default().set("btl", "sm"), None, secret)?;
/// let server = Endpoint::open(&Settings::default().set("btl", "sm"), None, secret)?;
/// let to_server = client.add_peer(server.address())?;
/// let to_client = server.add_peer(client.address())?;
///
/// client.peer(to_server).send_value("hello")?;
/// let (greeting, status) = server.any_peer().receive_value::<String>()?;
/// assert_eq!((greeting.as_str(), status.source), ("hello", to_client));
/// # Ok::<(), mica::Error>(())
/// ```
///
/// A lost peer fails the calls that name it, with the class
/// [`ProcAborted`](crate::ErrorClass::ProcAborted); all others go on. Any thread may use an
/// endpoint, and a process may have several. Dropping one [closes](Self::close) it.
#[derive(Debug)]
pub struct Endpoint {
    /// Has a rank for every number that a peer may get.
    everyone: Communicator,
    address: String,
}

impl Endpoint {
    /// Opens an endpoint that has no peers yet. Only those with the same `secret`, of at least 16
    /// bytes, can reach it. `prefix` is as for [`Universe::join`](crate::Universe::join).
    pub fn open(settings: &Settings, prefix: Option<&Path>, secret: &[u8]) -> Result<Self> {
        let engine = Engine::open(settings, find_prefix(prefix)?.as_deref(), secret)
            .map_err(crate::error::joining)?;
        let address = engine.address()?;
        let everyone = Shared::new(engine)?.predefine("endpoint", Group::consecutive(0, Rank::MAX));
        Ok(Self { everyone, address })
    }

    /// One line of text, by which peers [add](Self::add_peer) this endpoint. It does not hold the secret.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Adds the endpoint at `address`, and returns the number by which this one knows it.
    ///
    /// The same address always gives the same number. A process that restarts has a new address.
    pub fn add_peer(&self, address: &str) -> Result<Rank> {
        Ok(self.everyone.engine().add_peer(address)?.0 as Rank)
    }

    /// Fails all that involves the peer, and refuses its messages unless it is added again.
    pub fn remove_peer(&self, peer: Rank) -> Result<()> {
        self.everyone.group().check_rank("peer", peer)?;
        Ok(self.everyone.engine().remove_peer(PeerId(peer as u32))?)
    }

    /// The peer with this number, to send to and receive from. Number 0 is the endpoint itself.
    pub fn peer(&self, peer: Rank) -> Process<'_, Self> {
        Process::new(&self.everyone, peer)
    }

    /// Whichever peer has sent something. The status's source is its number.
    pub fn any_peer(&self) -> Process<'_, Self> {
        self.peer(ANY_SOURCE)
    }

    /// The engine under the [`raw`](crate::raw) layer, which has peer events, put and get.
    pub fn engine(&self) -> &Engine {
        self.everyone.engine()
    }

    /// What this endpoint has sent: messages and bytes by component, protocol and peer.
    pub fn counters(&self) -> Vec<Counter> {
        self.everyone.counters()
    }

    /// What was odd about the settings, such as a misspelt key. [`open`](Self::open) has shown these,
    /// through `tracing` or else on standard error.
    pub fn warnings(&self) -> Vec<String> {
        self.everyone.engine().registry().warnings().to_vec()
    }

    /// Waits for what was sent to arrive, and closes. It gives up once no byte has left for 5 seconds.
    /// That is an error, and so is the failure of any send whose future was dropped.
    ///
    /// Calls that are waiting in other threads fail, and so do later ones.
    pub fn close(&self) -> Result<()> {
        Ok(self.everyone.engine().finalize()?)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // `close` is there for a caller who wants the error.
        self.close().ok();
    }
}
