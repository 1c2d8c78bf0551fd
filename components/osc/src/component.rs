//! The three components: their parameters, and which of them `--mca osc` leaves.

use std::fmt;

use mica_framework::JobInfo;
use mica_framework::prelude::*;
use mica_registry::{Framework, Linked, Registry, Verdict, inventory};

/// A component of `osc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// Shared memory.
    Sm,
    /// The mtl's put and get.
    Rdma,
    /// Messages.
    Pt2pt,
}

impl Component {
    pub(crate) const ALL: [Self; 3] = [Self::Sm, Self::Rdma, Self::Pt2pt];

    /// Its name in `--mca osc`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm => "sm",
            Self::Rdma => "rdma",
            Self::Pt2pt => "pt2pt",
        }
    }

    const fn linked<P: Params>(self, priority: u32, summary: &'static str) -> Linked {
        Linked {
            framework: Framework::OSC,
            name: self.name(),
            summary,
            priority,
            parameters: P::DECLARATIONS,
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

inventory::submit!(Component::Sm.linked::<SmParams>(100, "Windows in shared memory"));
inventory::submit!(Component::Rdma.linked::<RdmaParams>(50, "Windows by the mtl's put and get"));
inventory::submit!(Component::Pt2pt.linked::<Pt2ptParams>(
    10,
    "Windows by messages; the last resort, even if ruled out"
));

#[derive(Params)]
pub(crate) struct SmParams {
    /// Single-element atomics take no lock within one range of a target's memory, which grows to
    /// hold them. Once a longer accumulate has reached that target, it grows only to this size.
    #[param(default = "256", level = 6)]
    pub atomic_span: Size,
    /// Milliseconds for which a lock request lets an older one go first although it could be granted.
    /// Each further overtaking waits this much longer.
    #[param(default = 20, range = 1..=60000, level = 6)]
    pub overtake_after: u32,
    /// Memory of freed windows that their rank 0 keeps for the next, once it has made a second window
    /// of about that size.
    #[param(default = "8MiB", level = 5)]
    pub cache_size: Size,
    /// Flushes that wait for nothing make progress on other communication once in this many calls.
    #[param(default = 1024, range = 1..=1000000, level = 6)]
    pub progress_interval: u32,
}

#[derive(Params)]
pub(crate) struct RdmaParams {
    /// Microseconds for which a flush waits for a target on this host to take short operations from
    /// a message, for each run of bytes in them, before it does them by put and get. A get through
    /// the bounce buffer waits as long for its start. With 0 no message is sent.
    #[param(default = 3, range = 0..=1000000, level = 5)]
    pub target_wait: u32,
    /// While such a target is outside Mica, or the host is oversubscribed, short operations go by put
    /// and get at once, for up to this many runs of bytes between two flushes.
    #[param(default = 8, level = 6)]
    pub direct_runs: u32,
    /// Once this many messages to such a target were taken back and it has not noticed, it gets no more.
    #[param(default = 4, range = 1..=1024, level = 6)]
    pub max_revoked: u32,
    /// Regions of a dynamic window that ranks on the same host reach by put and get. Further ones
    /// are reached by messages. Rank 0's value counts.
    #[param(default = 64, level = 5)]
    pub max_attach: u32,
}

#[derive(Params)]
pub(crate) struct Pt2ptParams {
    /// Most data that travels inside a request or a reply. More takes messages of its own.
    #[param(default = "4KiB", range = 64..=16384, level = 4)]
    pub inline_limit: Size,
    /// Requests to one target are sent once they fill this much.
    #[param(default = "4KiB", range = 1..=16384, level = 5)]
    pub batch_size: Size,
    /// The pieces in which a long accumulate is sent and applied.
    #[param(default = "128KiB", range = 64..=1073741824, level = 5)]
    pub piece_size: Size,
    /// Most replies and transfers that an origin awaits from one target. A further operation waits.
    #[param(default = 1024, range = 1..=1000000, level = 5)]
    pub max_outstanding: u32,
    /// Most ranks for which a fence is one message to every other rank. With more, it is a flush and
    /// a dissemination barrier. Rank 0's value counts.
    #[param(default = 8, range = 0..=65536, level = 5)]
    pub direct_fence_ranks: u32,
    /// Whether a lock on another rank is asked for only with the epoch's first operations.
    #[param(default = true, level = 4)]
    pub lazy_locks: bool,
    /// As `osc_sm_overtake_after`, for locks that are kept by messages.
    #[param(default = 20, range = 1..=60000, level = 6)]
    pub overtake_after: u32,
}

/// The components that a process may use, and their parameters.
pub struct Selection {
    /// The highest priority first.
    pub(crate) order: Vec<Component>,
    pub(crate) sm: SmParams,
    pub(crate) rdma: RdmaParams,
    pub(crate) pt2pt: Pt2ptParams,
}

impl Selection {
    /// Ranks the components, and records why for `mica info`. `has_btl_sm` says whether the ranks of
    /// a host may share memory.
    pub fn new(registry: &Registry, job: JobInfo, has_btl_sm: bool) -> mica_registry::Result<Self> {
        let mut order = Vec::new();
        registry.select(Framework::OSC, job, |entrant| {
            let is_it = |it: &Component| it.name() == entrant.candidate.manifest.name;
            let Some(component) = Component::ALL.into_iter().find(is_it) else {
                return Ok(Verdict::PassedOver("osc takes no plugins".into()));
            };
            let is_outranked = order.contains(&Component::Pt2pt);
            order.push(component);
            let chosen = |windows: &str| Verdict::Chosen(windows.into());
            Ok(match component {
                _ if is_outranked => Verdict::PassedOver(
                    "pt2pt has a higher priority and serves every window".into(),
                ),
                Component::Sm if !has_btl_sm => Verdict::PassedOver(
                    "btl sm is not in use, so it serves only windows of one rank".into(),
                ),
                Component::Sm => chosen("allocated and shared windows within a host"),
                Component::Rdma => chosen("windows whose memory the mtl can register"),
                Component::Pt2pt => chosen("every window that no other component takes"),
            })
        })?;
        // Not from the entrants: a component that is ruled out still lends its parameters.
        Ok(Self {
            order,
            sm: registry.params_of(Framework::OSC, Component::Sm.name())?,
            rdma: registry.params_of(Framework::OSC, Component::Rdma.name())?,
            pt2pt: registry.params_of(Framework::OSC, Component::Pt2pt.name())?,
        })
    }
}
