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
fn place(end: usize, size: usize) -> usize {
    if size < 4 * CACHE_LINE {
        end
    } else {
        end.next_multiple_of(CACHE_LINE)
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
    sizes.fold(table, |end, size| {
        place(end.min(isize::MAX as usize), size).saturating_add(size)
    })
}

/// One rank's part in the step. Other ranks are named by their distances.
struct Exchange<'a> {
    outgoing: Parts<'a>,
    readers: Range<usize>,
    incoming: Parts<'a>,
    writers: Range<usize>,
    /// Whether this rank has a block for itself.
    copies_own: bool,
    /// Whether a sender has another block for each reader.
    is_personalised: bool,
    /// The longest payload.
    limit: usize,
}

impl<'a> Exchange<'a> {
    #[inline(always)]
    fn of(comm: &Comm, channel: &Channel, call: &Call<'a>) -> Self {
        let params = &comm.selection.sm;
        let with_all = |outgoing, incoming, is_personalised, limit| Self {
            outgoing,
            readers: channel.others(),
            incoming,
            writers: channel.others(),
            copies_own: true,
            is_personalised,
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
}

#[inline(always)]
pub async fn run(comm: &Comm<'_>, channel: &Channel, call: &Call<'_>) -> Result<()> {
    let it = Exchange::of(comm, channel, call);
    let has_table = it.is_personalised && comm.size > 2;
    let readers = || it.readers.clone().map(|distance| channel.rank_at(distance));
    let len = match has_table {
        true => length(it.outgoing, readers()),
        false => readers()
            .next()
            .map_or(0, |rank| it.outgoing.get(rank).size()),
    };
    let is_inline = len <= it.limit.min(channel.layout.buffer_size);
    let step = channel
        .begin(Label::of(if is_inline { len } else { usize::MAX }), 0)
        .await?;
    if is_inline && len > 0 {
        put(channel, &step, &it, has_table);
        channel.count(it.readers.clone(), |rank| it.outgoing.get(rank).size());
    }
    channel.post(&step);

    let comm = comm.lenient();
    let mut batch = Batch::<2>::new(&comm);
    for rank in readers().filter(|&rank| !is_inline && it.outgoing.get(rank).size() > 0) {
        batch.send(it.outgoing.get(rank), rank);
    }
    let mut result = match it.copies_own {
        true => it
            .outgoing
            .get(comm.rank)
            .copy_to(it.incoming.get(comm.rank)),
        false => Ok(()),
    };
    for distance in it.writers.clone().rev() {
        let rank = channel.rank_at(distance);
        let room = it.incoming.get(rank);
        if room.size() == 0 {
            continue;
        }
        let expected = match has_table {
            true => room
                .size()
                .saturating_add(size_of::<Entry>())
                .saturating_mul(comm.size - 1),
            false => room.size(),
        };
        let (label, offset) = channel.wait(&step, rank, expected).await?;
        if label.len() > channel.layout.buffer_size {
            batch.receive(room, rank);
            continue;
        }
        let mut block = channel.bytes(offset, label.len());
        if has_table {
            block = find(block, comm.size - distance - 1);
        }
        result = result.and(block.copy_to(room));
    }
    result.and(batch.finish().await)
}

#[inline(always)]
fn put(channel: &Channel, step: &Step, exchange: &Exchange, has_table: bool) {
    let block_for = |distance| exchange.outgoing.get(channel.rank_at(distance));
    if !has_table {
        return channel.put(
            step,
            0,
            block_for(exchange.readers.start),
            0..step.label.len(),
        );
    }
    let mut end = exchange.readers.len() * size_of::<Entry>();
    let table = channel.bytes(step.room, end);
    for (index, block) in exchange.readers.clone().map(block_for).enumerate() {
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
