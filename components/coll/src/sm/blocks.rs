//! Gather, scatter, allgather and all-to-all, with their `v` and `w` forms, in one step.
//!
//! The ranks need not know each other's sizes, so each sender decides for itself: it puts its blocks
//! in its payload, or posts that they come as messages.

use std::ops::Range;

use mica_datatype::Result;
use mica_datatype::data::{Data, Parts};

use super::channel::Channel;
use super::ring::{Label, Step};
use crate::batch::Batch;
use crate::call::{Call, Rooted};
use crate::comm::Comm;

/// A payload of several blocks starts with a table of where each begins and ends.
type Entry = [u8; 8];
const CACHE_LINE: usize = 64;

/// Where a block goes that comes after `end`. Long ones are aligned, as they are copied faster so.
#[inline(always)]
pub fn place(end: usize, size: usize) -> usize {
    if size < 4 * CACHE_LINE {
        end
    } else {
        end.min(isize::MAX as usize).next_multiple_of(CACHE_LINE)
    }
}

/// The length of a payload with a block of `parts` for each of the `readers`.
#[inline]
pub fn length(parts: Parts, readers: impl Iterator<Item = usize> + Clone) -> usize {
    let count = readers.clone().count();
    let table = if count > 1 {
        count * size_of::<Entry>()
    } else {
        0
    };
    let sizes = readers.map(|rank| parts.get(rank).size());
    sizes.fold(table, |end, size| place(end, size).saturating_add(size))
}

/// One rank's part in the step. Other ranks are named by their distances.
pub struct Exchange<'a> {
    outgoing: Parts<'a>,
    readers: Range<usize>,
    incoming: Parts<'a>,
    pub writers: Range<usize>,
    /// Whether this rank has a block for itself.
    copies_own: bool,
    /// Whether a sender has other blocks for several readers.
    has_table: bool,
    /// Whether messages leave only once the writers have posted. In an all-to-all of several ranks they
    /// would otherwise come while their receiver awaits other posts, and be copied aside as unexpected.
    /// If a wait fails they never leave, but a member's failure ends the collective at every rank.
    sends_last: bool,
    /// The longest payload.
    limit: usize,
}

impl<'a> Exchange<'a> {
    #[inline(always)]
    pub fn of(comm: &Comm, channel: &Channel, call: &Call<'a>) -> Self {
        let params = &comm.selection.sm;
        let with_all = |outgoing, incoming, is_personalised, limit| Self {
            outgoing,
            readers: channel.others(),
            incoming,
            writers: channel.others(),
            copies_own: true,
            has_table: is_personalised && comm.size > 2,
            sends_last: matches!(call, Call::Alltoall { .. }) && comm.size > 2,
            limit,
        };
        // As in a gather: the own block, and the root's, and with whom this rank deals.
        let towards_root = |rooted: &Rooted<'a>, is_personalised, limit| {
            let own = Parts::Same(rooted.own.unwrap_or(Data::nothing()));
            let (readers, writers) = match rooted.parts {
                Some(_) => (0..0, channel.others()),
                None => (channel.only(rooted.root), 0..0),
            };
            Self {
                readers,
                writers,
                copies_own: rooted.own.is_some() && rooted.parts.is_some(),
                ..with_all(own, rooted.parts.unwrap_or(own), is_personalised, limit)
            }
        };
        match call {
            Call::Gather(rooted) => towards_root(rooted, false, params.gather_limit.0),
            Call::Scatter(rooted) => {
                let mut it = towards_root(rooted, true, params.scatter_limit.0);
                (it.outgoing, it.incoming) = (it.incoming, it.outgoing);
                (it.readers, it.writers) = (it.writers, it.readers);
                it
            }
            Call::Allgather(own, parts) => {
                with_all(Parts::Same(*own), *parts, false, params.allgather_limit.0)
            }
            Call::Alltoall {
                outgoing, incoming, ..
            } => with_all(
                outgoing.unwrap_or(*incoming),
                *incoming,
                true,
                params.alltoall_limit.0,
            ),
            _ => unreachable!("other calls have algorithms of their own"),
        }
    }

    /// The length of this rank's payload, unless its blocks must go as messages.
    #[inline(always)]
    pub fn length(&self, channel: &Channel) -> Option<usize> {
        let mut readers = self
            .readers
            .clone()
            .map(|distance| channel.rank_at(distance));
        let len = match self.has_table {
            true => length(self.outgoing, readers),
            false => readers
                .next()
                .map_or(0, |rank| self.outgoing.get(rank).size()),
        };
        (len <= self.limit.min(channel.layout.buffer_size)).then_some(len)
    }

    /// Posts a step, with the blocks if its label has room for them.
    #[inline(always)]
    pub fn post(&self, channel: &Channel, step: &Step) {
        if (1..=channel.layout.buffer_size).contains(&step.label.len()) {
            let first = self.outgoing.get(channel.rank_at(self.readers.start));
            match self.has_table {
                true => put_with_table(channel, step, self.outgoing, self.readers.clone()),
                false => channel.put(step, 0, first, 0..first.size()),
            }
            channel.count(self.readers.clone(), |rank| self.outgoing.get(rank).size());
        }
        channel.post(step, !self.readers.is_empty());
    }

    /// Sends the blocks as messages.
    fn send(&self, channel: &Channel, batch: &mut Batch<'a, 2>) {
        let readers = self.readers.clone().map(|it| channel.rank_at(it));
        for rank in readers.filter(|&rank| self.outgoing.get(rank).size() > 0) {
            batch.send(self.outgoing.get(rank), rank);
        }
    }

    #[inline(always)]
    pub fn copy_own(&self, channel: &Channel) -> Result<()> {
        match self.copies_own {
            true => (self.outgoing.get(channel.rank)).copy_to(self.incoming.get(channel.rank)),
            false => Ok(()),
        }
    }

    #[inline(always)]
    pub fn room_for(&self, channel: &Channel, distance: usize) -> Data<'a> {
        self.incoming.get(channel.rank_at(distance))
    }

    /// About how long the payload is that has the block for `room`.
    #[inline(always)]
    pub fn expected(&self, channel: &Channel, room: Data) -> usize {
        let each = room.size().saturating_add(size_of::<Entry>());
        match self.has_table {
            true => each.saturating_mul(channel.layout.ranks - 1),
            false => room.size(),
        }
    }

    /// This rank's block in the post of the rank at `distance`, unless it comes as a message.
    #[inline(always)]
    pub fn block_in<'c>(
        &self,
        channel: &'c Channel,
        (label, offset): (Label, usize),
        distance: usize,
    ) -> Option<Data<'c>> {
        let payload = (label.len() <= channel.layout.buffer_size)
            .then(|| channel.bytes(offset, label.len()))?;
        match self.has_table {
            true => Some(find(payload, channel.layout.ranks - distance - 1)),
            false => Some(payload),
        }
    }
}

