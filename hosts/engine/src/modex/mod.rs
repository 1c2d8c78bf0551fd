//! The modex: how processes get each other's addresses.
//!
//! Each rank publishes one [`Record`] through its launcher, and fetches a peer's when a component
//! first asks for it. The `resolver` does that in the background. Every record, an endpoint's too,
//! is then kept in the av (`store`), of which a host may have one copy (`sharing`).

mod record;
mod resolver;
mod sharing;
mod store;

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mica_framework::{Context, Error, Host, PeerId, Result};
use mica_launch::{Launcher, monitor};
use rustix::event::{PollFd, PollFlags, poll};

use crate::threads::lock;
pub use record::Record;
pub use resolver::Resolver;
use sharing::{Client, Server};
use store::Store;

/// The launcher's key for a record. It is the same in all versions, so that they can name each other.
pub const RECORD_KEY: &str = "mica.card";
/// How long an abort waits for a request that is under way.
const ABORT_WAIT: Duration = Duration::from_secs(2);

/// The records that a process has, and the launcher that has the rest of its job's.
#[derive(Default)]
pub struct Modex {
    launcher: Option<Mutex<Box<dyn Launcher>>>,
    /// From [`open`](Self::open) to [`close`](Self::close). Never held while waiting for anything.
    store: Mutex<Option<(Store, Host)>>,
    /// Held throughout a fetch, so that no record is fetched twice.
    client: Mutex<Option<Client>>,
    server: Mutex<Option<Server>>,
}

impl Modex {
    pub fn new(launcher: Box<dyn Launcher>) -> Self {
        Self {
            launcher: Some(Mutex::new(launcher)),
            ..Self::default()
        }
    }

    /// This waits for a request that is under way, so never call it under the engine's lock.
    pub fn launcher(&self) -> Result<MutexGuard<'_, Box<dyn Launcher>>> {
        let absent = || Error::invalid("no launcher started this process");
        self.launcher.as_ref().map(lock).ok_or_else(absent)
    }

    /// Whether the barrier whose descriptor is `fd` has ended, once `wait` gives up or it has.
    pub fn barrier_has_ended(
        &self,
        fd: RawFd,
        wait: impl Fn(BorrowedFd<'_>) -> bool,
    ) -> Result<bool> {
        // SAFETY: it is only polled, and the launcher keeps it open until the barrier is left.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        while wait(fd) {
            // The answer to a fetch makes it readable too, so look again while none is under way.
            let _idle = self.launcher()?;
            if is_readable(fd, Duration::ZERO) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Shows `message` and asks the launcher to end the job, unless that has stopped answering.
    pub fn abort(&self, code: i32, message: &str) {
        let deadline = Instant::now() + ABORT_WAIT;
        while let Some(launcher) = self.launcher.as_ref().filter(|_| Instant::now() < deadline) {
            match launcher.try_lock() {
                Ok(mut launcher) => return launcher.abort(code, message),
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        monitor::report_error(message);
    }

    /// Opens the av, which needs the job's secret. `share_timeout` is for the host's first rank.
    pub fn open(self: &Arc<Self>, host: &Host, share_timeout: Duration) -> Result<()> {
        let (store, job) = (Store::open(host)?, *host.job());
        let is_shared = store.can_share() && job.local_size > 1;
        *lock(&self.store) = Some((store, host.clone()));
        let modex = self.clone();
        let fetch = move |rank| {
            (rank < job.size).then(|| modex.fetch(rank))?;
            lock(&modex.store).as_ref()?.0.handle(PeerId(rank))
        };
        let shared = match job.local_rank {
            _ if !is_shared => Ok(()),
            0 => Server::start(host, fetch).map(|it| *lock(&self.server) = Some(it)),
            _ => Client::open(host, share_timeout).map(|it| *lock(&self.client) = Some(it)),
        };
        if let Err(cause) = shared {
            host.warn(&format!("the modex is not shared on this host: {cause}"));
        }
        Ok(())
    }

    /// Closes the av. Gives the thread that served the host, which is about to end.
    pub fn close(&self) -> Option<JoinHandle<()>> {
        drop(lock(&self.store).take());
        lock(&self.server).take().map(Server::stop)
    }

    /// Gets a rank's record unless it is here, and waits for it.
    pub fn fetch(&self, rank: u32) {
        let (peer, mut client) = (PeerId(rank), lock(&self.client));
        if self.with_store(|store, _| store.has(peer)) != Some(false) {
            return;
        }
        let _span = tracing::debug_span!("modex", rank).entered();
        if let Some(first) = client.as_mut().and_then(|client| client.ask(rank)) {
            match self.with_store(|store, host| store.refer(host, peer, first)) {
                Some(Err(cause)) => tracing::info!("the host's modex cannot be read: {cause}"),
                _ => return tracing::debug!("the host has the modex record of rank {rank}"),
            }
            *client = None;
        }
        tracing::debug!("asking the launcher for the modex record of rank {rank}");
        let record = self.launcher().and_then(|mut launcher| {
            (launcher.fetch(rank, RECORD_KEY)).context("asking the launcher for an address")
        });
        self.insert(peer, record.as_deref().map_err(Error::clone));
    }

    /// Keeps a peer's record, or why it will never come.
    pub fn insert(&self, peer: PeerId, record: Result<&[u8]>) {
        self.with_store(|store, _| store.insert(peer, record));
    }

    /// A peer's record, or why it will never come; `None` until either is known.
    pub fn get(&self, peer: PeerId) -> Option<Result<Vec<u8>>> {
        let closed = || {
            Some(Err(Error::failed(
                "no address is known during open or after closing",
            )))
        };
        (self.with_store(|store, _| store.get(peer))).unwrap_or_else(closed)
    }

    pub fn remove(&self, peer: PeerId) {
        self.with_store(|store, _| store.remove(peer));
    }

    fn with_store<R>(&self, call: impl FnOnce(&mut Store, &Host) -> R) -> Option<R> {
        let mut store = lock(&self.store);
        store.as_mut().map(|(store, host)| call(store, host))
    }
}

/// Waits for up to `limit`. A signal ends the wait early.
pub fn is_readable(fd: BorrowedFd<'_>, limit: Duration) -> bool {
    let limit = limit.try_into().ok();
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], limit.as_ref()).is_ok_and(|ready| ready > 0)
}
