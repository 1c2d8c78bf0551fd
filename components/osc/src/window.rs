//! A window at one process, and the route that each RMA operation takes.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use mica_datatype::{PROC_NULL, Rank, Result, error, lock};
use mica_engine::{Engine, PeerId};

use crate::accumulate::{self, Policy};
use crate::component::Component;
use crate::copy::complete_get;
use crate::epoch::Epochs;
use crate::exposure::{Attached, Exposure};
use crate::operation::{Access, Action, Operation, Target};
use crate::pt2pt::completion::Completion;
use crate::pt2pt::module::Module;
use crate::pt2pt::origin::Issue;
use crate::rdma::Rdma;
use crate::sm::SharedControl;

/// How a window got its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// From the program.
    Created,
    /// From Mica.
    Allocated,
    /// From Mica, mapped into all processes.
    Shared,
    /// Region by region, as the program attaches it.
    Dynamic,
}

/// One process's memory in a window, as this process can load and store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The first byte; null if there is none.
    pub base: *mut u8,
    /// The number of bytes.
    pub size: usize,
    /// The bytes in one unit of a displacement.
    pub unit: usize,
}

/// What every process knows of each one's memory.
pub(crate) struct Member {
    pub size: usize,
    pub unit: usize,
    /// Where it is in this process; 0 unless it is mapped here.
    pub base: usize,
    /// Its size if operations may take the [short way](crate::direct) to it, and otherwise 0.
    pub direct_size: usize,
    /// Its accumulate lock, if they may.
    pub lock: *const [AtomicU64; accumulate::lock::WORDS],
}

// SAFETY: the lock is atomic words, which the window keeps alive.
unsafe impl Send for Member {}
// SAFETY: the lock is atomic words, which any thread may use.
unsafe impl Sync for Member {}

/// The PSCW epochs.
#[derive(Default)]
pub(crate) struct Pscw {
    /// Of the access epoch.
    pub targets: Vec<Rank>,
    /// The count of completions at which the exposure epoch ends.
    pub completions: u64,
}

/// Memory that each process of a group opens to the others. Any thread may use it.
pub struct Window {
    pub(crate) members: Box<[Member]>,
    pub(crate) epochs: Epochs,
    /// As in the exposure, one pointer nearer.
    pub(crate) policy: Policy,
    /// Likewise.
    pub(crate) control: Option<Arc<SharedControl>>,
    /// All components but `sm` have it.
    pub(crate) messages: Option<Arc<Module>>,
    pub(crate) rdma: Option<Rdma>,
    /// How many more flushes may return without progress; none in a window with messages.
    pub(crate) countdown: AtomicU32,
    pub(crate) progress_interval: u32,
    /// The pieces in which an accumulate packs data that has gaps.
    pub(crate) piece_size: usize,
    pub(crate) exposure: Arc<Exposure>,
    pub(crate) peers: Arc<[PeerId]>,
    pub(crate) pscw: Mutex<Pscw>,
    pub(crate) flavor: Flavor,
    pub(crate) engine: Engine,
}

impl Window {
    /// The component that serves it.
    pub fn component(&self) -> Component {
        match (&self.messages, &self.rdma) {
            (None, _) => Component::Sm,
            (_, Some(_)) => Component::Rdma,
            (_, None) => Component::Pt2pt,
        }
    }

    /// How it got its memory.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The number of processes.
    #[inline(always)]
    pub fn ranks(&self) -> Rank {
        self.members.len() as Rank
    }

    /// The engine that moves its data.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// This process's memory.
    pub fn own(&self) -> Segment {
        let Member { size, unit, .. } = self.members[self.exposure.rank];
        let base = std::ptr::with_exposed_provenance_mut(self.exposure.base);
        Segment { base, size, unit }
    }

    /// The memory of `rank`, or of the lowest rank that has any. It is empty unless mapped here.
    pub fn shared_query(&self, rank: Option<Rank>) -> Result<Segment> {
        if self.flavor == Flavor::Dynamic {
            return Err(error!(RmaFlavor, "a dynamic window has no memory to share"));
        }
        let first = || self.members.iter().position(|it| it.size > 0).unwrap_or(0);
        let rank = rank.map_or_else(|| Ok(first()), |rank| self.index("rank", rank))?;
        let Member {
            base, size, unit, ..
        } = self.members[rank];
        let (base, size) = if base == 0 || size == 0 {
            (0, 0)
        } else {
            (base, size)
        };
        let base = std::ptr::with_exposed_provenance_mut(base);
        Ok(Segment { base, size, unit })
    }

