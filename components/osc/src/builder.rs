//! The steps of making a window that all components share: agreeing on its shape, and mapping memory.

use std::any::Any;
use std::future::ready;
use std::sync::{Arc, OnceLock};

use memmap2::MmapMut;
use mica_datatype::raw::Buffer;
use mica_datatype::{Error, ErrorClass, Result, error};
use mica_engine::{Engine, PeerId, Segment, Sharing};
use rustix::param::page_size;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::component::{Component, Selection};
use crate::pt2pt::dispatcher::Dispatcher;
use crate::window::Flavor;

/// The group that makes a window.
pub trait Collectives {
    /// This process's place among the [`peers`](Self::peers).
    fn rank(&self) -> usize;
    /// The members, by rank.
    fn peers(&self) -> Arc<[PeerId]>;
    /// Whether they share one host.
    fn is_on_one_host(&self) -> bool;
    /// Every member's `own` bytes, which are equally many, by rank.
    fn allgather(&self, own: Vec<u8>) -> Result<Vec<u8>>;
    /// The one context in which this process receives for all its windows.
    fn context(&self) -> Result<u32>;
}

/// What one process brings to a window.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The same at every process.
    pub flavor: Flavor,
    /// The program's own memory, in a window that is [created](Flavor::Created).
    pub base: *mut u8,
    /// The number of bytes.
    pub size: usize,
    /// The bytes in one unit of a displacement.
    pub unit: usize,
    /// A power of two at whose multiple allocated memory starts, beside starting on a page.
    pub alignment: usize,
    /// In a shared window: this part need not start where the one before ends.
    pub is_noncontiguous: bool,
}

/// What each rank tells the others first.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Proposal {
    pub size: usize,
    pub unit: usize,
    /// The bytes that it may have to skip to reach its alignment.
    pub slack: usize,
    pub max_attach: u32,
    pub direct_fence_ranks: u32,
    /// The place of each component in its order, or [`u8::MAX`].
    pub places: [u8; Component::ALL.len()],
    pub is_noncontiguous: u8,
    pub offers_shared_memory: u16,
    pub is_on_device: u16,
}

/// The framework in one process.
pub struct Osc {
    pub(crate) engine: Engine,
    pub(crate) selection: Selection,
    pub(crate) dispatcher: OnceLock<Arc<Dispatcher>>,
}

/// A window's memory, as this process maps it.
pub struct Mapping {
    /// Of each rank's part; 0 if that is not mapped here.
    pub bases: Vec<usize>,
    pub owner: Box<dyn Any + Send + Sync>,
}

/// One window in the making.
pub struct Builder<'a> {
    pub osc: &'a Osc,
    pub group: &'a dyn Collectives,
    pub memory: Memory,
    pub rank: usize,
    pub peers: Arc<[PeerId]>,
    pub proposals: Vec<Proposal>,
}

impl<'a> Builder<'a> {
    pub fn new(osc: &'a Osc, group: &'a dyn Collectives, memory: Memory) -> Result<Self> {
        let Memory { size, unit, .. } = memory;
        if unit == 0 {
            return Err(error!(Disp, "disp_unit is 0, but it must be positive"));
        }
        if isize::try_from(size).is_err() {
            return Err(error!(
                Size,
                "size is {size}, which is more than any memory"
            ));
        }
        if memory.flavor == Flavor::Shared && !group.is_on_one_host() {
            return Err(error!(
                RmaShared,
                "a shared window needs all of comm on one host; split it by MPI_COMM_TYPE_SHARED first"
            ));
        }
        let Selection {
            order, rdma, pt2pt, ..
        } = &osc.selection;
        let place = |component| order.iter().position(|&it| it == component);
        let proposal = Proposal {
            size,
            unit,
            slack: memory.alignment.saturating_sub(SEGMENT_ALIGNMENT),
            // Scripts for Open MPI set it far higher than a table is worth.
            max_attach: rdma.max_attach.min(u16::MAX.into()),
            direct_fence_ranks: pt2pt.direct_fence_ranks,
            places: Component::ALL.map(|it| place(it).map_or(u8::MAX, |it| it as u8)),
            is_noncontiguous: memory.is_noncontiguous.into(),
            offers_shared_memory: osc.engine.offers_shared_memory().into(),
            is_on_device: (memory.flavor == Flavor::Created
                && Buffer::bytes(memory.base, size).require_host("").is_err())
            .into(),
        };
        let proposals = exchange(group, proposal)?;
        if let Some(rank) = proposals.iter().position(|it| it.is_on_device != 0) {
            return Err(error!(
                Buffer,
                "a window cannot be in device memory, as it is at rank {rank}; use host or managed memory"
            ));
        }
        Ok(Self {
            osc,
            group,
            memory,
            rank: group.rank(),
            peers: group.peers(),
            proposals,
        })
    }

