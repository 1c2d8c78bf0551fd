//! One process's part in a check: its job, and its line to the other process.

use std::io::stdin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use mica_framework::{Host, Job, JobInfo, Mac, Peer, PeerId};
use mica_registry::{Manifest, Registry, Verdict};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::outcome::{Checked, Outcome, Rule, Stop};
use crate::watchdog::watched;

/// Rank 0 mostly sends and rank 1 mostly receives. A process that is alone does both.
pub(crate) struct Rig {
    pub registry: Registry,
    pub manifest: Manifest,
    pub job: Arc<Pair>,
    pub patience: Duration,
}

impl Rig {
    pub fn join(
        registry: Registry,
        manifest: Manifest,
        rank: u32,
        patience: Duration,
    ) -> Checked<Self> {
        let job = Arc::new(Pair {
            info: JobInfo::on_one_host(rank, crate::processes(&manifest)),
            known: Mutex::default(),
        });
        let rig = Self {
            registry,
            manifest,
            job,
            patience,
        };
        let mut secret = [0; 32];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())
            .map_err(Stop::trouble)?;
        rig.job.set_secret(secret.min(rig.exchange(secret)?));
        Ok(rig)
    }

    pub fn host(&self) -> Host {
        self.registry.host(self.job.clone())
    }

    pub fn is_alone(&self) -> bool {
        self.job.info.size == 1
    }

    pub fn sends(&self) -> bool {
        self.job.info.me.0 == 0
    }

    pub fn receives(&self) -> bool {
        self.job.info.me.0 == self.job.info.size - 1
    }

    pub fn me(&self) -> PeerId {
        self.job.info.me
    }

    pub fn other(&self) -> PeerId {
        PeerId(self.job.info.size - 1 - self.me().0)
    }

    /// Skips a check that makes no sense within one process.
    pub fn needs_two(&self) -> Checked {
        match self.is_alone() {
            true => Err(Stop::skipped("it reaches only its own process")),
            false => Ok(()),
        }
    }

    /// Opens the component through the registry, as a job would, and makes sure that it won.
    pub fn open<T, E: ToString>(&self, open: impl FnOnce() -> Result<T, E>) -> Checked<T> {
        let opened = watched("open", open).map_err(|error| error.to_string());
        let standings = self
            .registry
            .standings(self.manifest.framework, &self.host());
        let mine = (standings.into_iter().flatten()).find(|one| one.name == self.manifest.name);
        match (opened, mine.map(|standing| standing.verdict)) {
            (_, Some(Verdict::Unavailable(cause))) => Err(Stop::Ended(Outcome::Unavailable(cause))),
            (_, Some(Verdict::PassedOver(reason))) => Err(Stop::trouble(reason)),
            (Err(cause), _) if cause.contains("panicked: ") => Err(Rule::NoPanic.broken(cause)),
            (Err(cause), _) => Err(Rule::Opening.broken(cause)),
            (Ok(module), _) => Ok(module),
        }
    }

    /// Swaps a value with the other process. The component gets no call meanwhile.
    pub fn exchange<T: Serialize + DeserializeOwned>(&self, mine: T) -> Checked<T> {
        if self.is_alone() {
            return Ok(mine);
        }
        self.tell(&mine)?;
        self.hear()
    }

    pub fn tell(&self, value: &impl Serialize) -> Checked {
        // An empty packet would read as the end of the line.
        let packet = postcard::to_stdvec(&(true, value)).map_err(Stop::trouble)?;
        let sent = send(stdin(), &packet, SendFlags::NOSIGNAL);
        sent.map(drop).map_err(|_| Stop::Abandoned)
    }

    pub fn hear<T: DeserializeOwned>(&self) -> Checked<T> {
        let mut packet = vec![0; 1 << 16];
        let received =
            rustix::io::retry_on_intr(|| recv(stdin(), &mut packet[..], RecvFlags::empty()));
        let Ok((1.., _)) = received else {
            return Err(Stop::Abandoned);
        };
        let (_, value): (bool, T) = postcard::from_bytes(&packet).map_err(Stop::trouble)?;
        Ok(value)
    }

    /// Whether [`hear`](Self::hear) would return at once.
    pub fn has_news(&self) -> bool {
        !line_events().is_empty()
    }

    /// Whether the other process has ended before its time.
    pub fn peer_has_left(&self) -> bool {
        !self.is_alone() && !self.job.known().peer_may_end && line_events().contains(PollFlags::HUP)
    }

    /// Ends rank 1 without warning to its module. Rank 0 returns once it is gone.
    pub fn kill_receiver(&self) -> Checked {
        self.exchange(())?;
        if self.receives() {
            crate::supervisor::report(Some(Outcome::Passed));
        }
        self.job.known().peer_may_end = true;
        let _ = self.hear::<()>();
        Ok(())
    }
}

fn line_events() -> PollFlags {
    let line = stdin();
    let mut watch = [PollFd::new(&line, PollFlags::IN)];
    let _ = poll(&mut watch, Some(&Timespec::default()));
    watch[0].revents()
}

/// The job of a check's processes.
pub(crate) struct Pair {
    info: JobInfo,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    secret: [u8; 32],
    addresses: [Vec<u8>; 2],
    peer_may_end: bool,
}

impl Pair {
    pub fn set_secret(&self, secret: [u8; 32]) {
        self.known().secret = secret;
    }

    pub fn set_address(&self, peer: PeerId, address: Vec<u8>) {
        self.known().addresses[peer.0 as usize] = address;
    }

    fn known(&self) -> std::sync::MutexGuard<'_, Known> {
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

/// Demands that opening and closing leaves no descriptor behind. A vendor's library may keep some
/// for good from its first use, so the first round does not count.
pub(crate) fn leaves_no_descriptor(mut open_and_close: impl FnMut() -> Checked) -> Checked {
    let mut round = || {
        open_and_close()?;
        Ok(std::fs::read_dir("/proc/self/fd")
            .map_err(Stop::trouble)?
            .count())
    };
    let (first, second) = (round()?, round()?);
    let evidence = format_args!(
        "each opening leaves {} descriptors open",
        second.saturating_sub(first)
    );
    Rule::Closing.demand(second <= first, evidence)
}
