//! Making a window: its ranks choose a component together, and set that up (MPI 5.0, section 12.2).

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use mica_datatype::raw::Buffer;
use mica_datatype::{Rank, Result, error};
use mica_engine::{Engine, PeerId, Segment, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::accumulate::Policy;
use crate::builder::{Builder, Collectives, Mapping, Memory, Osc, Proposal, exchange};
use crate::component::{Component, Selection};
use crate::epoch::Epochs;
use crate::exposure::Exposure;
use crate::pt2pt::channel::{Address, Channel};
use crate::pt2pt::dispatcher::Dispatcher;
use crate::pt2pt::module::{Module, Options};
use crate::pt2pt::wire::WindowId;
use crate::rdma::Rdma;
use crate::sm::{Control, Layout, SharedControl};
use crate::window::{Flavor, Member, Window};

/// What each rank tells the others of a window that uses messages.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Contact {
    context: u32,
    index: u32,
    generation: u32,
    is_ready: u32,
}

impl Osc {
    /// Ranks the components for `engine`'s job.
    pub fn new(engine: &Engine) -> Result<Self> {
        let selection = Selection::new(
            engine.registry(),
            *engine.job(),
            engine.offers_shared_memory(),
        );
        Ok(Self {
            selection: selection.map_err(|cause| error!(Arg, "{cause}"))?,
            engine: engine.clone(),
            dispatcher: OnceLock::new(),
        })
    }

    /// Makes a window, and says whether its parts have gaps between them. Collective.
    ///
    /// It goes to the first component, in rank 0's order, that every rank allows and that can serve
    /// it. If there is none, `pt2pt` takes it all the same.
    ///
    /// # Safety
    /// The program's own memory stays valid to read and write until the window is freed.
    pub unsafe fn create(&self, group: &dyn Collectives, memory: Memory) -> Result<(Window, bool)> {
        let builder = Builder::new(self, group, memory)?;
        let place = |proposal: &Proposal, component: Component| proposal.places[component as usize];
        let mut order = Vec::from(Component::ALL);
        order.retain(|&it| {
            builder
                .proposals
                .iter()
                .all(|rank| place(rank, it) != u8::MAX)
        });
        order.sort_by_key(|&it| place(&builder.proposals[0], it));
        order.truncate(
            order
                .iter()
                .position(|&it| it == Component::Pt2pt)
                .unwrap_or(usize::MAX),
        );
        let mut window = None;
        for component in order {
            window = match component {
                Component::Sm => builder.sm(),
                _ => builder.rdma(),
            }?;
            if window.is_some() {
                break;
            }
        }
        let window = window.map_or_else(|| builder.pt2pt(), Ok)?;
        let (component, flavor, ranks) = (window.component(), memory.flavor, builder.peers.len());
        tracing::info!("{component} serves a window of {ranks} ranks ({flavor:?})");
        Ok((window, builder.has_gaps()))
    }
}

