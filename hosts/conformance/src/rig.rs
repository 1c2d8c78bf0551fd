//! One process's part in a check: its role, and its line to the other process.

use std::io::stdin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mica_framework::{Host, JobInfo, PeerId};
use mica_registry::{Framework, Manifest, Reach, Registry, Verdict};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::outcome::{Checked, Outcome, Rule, Stop};
use crate::pair::Pair;
use crate::watchdog::watched;

/// Rank 0 mostly sends and rank 1 mostly receives. A process that is alone does both.
pub(crate) struct Rig {
    pub registry: Registry,
    pub manifest: Manifest,
    pub job: Arc<Pair>,
    pub patience: Duration,
    peer_may_end: AtomicBool,
}

impl Rig {
    pub fn join(
        registry: Registry,
        manifest: Manifest,
        rank: u32,
        patience: Duration,
    ) -> Checked<Self> {
        let info = JobInfo::on_one_host(rank, processes(&manifest));
        let rig = Self {
            registry,
            manifest,
            job: Arc::new(Pair::new(info)),
            patience,
            peer_may_end: false.into(),
        };
        let secret = mica_framework::random::<32>().map_err(Stop::trouble)?;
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
        self.job.other()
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
            (_, Some(Verdict::PassedOver(reason)))
                if self.manifest.framework == Framework::LAYER =>
            {
                Err(Stop::Ended(Outcome::Unavailable(reason)))
            }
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
        !self.is_alone()
            && !self.peer_may_end.load(Relaxed)
            && line_events().contains(PollFlags::HUP)
    }

    /// Ends rank 1 without warning to its module. Rank 0 returns once it is gone.
    pub fn kill_receiver(&self) -> Checked {
        self.exchange(())?;
        if self.receives() {
            crate::outcome::report(Some(Outcome::Passed));
        }
        self.peer_may_end.store(true, Relaxed);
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

/// How many processes take part in each check of a component.
pub(crate) fn processes(manifest: &Manifest) -> u32 {
    match manifest.framework {
        Framework::BTL | Framework::LAYER | Framework::MTL if manifest.reach != Reach::Process => 2,
        _ => 1,
    }
}
