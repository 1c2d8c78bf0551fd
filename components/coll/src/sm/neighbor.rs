//! The neighbourhood collectives, in one step.
//!
//! A payload has a table of its rank's edges, and then their blocks. A rank's n-th edge from a
//! source is the n-th that names it in the source's table, as with messages. A sender whose blocks
//! are too long posts that they come as messages.

use mica_datatype::data::Data;
use mica_datatype::{PROC_NULL, Result, error};

use super::blocks::place;
use super::channel::Channel;
use super::ring::Label;
use crate::batch::Batch;
use crate::call::Neighborhood;
use crate::comm::Comm;

/// An edge's destination, and where its block begins and ends. The first block follows the table.
type Entry = [[u8; 4]; 3];
const ENTRY: usize = size_of::<Entry>();

pub async fn run(comm: &Comm<'_>, channel: &Channel, call: &Neighborhood<'_>) -> Result<()> {
    let edges = || {
        let all = call.destinations.iter().enumerate();
        all.filter(|(_, to)| **to != PROC_NULL)
            .map(|(index, &to)| (to as usize, call.outgoing.get(index)))
    };
    let leaving = || edges().filter(|(to, _)| *to != comm.rank);
    let table = leaving().count() * ENTRY;
    let len = leaving().fold(table, |end, (_, block)| {
        place(end, block.size()).saturating_add(block.size())
    });
    let is_inline = len <= (comm.selection.sm.neighbor_limit.0).min(channel.layout.buffer_size);
    let step = channel
        .begin(Label::of(if is_inline { len } else { usize::MAX }), 0)
        .await?;
    let lenient = comm.lenient();
    let mut batch = Batch::<4>::new(&lenient);
    let mut end = table;
    for (index, (to, block)) in leaving().enumerate() {
        if !is_inline {
            batch.send(block, to);
            continue;
        }
        let start = place(end, block.size());
        end = start + block.size();
        let entry: Entry = [to, start, end].map(|it| (it as u32).to_le_bytes());
        channel
            .bytes(step.room, table)
            .write(index * ENTRY, entry.as_flattened());
        channel.put(&step, start, block, 0..block.size());
        channel.count(channel.only(to), |_| block.size());
    }
    channel.post(&step, true);

    let mut result = Ok(());
    for (turn, (index, from)) in call.receives().enumerate() {
        let room = call.incoming.get(index);
        let earlier = call
            .receives()
            .take(turn)
            .filter(|(_, it)| *it == from)
            .count();
        let block = if from == comm.rank {
            edges()
                .filter(|(to, _)| *to == from)
                .nth(earlier)
                .map(|(_, block)| block)
        } else {
            let (label, offset) = channel.wait(&step, from, len.max(ENTRY)).await?;
            if label.len() > channel.layout.buffer_size {
                batch.receive(room, from);
                continue;
            }
            find(channel.bytes(offset, label.len()), comm.rank, earlier)
        };
        let lacking = || {
            error!(
                Topology,
                "rank {from} has fewer edges to this rank than this rank has from it"
            )
        };
        result = result.and(
            block
                .ok_or_else(lacking)
                .and_then(|block| block.copy_to(room)),
        );
    }
    result.and(batch.finish().await)
}

/// The block of a payload for `rank`, after `earlier` others for it.
fn find(payload: Data, rank: usize, earlier: usize) -> Option<Data> {
    let entry = |index: usize| {
        let mut entry = Entry::default();
        ((index + 1) * ENTRY <= payload.size()).then(|| {
            payload.read(index * ENTRY, entry.as_flattened_mut());
            entry.map(|it| u32::from_le_bytes(it) as usize)
        })
    };
    let [_, first_block, _] = entry(0)?;
    // What padding follows the table is no entry, but comes after all that are.
    let entries = (0..first_block / ENTRY).map_while(entry);
    let [_, start, end] = entries.filter(|[to, ..]| *to == rank).nth(earlier)?;
    (start <= end && end <= payload.size()).then(|| payload.items(start..end))
}
