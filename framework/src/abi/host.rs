//! The host's services across the ABI.

use std::sync::Arc;

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RArc, ROption, RResult, RSlice, RStr, RString, RVec, Tuple2};
use abi_stable::{StableAbi, sabi_trait};

use super::av::RawOptions;
use super::edge::caught;
use super::{Padded, Spare};
use crate::fifo::{ReaderModule, WriterModule};
use crate::kit::{Keys, Proof};
use crate::{Error, Job, JobInfo, Mac, Peer, PeerId, ReadRegion, Result, WriteRegion, av, btl};

#[sabi_trait]
pub trait RawHost: Send + Sync + Clone {
    fn peer(&self, peer: PeerId) -> RResult<Peer, Error>;
    fn identify(&self, name: u64) -> ROption<PeerId>;
    fn mac(&self, message: RSlice<'_, u8>, mac: &mut Mac);
    fn mac_for(&self, name: u64, message: RSlice<'_, u8>, mac: &mut Mac);
    fn report_lost(&self, peer: PeerId, cause: Error);
    fn loss_of(&self, peer: PeerId) -> ROption<Error>;
    fn open_btls(&self, job: Padded<JobInfo>)
    -> RResult<Tuple2<RVec<btl::Module>, RString>, Error>;
    fn open_av(&self, options: RawOptions<'_>) -> RResult<av::Module, Error>;
    fn open_fifo_writer(
        &self,
        entries: WriteRegion,
        credits: ReadRegion,
    ) -> RResult<WriterModule, Error>;
    fn open_fifo_reader(
        &self,
        entries: ReadRegion,
        credits: WriteRegion,
    ) -> RResult<ReaderModule, Error>;
    #[sabi(last_prefix_field)]
    fn warn(&self, message: RStr<'_>);
}

/// The half of a [`Host`] that opens the selected components. The registry implements it, and its
/// methods are documented on `Host`.
#[allow(missing_docs)]
pub trait Components: Send + Sync {
    fn open_btls(&self, host: &Host) -> Result<Btls>;
    fn open_av(&self, host: &Host, options: &av::Options) -> Result<av::Module>;
    fn open_fifo_writer(&self, entries: WriteRegion, credits: ReadRegion) -> Result<WriterModule>;
    fn open_fifo_reader(&self, entries: ReadRegion, credits: WriteRegion) -> Result<ReaderModule>;
}

/// The btls that were selected for a job.
pub struct Btls {
    /// Their modules, each component's in the order in which it opened them.
    pub modules: Vec<btl::Module>,
    /// Why each other btl is not among them, for the error when a peer has no route.
    pub passed_over: String,
}

#[derive(Clone)]
struct Services {
    job: Arc<dyn Job>,
    components: Arc<dyn Components>,
}

impl Services {
    fn host(&self) -> Host {
        Host::new(self.job.clone(), self.components.clone())
    }
}

/// A code that matches no other is the safe answer to a panic.
fn mac_or_noise(mac: impl FnOnce() -> Mac) -> Mac {
    caught(|| Ok(mac()))
        .or_else(|_| crate::random())
        .unwrap_or([0xff; 16])
}

impl RawHost for Services {
    fn warn(&self, message: RStr<'_>) {
        let _ = caught(|| {
            self.job.warn(&message);
            Ok(())
        });
    }

    fn peer(&self, peer: PeerId) -> RResult<Peer, Error> {
        caught(|| self.job.peer(peer)).into()
    }

    fn identify(&self, name: u64) -> ROption<PeerId> {
        caught(|| Ok(self.job.identify(name))).ok().flatten().into()
    }

    fn mac(&self, message: RSlice<'_, u8>, mac: &mut Mac) {
        *mac = mac_or_noise(|| self.job.mac(&message));
    }

    fn mac_for(&self, name: u64, message: RSlice<'_, u8>, mac: &mut Mac) {
        *mac = mac_or_noise(|| self.job.mac_for(name, &message));
    }

    fn report_lost(&self, peer: PeerId, cause: Error) {
        let _ = caught(|| {
            self.job.report_lost(peer, cause);
            Ok(())
        });
    }

    fn loss_of(&self, peer: PeerId) -> ROption<Error> {
        caught(|| Ok(self.job.loss_of(peer))).ok().flatten().into()
    }

    fn open_btls(
        &self,
        job: Padded<JobInfo>,
    ) -> RResult<Tuple2<RVec<btl::Module>, RString>, Error> {
        let btls = caught(|| self.components.open_btls(&Host { job, ..self.host() }));
        btls.map(|btls| Tuple2(btls.modules.into(), btls.passed_over.into()))
            .into()
    }

    fn open_av(&self, options: RawOptions<'_>) -> RResult<av::Module, Error> {
        caught(|| self.components.open_av(&self.host(), &options.into())).into()
    }

    fn open_fifo_writer(
        &self,
        entries: WriteRegion,
        credits: ReadRegion,
    ) -> RResult<WriterModule, Error> {
        caught(|| self.components.open_fifo_writer(entries, credits)).into()
    }

    fn open_fifo_reader(
        &self,
        entries: ReadRegion,
        credits: WriteRegion,
    ) -> RResult<ReaderModule, Error> {
        caught(|| self.components.open_fifo_reader(entries, credits)).into()
    }
}

/// What a component gets from the process that loaded it. Keep a clone for later.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Host {
    services: RawHost_TO<'static, RArc<()>>,
    job: Padded<JobInfo>,
    spare: Spare<32>,
}

impl Host {
    /// Joins a host's two halves.
    pub fn new(job: Arc<dyn Job>, components: Arc<dyn Components>) -> Self {
        let info = job.info();
        let services = RawHost_TO::from_ptr(RArc::new(Services { job, components }), TD_Opaque);
        Self {
            services,
            job: info.into(),
            spare: Spare::ZERO,
        }
    }

    /// The host for modules that serve peers outside the job, on any host.
    pub fn for_other_jobs(&self) -> Self {
        let job = JobInfo {
            me: self.job.me,
            name: self.job.name,
            is_open: true,
            ..JobInfo::on_one_host(0, 1)
        };
        Self {
            job: job.into(),
            ..self.clone()
        }
    }

    /// This process's place in its job.
    pub fn job(&self) -> &JobInfo {
        &self.job
    }

    /// What a peer's modex record says. Call it once for a peer, and not in `open`.
    ///
    /// Until [`Mtl::start`](crate::mtl::Mtl::start) has returned, this waits for the launcher. Later
    /// it never waits: an error of the kind `PeerUnknown` says that the record is on its way, and
    /// that [`Mtl::resolved`](crate::mtl::Mtl::resolved) will follow.
    pub fn peer(&self, peer: PeerId) -> Result<Peer> {
        self.services.peer(peer).into()
    }

    /// The peer that calls itself `name`, if the job can have one. Check its proof first.
    pub fn identify(&self, name: u64) -> Option<PeerId> {
        self.services.identify(name).into()
    }

    /// Tells the engine that an mtl has lost a peer for good. Keep the kind of a btl's cause.
    pub fn report_lost(&self, peer: PeerId, cause: Error) {
        self.services.report_lost(peer, cause);
    }

    /// Why a peer is lost, even one that the mtl has been told to [forget](crate::mtl::Mtl::forget).
    pub fn loss_of(&self, peer: PeerId) -> Option<Error> {
        self.services.loss_of(peer).into()
    }

    /// Like [`mac`](Self::mac), under the key that this job shares with that of the peer `name`.
    pub fn mac_for(&self, name: u64, message: &[u8]) -> Mac {
        let mut mac = Mac::default();
        self.services.mac_for(name, message.into(), &mut mac);
        mac
    }

    /// A code that only the job's members can compute. The secret is not known yet in `open`.
    pub fn mac(&self, message: &[u8]) -> Mac {
        let mut mac = Mac::default();
        self.services.mac(message.into(), &mut mac);
        mac
    }

    /// Proves to the peer named `to` that this process is in the job. `purpose` keeps protocols
    /// apart; `counter` keeps a proof from being used twice, if the receiver looks at it. This is
    /// the [`Proof`] that covers only a counter.
    pub fn proof(&self, purpose: [u8; 8], to: u64, counter: u64) -> Mac {
        let (from, covers) = (self.job.name, &[&counter.to_le_bytes()[..]]);
        Proof {
            purpose,
            from,
            to,
            covers,
        }
        .code(self)
    }

    /// Whether `proof` is what [`proof`](Self::proof) gave the peer named `from`.
    pub fn verify(&self, purpose: [u8; 8], from: u64, counter: u64, proof: Mac) -> bool {
        let (to, covers) = (self.job.name, &[&counter.to_le_bytes()[..]]);
        Proof {
            purpose,
            from,
            to,
            covers,
        }
        .holds(self, proof)
    }

    /// Tells the user something that they should know at any verbosity. Say it once.
    pub fn warn(&self, message: &str) {
        self.services.warn(message.into());
    }

    /// Opens the selected btls, for an mtl that runs over them.
    pub fn open_btls(&self) -> Result<Btls> {
        let Tuple2(modules, passed_over) = self.services.open_btls(self.job).into_result()?;
        Ok(Btls {
            modules: modules.into(),
            passed_over: passed_over.into(),
        })
    }

    /// Opens a vector of the selected av.
    pub fn open_av(&self, options: &av::Options) -> Result<av::Module> {
        self.services.open_av(options.into()).into()
    }

    /// Opens the writing end of a queue of the selected fifo.
    pub fn open_fifo_writer(
        &self,
        entries: WriteRegion,
        credits: ReadRegion,
    ) -> Result<WriterModule> {
        self.services.open_fifo_writer(entries, credits).into()
    }

    /// Opens the reading end of a queue of the selected fifo.
    ///
    /// # Safety
    /// Only the queue's writing end writes `entries`, as the reader lends payloads where they lie.
    pub unsafe fn open_fifo_reader(
        &self,
        entries: ReadRegion,
        credits: WriteRegion,
    ) -> Result<ReaderModule> {
        self.services.open_fifo_reader(entries, credits).into()
    }
}

impl Keys for Host {
    fn mac_between(&self, from: u64, to: u64, message: &[u8]) -> Mac {
        self.mac_for(if from == self.job.name { to } else { from }, message)
    }
}