impl Builder<'_> {
    fn sm(&self) -> Result<Option<Window>> {
        let is_ours = matches!(self.memory.flavor, Flavor::Allocated | Flavor::Shared);
        // The only rank of a dynamic window still hears of a range error from the closing call.
        let is_alone = self.peers.len() == 1 && self.memory.flavor == Flavor::Created;
        if !self.may_share() || !is_ours && !is_alone {
            return Ok(None);
        }
        let layout = Layout::new(self.peers.len(), 0);
        let shared = match is_ours {
            true => self.map_shared(layout.bytes()),
            false => (self.share(layout.bytes())).and_then(|it| Ok((it, self.map_private()?))),
        };
        let (segment, mapping) = match shared {
            Err(cause) if self.memory.flavor != Flavor::Shared => {
                return Ok(self.decline(Component::Sm, &cause));
            }
            shared => shared?,
        };
        let anchor = if is_ours { segment.as_ptr().addr() } else { 0 };
        let policy = Policy {
            anchor,
            span_limit: Some(self.osc.selection.sm.atomic_span.0),
        };
        let control = Some(self.control(segment, layout));
        let exposure = self.exposure(mapping.bases[self.rank], mapping.owner, policy, control);
        Ok(Some(self.assemble(&mapping.bases, exposure, None, None)))
    }

    fn rdma(&self) -> Result<Option<Window>> {
        let (engine, flavor) = (&self.osc.engine, self.memory.flavor);
        let regions = (flavor == Flavor::Dynamic).then_some(self.proposals[0].max_attach as usize);
        if flavor == Flavor::Shared
            || self.peers.len() == 1
            || regions.is_some() && !self.may_share()
        {
            return Ok(None);
        }
        let mapping = self.map_private()?;
        let (base, size) = (
            std::ptr::with_exposed_provenance(mapping.bases[self.rank]),
            self.memory.size,
        );
        // SAFETY: the memory is valid until the window is freed, which deregisters it.
        let register = || unsafe { engine.register(Span::new(base, size)) };
        // Messages serve wherever the mtl cannot, whatever its reason.
        let key = (size > 0)
            .then(register)
            .and_then(Result::ok)
            .unwrap_or_default();
        let window = self.open_rdma(mapping, &key, regions);
        if !key.is_empty() && !matches!(window, Ok(Some(_))) {
            engine.deregister(&key);
        }
        window
    }

    fn open_rdma(
        &self,
        mapping: Mapping,
        key: &[u8],
        regions: Option<usize>,
    ) -> Result<Option<Window>> {
        let lengths = exchange(self.group, key.len())?;
        let longest = lengths.iter().copied().max().unwrap_or(0);
        if longest == 0 && regions.is_none() {
            return Ok(self.decline(Component::Rdma, &"the mtl has registered no memory"));
        }
        let mut padded = key.to_vec();
        padded.resize(longest.max(1), 0);
        let all = self.group.allgather(padded)?;
        let keys = all.chunks(longest.max(1)).zip(lengths);
        let keys = keys.map(|(key, length)| key[..length].to_vec()).collect();
        let ranks = self.peers.len();
        let sizes = self.proposals.iter().map(|it| it.size);
        let longest = sizes.chain(regions.map(|_| usize::MAX)).max().unwrap_or(0);
        let layout = Layout::new(ranks, Rdma::control_words(ranks, regions))
            .with_bounce_buffers(crate::bounce::words(ranks, longest));
        let segment = self.may_share().then(|| self.share(layout.bytes()).ok());
        let control = segment.flatten().map(|it| self.control(it, layout));
        let (messages, exposure) = self.connect(
            mapping.bases[self.rank],
            mapping.owner,
            control.clone(),
            Component::Rdma,
        )?;
        let rdma = Rdma::new(
            messages.clone(),
            keys,
            control,
            regions,
            &self.osc.selection.rdma,
        );
        Ok(Some(self.assemble(
            &mapping.bases,
            exposure,
            Some(messages),
            Some(rdma),
        )))
    }

    fn pt2pt(&self) -> Result<Window> {
        let mapping = match self.memory.flavor {
            // The program has asked for this memory, whatever the btls.
            Flavor::Shared => self.map_shared(0)?.1,
            _ => self.map_private()?,
        };
        let (messages, exposure) = self.connect(
            mapping.bases[self.rank],
            mapping.owner,
            None,
            Component::Pt2pt,
        )?;
        Ok(self.assemble(&mapping.bases, exposure, Some(messages), None))
    }

    fn decline(&self, component: Component, cause: &dyn std::fmt::Display) -> Option<Window> {
        tracing::debug!("{component} declines a window: {cause}");
        None
    }

    fn control(&self, segment: Segment, layout: Layout) -> Arc<SharedControl> {
        let overtake_after = Duration::from_millis(self.osc.selection.sm.overtake_after.into());
        Arc::new(Control::new(segment, layout, self.rank, overtake_after))
    }

    fn exposure(
        &self,
        base: usize,
        owner: Box<dyn Any + Send + Sync>,
        policy: Policy,
        control: Option<Arc<SharedControl>>,
    ) -> Arc<Exposure> {
        Arc::new(Exposure {
            rank: self.rank,
            base,
            size: self.memory.size,
            attached: (self.memory.flavor == Flavor::Dynamic).then(Mutex::default),
            policy,
            control,
            private_lock: Default::default(),
            reading: Mutex::default(),
            _owner: owner,
        })
    }

    /// Starts to serve the memory at `base` by messages, and returns once every rank does.
    fn connect(
        &self,
        base: usize,
        owner: Box<dyn Any + Send + Sync>,
        control: Option<Arc<SharedControl>>,
        component: Component,
    ) -> Result<(Arc<Module>, Arc<Exposure>)> {
        let Osc {
            engine,
            selection,
            dispatcher,
        } = self.osc;
        let reserved = self.group.context().and_then(|context| {
            let dispatcher = dispatcher.get_or_init(|| Dispatcher::new(engine.clone(), context));
            Ok((dispatcher, dispatcher.reserve()?))
        });
        let own = reserved
            .as_ref()
            .map_or(Contact::default(), |(dispatcher, id)| Contact {
                context: dispatcher.context,
                index: id.index,
                generation: id.generation,
                is_ready: 1,
            });
        let contacts = exchange(self.group, own);
        let (dispatcher, id) = reserved?;
        let contacts = contacts.and_then(|all| match all.iter().position(|it| it.is_ready == 0) {
            Some(rank) => Err(error!(Other, "rank {rank} has no room for another window")),
            None => Ok(all),
        });
        let address = |(contact, &peer): (Contact, &PeerId)| {
            let Contact {
                context,
                index,
                generation,
                ..
            } = contact;
            Address {
                peer,
                context,
                window: WindowId { index, generation },
            }
        };
        let contacts = contacts.inspect_err(|_| dispatcher.remove(id))?;
        let channel = Channel {
            dispatcher: dispatcher.clone(),
            rank: self.rank as Rank,
            members: contacts
                .into_iter()
                .zip(&*self.peers)
                .map(address)
                .collect(),
        };
        let span_limit = control.is_none().then_some(selection.sm.atomic_span.0);
        let exposure = self.exposure(
            base,
            owner,
            Policy {
                anchor: 0,
                span_limit,
            },
            control,
        );
        // A program may load and store a shared window's memory under a lock.
        let has_lazy_locks = selection.pt2pt.lazy_locks && self.memory.flavor != Flavor::Shared;
        let has_direct_fence = component == Component::Pt2pt
            && self.peers.len() <= self.proposals[0].direct_fence_ranks as usize
            && matches!(self.memory.flavor, Flavor::Created | Flavor::Allocated);
        let announces_span = component == Component::Rdma && span_limit.is_some();
        let options = Options {
            has_lazy_locks,
            has_direct_fence,
            announces_span,
        };
        let messages = Module::open(channel, exposure.clone(), &selection.pt2pt, options);
        exchange(self.group, 0u8).inspect_err(|_| dispatcher.remove(id))?;
        Ok((messages, exposure))
    }

    fn assemble(
        &self,
        bases: &[usize],
        exposure: Arc<Exposure>,
        messages: Option<Arc<Module>>,
        rdma: Option<Rdma>,
    ) -> Window {
        let Osc {
            engine, selection, ..
        } = self.osc;
        let member = |(rank, &Proposal { size, unit, .. }): (usize, &Proposal)| {
            let base = bases[rank];
            // The short way counts nothing for `--report`, and reaches only the processor's memory.
            let is_direct = (rank == self.rank || messages.is_none() && !engine.is_reporting())
                && Buffer::bytes(std::ptr::with_exposed_provenance(base), size)
                    .contiguous()
                    .is_some();
            let (direct_size, lock) = match is_direct {
                true => (size, std::ptr::from_ref(exposure.accumulate_lock(rank).0)),
                false => (0, std::ptr::null()),
            };
            Member {
                size,
                unit,
                base,
                direct_size,
                lock,
            }
        };
        Window {
            members: self.proposals.iter().enumerate().map(member).collect(),
            epochs: Epochs::new(self.peers.len()),
            policy: exposure.policy,
            control: exposure.control.clone(),
            countdown: 0.into(),
            // Others' requests to this process wait for its progress, and the short way of a flush
            // does not see that its target has failed.
            progress_interval: if messages.is_some() || engine.is_fault_tolerant() {
                1
            } else {
                selection.sm.progress_interval
            },
            piece_size: selection.pt2pt.piece_size.0,
            messages,
            rdma,
            exposure,
            peers: self.peers.clone(),
            pscw: Mutex::default(),
            flavor: self.memory.flavor,
            engine: engine.clone(),
        }
    }
}