pub async fn run(comm: &Comm<'_>, channel: &Channel, call: &Call<'_>) -> Result<()> {
    let exchange = Exchange::of(comm, channel, call);
    let len = exchange.length(channel);
    let step = channel
        .begin(Label::of(len.unwrap_or(usize::MAX)), 0)
        .await?;
    exchange.post(channel, &step);

    let comm = comm.lenient();
    let mut batch = Batch::<2>::new(&comm);
    if len.is_none() && !exchange.sends_last {
        exchange.send(channel, &mut batch);
    }
    let mut result = exchange.copy_own(channel);
    for distance in exchange.writers.clone().rev() {
        let (rank, room) = (
            channel.rank_at(distance),
            exchange.room_for(channel, distance),
        );
        if room.size() > 0 {
            let post = channel
                .wait(&step, rank, exchange.expected(channel, room))
                .await?;
            match exchange.block_in(channel, post, distance) {
                Some(block) => result = result.and(block.copy_to(room)),
                None => batch.receive(room, rank),
            }
        }
    }
    if len.is_none() && exchange.sends_last {
        exchange.send(channel, &mut batch);
    }
    result.and(batch.finish().await)
}

fn put_with_table(channel: &Channel, step: &Step, blocks: Parts, readers: Range<usize>) {
    let mut end = readers.len() * size_of::<Entry>();
    let table = channel.bytes(step.room, end);
    for (index, distance) in readers.enumerate() {
        let block = blocks.get(channel.rank_at(distance));
        let start = place(end, block.size());
        end = start + block.size();
        let entry: Entry = ((end as u64) << 32 | start as u64).to_le_bytes();
        table.write(index * size_of::<Entry>(), &entry);
        channel.put(step, start, block, 0..block.size());
    }
}

/// The block that entry `index` of a payload's table names. If the sender is in another collective,
/// which is the program's mistake, it is some part of the payload.
fn find(payload: Data, index: usize) -> Data {
    let (mut entry, at): (Entry, _) = ([0; 8], index * size_of::<Entry>());
    if at + entry.len() <= payload.size() {
        payload.read(at, &mut entry);
    }
    let entry = u64::from_le_bytes(entry);
    let end = ((entry >> 32) as usize).min(payload.size());
    payload.items((entry as u32 as usize).min(end)..end)
}