    pub fn has_gaps(&self) -> bool {
        self.memory.flavor != Flavor::Shared
            || self.proposals.iter().all(|it| it.is_noncontiguous != 0)
    }

    /// Whether the selection of btls lets the members take a short cut through shared memory.
    pub fn may_share(&self) -> bool {
        let is_offered = || self.proposals.iter().all(|it| it.offers_shared_memory != 0);
        self.peers.len() == 1 || self.group.is_on_one_host() && is_offered()
    }

    /// The program's own memory, or new memory that only this process maps.
    pub fn map_private(&self) -> Result<Mapping> {
        let mut bases = vec![0; self.peers.len()];
        if self.memory.flavor != Flavor::Allocated {
            bases[self.rank] = self.memory.base.expose_provenance();
            return Ok(Mapping {
                bases,
                owner: Box::new(()),
            });
        }
        let room = self
            .memory
            .size
            .saturating_add(self.proposals[self.rank].slack);
        let mut memory = self.all_or_none(ErrorClass::NoMem, private_memory(room))?;
        bases[self.rank] =
            (memory.as_mut_ptr().expose_provenance()).next_multiple_of(self.memory.alignment);
        Ok(Mapping {
            bases,
            owner: Box::new(memory),
        })
    }

    /// One segment with `header` bytes, and then every rank's part.
    pub fn map_shared(&self, header: usize) -> Result<(Segment, Mapping)> {
        let step = if self.has_gaps() { page_size() } else { 1 };
        let (mut starts, mut total) = (Vec::new(), header.next_multiple_of(page_size()));
        for Proposal { size, slack, .. } in &self.proposals {
            starts.push(total);
            let room = size.saturating_add(*slack).checked_next_multiple_of(step);
            total = total.saturating_add(room.unwrap_or(usize::MAX));
        }
        // The kernel grants shared memory of any size, and kills a process once it is used. So ask
        // whether it would grant as much private memory.
        if total > ALWAYS_GRANTED {
            let trial = (self.rank == 0).then(|| private_memory(total).map(drop));
            self.all_or_none(ErrorClass::NoMem, trial.transpose())?;
        }
        let segment = self.share(total.max(page_size()))?;
        segment.keep_pages(self.osc.selection.sm.cache_size.0);
        let first = segment.as_ptr().expose_provenance();
        if self.proposals.iter().any(|it| it.slack > 0) {
            // Each process maps the segment at an address of its own.
            let own = (first + starts[self.rank]).next_multiple_of(self.memory.alignment);
            starts = exchange(self.group, own - first)?;
        }
        let bases = starts.into_iter().map(|start| first + start).collect();
        Ok((
            segment.clone(),
            Mapping {
                bases,
                owner: Box::new(segment),
            },
        ))
    }

    pub fn share(&self, size: usize) -> Result<Segment> {
        let (engine, allgather) = (&self.osc.engine, |own| ready(self.group.allgather(own)));
        let shared =
            engine.block_on(engine.share(&self.peers, size, Sharing::Required, allgather))?;
        shared.map_err(|cause| error!(RmaShared, "{size} bytes could not be shared: {cause}"))
    }

    /// Turns one process's failure into everyone's, so that none goes on to wait for it.
    pub fn all_or_none<T>(&self, class: ErrorClass, own: Result<T>) -> Result<T> {
        let failures = exchange(self.group, u8::from(own.is_err()))?;
        let own = own?;
        match failures.iter().position(|&it| it != 0) {
            None => Ok(own),
            Some(rank) => Err(Error::new(
                class,
                format!("rank {rank} could not set up its part"),
            )),
        }
    }
}

/// What the engine aligns shared memory of a page or more to.
const SEGMENT_ALIGNMENT: usize = 4096;
/// Less shared memory than this is not worth asking the kernel about.
const ALWAYS_GRANTED: usize = 1 << 20;

fn private_memory(size: usize) -> Result<MmapMut> {
    MmapMut::map_anon(size)
        .map_err(|cause| error!(NoMem, "no memory for a window of {size} bytes: {cause}"))
}

/// Every process's `own`, by rank.
pub fn exchange<T: FromBytes + IntoBytes + Immutable>(
    group: &dyn Collectives,
    own: T,
) -> Result<Vec<T>> {
    let all = group.allgather(own.as_bytes().to_vec())?;
    Ok(all
        .chunks(size_of::<T>())
        .filter_map(|one| T::read_from_bytes(one).ok())
        .collect())
}