    /// Opens `size` bytes to a dynamic window. Their displacements are their addresses.
    ///
    /// # Safety
    /// They stay valid to read and write until they are detached or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        mica_datatype::raw::Buffer::bytes(base, size).require_host("a window")?;
        let start = base.expose_provenance();
        let bytes = start..start.saturating_add(size);
        lock(self.attached()?).attach(bytes.clone())?;
        // SAFETY: `detach` and `free` withdraw the bytes, which are valid until then.
        (self.rdma.as_ref()).map_or(Ok(()), |rdma| unsafe { rdma.attach(bytes) })
    }

    /// Undoes the [`attach`](Self::attach) of the memory at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        lock(self.attached()?).detach(base.addr())?;
        self.exposure.wait_for_readers();
        (self.rdma.as_ref()).map_or(Ok(()), |rdma| rdma.detach(base.addr()))
    }

    fn attached(&self) -> Result<&Mutex<Attached>> {
        let attached = self.exposure.attached.as_ref();
        attached.ok_or_else(|| error!(RmaFlavor, "only a dynamic window takes attached memory"))
    }

    #[inline(always)]
    pub(crate) fn index(&self, argument: &str, rank: Rank) -> Result<usize> {
        #[cold]
        fn refuse(argument: &str, rank: Rank, last: Rank) -> mica_datatype::Error {
            error!(
                Rank,
                "{argument} is {rank}, but the ranks go from 0 to {last}"
            )
        }
        match (rank as usize) < self.members.len() {
            true => Ok(rank as usize),
            false => Err(refuse(argument, rank, self.ranks() - 1)),
        }
    }

    /// The general way of [`access`](Self::access).
    ///
    /// # Safety
    /// The origin's buffers stay valid until the operation is complete here.
    pub(crate) unsafe fn issue(
        &self,
        access: Access,
        target: Target,
        has_request: bool,
    ) -> Result<Option<Completion>> {
        if target.rank == PROC_NULL {
            return Ok(None);
        }
        access.require_host()?;
        let (rank, mut pair) = (self.index("target_rank", target.rank)?, [0; _]);
        let member = &self.members[rank];
        // SAFETY: the buffers are valid until the operation is complete here.
        let operation = unsafe { Operation::new(access, target, member.unit, &mut pair) }?;
        let (place, is_empty) = (&operation.place, operation.length() == 0);
        if !is_empty && self.flavor != Flavor::Dynamic && !place.is_within(member.size) {
            let (span, size) = (place.span(), member.size);
            return Err(error!(
                RmaRange,
                "target_disp and target_count reach the bytes {span:?} of rank {rank}, which has {size} in the window"
            ));
        }
        if !self.epochs.admit(rank) {
            return Err(error!(
                RmaSync,
                "an access to rank {rank} needs an epoch: fence, start or lock first"
            ));
        }
        if is_empty {
            return Ok(None);
        }
        if rank == self.exposure.rank {
            // MPI asks for a flush, but queue locks such as mpi4py's reset their own word and at
            // once name it to another rank, whose write must not overtake the reset.
            if let Some(data) = self.exposure.locate(place) {
                return self.apply(rank, &operation, data).map(|()| None);
            }
        } else if self.messages.is_none() {
            self.engine
                .count_shared("osc sm", self.peers[rank], operation.length());
            // SAFETY: the place lies within memory that is mapped for as long as the window lives.
            let data = unsafe { place.at(member.base) };
            return self.apply(rank, &operation, data).map(|()| None);
        }
        let is_passive = self.epochs.is_locked(rank);
        let issue = Issue {
            is_passive,
            has_request,
        };
        let completion = match (&self.rdma, &self.messages) {
            (Some(rdma), _) => rdma.access(target.rank, &operation, issue),
            (_, Some(messages)) => messages.access(target.rank, &operation, issue),
            _ => Err(error!(
                RmaRange,
                "an access reached memory that is not attached to the window"
            )),
        }?;
        Ok(completion.filter(|_| has_request))
    }

    /// Does an operation on `data`, which is memory of `rank` that this process maps.
    fn apply(
        &self,
        rank: usize,
        operation: &Operation,
        data: mica_datatype::data::Data,
    ) -> Result<()> {
        match (operation.action, operation.result) {
            (Action::Put, _) => operation.operand.copy_to(data),
            (Action::Get, Some(result)) => data.copy_to(result).inspect(|()| complete_get()),
            (action, _) => operation.for_each_piece(self.piece_size, |start, operand, result| {
                let guard = self.lock_accumulates(&self.exposure.accumulate_lock(rank))?;
                self.policy
                    .apply(&guard, action, (data, start), operand, result)
            }),
        }
    }

    #[inline(always)]
    pub(crate) fn lock_accumulates<'a>(
        &self,
        lock: &accumulate::Lock<'a>,
    ) -> Result<accumulate::Guard<'a>> {
        accumulate::acquire(lock, &self.engine, &self.peers, self.exposure.rank)
    }
}
