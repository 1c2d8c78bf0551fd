//! The collectives in which a rank reads all the data that it needs straight from its source:
//! barrier, broadcast, scan, and the reductions of short data or of two ranks.

use std::ops::Range;

use mica_datatype::Result;
use mica_datatype::data::{Data, Scratch};

use super::channel::{Channel, opening};
use super::ring::{Label, Step};
use crate::call::Call;
use crate::comm::Comm;
use crate::reduction::{Order, Reduction};

/// Whether each rank reads all that it needs from its source, so that the ranks do not share work out.
#[inline(always)]
pub fn suits(comm: &Comm, channel: &Channel, call: &Call) -> bool {
    let params = &comm.selection.sm;
    let are_few = || comm.size <= params.direct_ranks || channel.is_oversubscribed;
    let others_bytes = |it: &Reduction| it.input.size().saturating_mul(comm.size - 1);
    match call {
        Call::Barrier => are_few(),
        Call::Reduce(it, _) => {
            comm.size == 2
                || channel.is_oversubscribed
                || others_bytes(it) <= params.reduce_direct_limit.0
        }
        Call::Allreduce(it) => are_few() && others_bytes(it) <= params.allreduce_direct_limit.0,
        _ => true,
    }
}

/// Unless it `is_direct`, only rank 0 reads every flag, and the others then read only that rank's.
#[inline(always)]
pub async fn barrier(channel: &Channel, is_direct: bool) -> Result<()> {
    let arrival = channel.begin(Label::default(), 0).await?;
    channel.post(&arrival, true);
    if is_direct || channel.rank == 0 {
        channel.receive(&arrival, channel.others(), 0).await?;
    }
    if !is_direct {
        let release = channel.begin(Label::default(), 0).await?;
        channel.post(&release, channel.rank == 0);
        if channel.rank != 0 {
            channel.receive(&release, channel.only(0), 0).await?;
        }
        channel.all_reached(&arrival);
    }
    Ok(())
}

/// This rank's part in a broadcast, a reduce, an allreduce or a scan.
pub struct Flow<'a> {
    pub data: Data<'a>,
    /// The distances of the ranks that read this one's data, and of those whose data it reads.
    readers: Range<usize>,
    pub writers: Range<usize>,
}

impl<'a> Flow<'a> {
    #[inline(always)]
    pub fn of(channel: &Channel, call: &Call<'a>) -> Self {
        let (rank, ranks, others) = (channel.rank, channel.layout.ranks, channel.others());
        let is_root = |root: i32| root as usize == rank;
        let (data, readers, writers) = match *call {
            Call::Bcast(data, root) if is_root(root) => (data, others, 0..0),
            Call::Bcast(data, root) => (data, 0..0, channel.only(root as usize)),
            Call::Reduce(it, root) if is_root(root) => (it.input, 0..0, others),
            Call::Reduce(it, root) => (it.input, channel.only(root as usize), 0..0),
            Call::Allreduce(it) => (it.input, others.clone(), others),
            Call::Scan { reduction, .. } => (reduction.input, 1..ranks - rank, ranks - rank..ranks),
            _ => unreachable!("other calls have algorithms of their own"),
        };
        Self {
            data,
            readers,
            writers,
        }
    }

    /// The label for a piece of `len` bytes.
    #[inline(always)]
    pub fn label(&self, len: usize) -> Label {
        Label::of(if self.readers.is_empty() { 0 } else { len })
    }

    /// Posts a step, with some of the packed `bytes` if any rank reads them.
    #[inline(always)]
    pub fn post(&self, channel: &Channel, step: &Step, bytes: Range<usize>) {
        if !self.readers.is_empty() && step.label.len > 0 {
            channel.put(step, 0, self.data, bytes);
        }
        channel.post(step, !self.readers.is_empty() || step.label.len > 0);
    }

    /// Makes this rank's result for the `bytes` that a step has carried.
    #[inline(always)]
    pub fn consume(
        &self,
        channel: &Channel,
        call: &Call,
        step: &Step,
        bytes: Range<usize>,
    ) -> Result<()> {
        channel.count(self.readers.clone(), |_| bytes.len());
        consume(channel, call, step, bytes)
    }
}

