//! The processes that read and write for the others in a collective access, and their buffers.

use std::collections::BTreeMap;

use memmap2::{MmapMut, MmapRaw};
use mica_api::collective::{is_on_one_host, map_everywhere};
use mica_api::{Communicator, Rank, Result};
use mica_engine::{PeerId, Segment, Sharing};

use crate::coverage::Coverage;
use crate::hints::Hints;
use crate::worker::Caller;

/// A file's aggregators. Only a collective access uses this, so it changes alike at all processes.
#[derive(Default)]
pub(crate) struct Aggregators {
    pub ranks: Vec<Rank>,
    pub buffer_size: u64,
    /// For each aggregator on this host, its place among those.
    slots: Vec<Option<usize>>,
    bytes_so_far: u64,
    /// Whether the hosts have tried to share their buffers. Any may have failed.
    pub may_be_shared: bool,
    shared: Option<Segment>,
    /// This process's buffer, while they are not shared.
    private: Option<MmapRaw>,
    pub coverage: Coverage,
}

impl Aggregators {
    /// Gets ready for an access of this many `bytes` in all. Collective.
    pub fn prepare(&mut self, caller: Caller<'_>, hints: &Hints, bytes: u64) -> Result<()> {
        let count = hints.aggregators.min(caller.comm.size() as usize);
        if (self.ranks.len(), self.buffer_size) != (count, hints.buffer_size) {
            *self = Self::choose(caller.comm, count, hints.buffer_size);
        }
        self.bytes_so_far = self.bytes_so_far.saturating_add(bytes);
        // Sharing takes blocking calls, which a worker cannot make.
        if !self.may_be_shared && !caller.is_worker && self.bytes_so_far >= hints.share_after {
            self.may_be_shared = true;
            self.shared = self.share(caller.comm)?;
        }
        if self.shared.is_some() {
            self.private = None;
        } else if self.private.is_none() && self.ranks.contains(&caller.comm.rank()) {
            self.private = MmapMut::map_anon(self.buffer_size as usize)
                .ok()
                .map(MmapRaw::from);
        }
        Ok(())
    }

    /// Chooses `count` aggregators. Takes the first rank of each host, then the second of each, and
    /// so on.
    fn choose(comm: &Communicator, count: usize, buffer_size: u64) -> Self {
        let host_of = |rank| comm.engine().node_of(PeerId(comm.group().peer(rank)));
        let mut seen = BTreeMap::<u32, usize>::new();
        let mut turns = Vec::from_iter((0..comm.size()).map(|rank| {
            let turn = seen.entry(host_of(rank)).or_default();
            *turn += 1;
            (*turn - 1, rank)
        }));
        turns.sort_unstable();
        turns.truncate(count);
        let slot = |&(turn, rank): &_| (host_of(rank) == host_of(comm.rank())).then_some(turn);
        Self {
            ranks: turns.iter().map(|&(_, rank)| rank).collect(),
            slots: turns.iter().map(slot).collect(),
            buffer_size,
            ..Self::default()
        }
    }

    /// Maps the buffers of this host's aggregators in all its processes, or in none.
    fn share(&self, comm: &Communicator) -> Result<Option<Segment>> {
        let host = match is_on_one_host(comm) {
            true => Some(comm.clone()),
            false => comm.split_shared(0)?,
        };
        let size = self.slots.iter().flatten().count() * self.buffer_size as usize;
        let Some(host) = host.filter(|host| host.size() > 1 && size > 0) else {
            return Ok(None);
        };
        // Messages serve as well, whatever the reason for a failure.
        let shared = map_everywhere(&host, size, Sharing::IfOffered);
        Ok(shared
            .inspect_err(|cause| tracing::debug!(%cause, "aggregators use messages"))
            .ok())
    }

    /// Whether the process at `rank` can reach this one's buffer.
    pub fn is_shared_with(&self, comm: &Communicator, rank: Rank) -> bool {
        let host_of = |rank| comm.engine().node_of(PeerId(comm.group().peer(rank)));
        self.shared.is_some() && host_of(rank) == host_of(comm.rank())
    }

    /// The buffer of the aggregator at `index`, if this process can reach it.
    pub fn buffer(&self, comm: &Communicator, index: usize) -> Option<*mut u8> {
        match &self.shared {
            Some(memory) => Some(
                memory
                    .as_ptr()
                    .wrapping_add(self.slots[index]? * self.buffer_size as usize),
            ),
            None if self.ranks[index] == comm.rank() => {
                self.private.as_ref().map(MmapRaw::as_mut_ptr)
            }
            None => None,
        }
    }
}