/// Runs a broadcast, a reduce, an allreduce or a scan, a piece in each step.
pub async fn run(channel: &Channel, call: &Call<'_>) -> Result<bool> {
    let flow = Flow::of(channel, call);
    let total = flow.data.size();
    let is_long = total > channel.piece_size;
    let piece = match call.reduction() {
        _ if !is_long => total,
        Some(reduction) => channel.piece_size - channel.piece_size % reduction.packed().unit(),
        None => channel.piece_size,
    };
    let (mut start, mut index) = (0, 0);
    loop {
        let bytes = start..total.min(start + piece);
        let (is_opening, len) = (is_long && index == 0, bytes.len());
        let label = if is_opening {
            opening(len, total, flow.data)
        } else {
            flow.label(len)
        };
        // Data that goes one way spreads over the buffers, where the next call may send it back.
        let lane = if matches!(call, Call::Allreduce(_)) {
            0
        } else {
            index / 2
        };
        let step = channel.begin(label, lane).await?;
        flow.post(channel, &step, bytes.clone());
        if !is_opening {
            channel.receive(&step, flow.writers.clone(), len).await?;
        } else if channel.agree(&step).await? {
            channel.expect_steps(total.div_ceil(piece) - 1);
        } else {
            return Ok(false);
        }
        flow.consume(channel, call, &step, bytes.clone())?;
        if bytes.end == total {
            return Ok(true);
        }
        channel.note_progress();
        (start, index) = (bytes.end, index + 1);
    }
}

#[inline(always)]
fn consume(channel: &Channel, call: &Call, step: &Step, bytes: Range<usize>) -> Result<()> {
    let (rank, len) = (channel.rank, bytes.len());
    let (reduction, order, ranks) = match call {
        Call::Bcast(data, root) if *root as usize != rank => {
            data.unpack_from(
                bytes.start,
                channel.bytes(channel.payload(step, *root as usize, len), len),
            );
            return Ok(());
        }
        Call::Reduce(it, root) if *root as usize == rank => (it, Order::Tree, channel.layout.ranks),
        Call::Allreduce(it) => (it, Order::Tree, channel.layout.ranks),
        Call::Scan {
            reduction,
            exclusive: false,
        } => (reduction, Order::Scan, rank + 1),
        Call::Scan { reduction, .. } if rank > 0 => (reduction, Order::ExclusiveScan, rank),
        _ => return Ok(()),
    };
    let mut scratch = Scratch::new();
    let own = packed(reduction.input, bytes.clone(), &mut scratch)?;
    fold_into_output(
        reduction,
        order,
        ranks,
        #[inline(always)]
        |other| match other == rank {
            true => own,
            false => channel.bytes(channel.payload(step, other, len), len),
        },
        bytes,
    )
}

/// A range of the packed bytes of `data`, copied only if they do not lie in memory as they are.
#[inline(always)]
pub fn packed<'a>(
    data: Data<'a>,
    bytes: Range<usize>,
    scratch: &'a mut Scratch,
) -> Result<Data<'a>> {
    if let Some(all) = data.as_bytes() {
        return Ok(all.items(bytes));
    }
    let copy = scratch.bytes(bytes.len())?;
    data.pack_to(bytes.start, copy);
    Ok(copy)
}

/// Combines the packed operands of the first `ranks` in a range of the output's packed bytes.
#[inline(always)]
pub fn fold_into_output<'d>(
    reduction: &Reduction,
    order: Order,
    ranks: usize,
    operand: impl Fn(usize) -> Data<'d>,
    bytes: Range<usize>,
) -> Result<()> {
    let mut scratch = Scratch::new();
    let direct = reduction.output.as_bytes();
    let result = match direct {
        Some(all) => all.items(bytes.clone()),
        None => scratch.bytes(bytes.len())?,
    };
    reduction.packed().fold(order, ranks, operand, result)?;
    if direct.is_none() {
        reduction.output.unpack_from(bytes.start, result);
    }
    Ok(())
}
