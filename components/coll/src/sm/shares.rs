//! The reductions in which each rank combines one *share* of everyone's input, straight from the
//! segment: reduce-scatter, and a long reduce or allreduce, which is a reduce-scatter and a gather
//! or an allgather as in Rabenseifner's algorithm.

use std::ops::Range;

use mica_datatype::Result;
use mica_datatype::data::{Parts, Scratch};

use super::channel::{Channel, opening};
use super::direct::{fold_into_output, packed};
use super::ring::{Label, Step};
use crate::call::Scattering;
use crate::reduction::{Order, Reduction};

/// A shorter share is not worth the flags that its rank must read.
const SHORTEST_SHARE: usize = 1 << 10;
const CACHE_LINE: usize = 64;

/// The longest share of which a step holds `shares`.
fn longest_share(channel: &Channel, shares: usize) -> usize {
    (channel.step_size / shares).min(channel.piece_size) / CACHE_LINE * CACHE_LINE
}

/// How the packed bytes of a reduce or an allreduce are cut: into pieces, with a share for each rank.
struct Cut {
    total: usize,
    ranks: usize,
    /// Zero if an item is too long for one.
    share: usize,
}

impl Cut {
    fn new(channel: &Channel, reduction: &Reduction) -> Self {
        let (total, ranks) = (reduction.input.size(), channel.layout.ranks);
        let longest = longest_share(channel, ranks).max(1);
        let even = total.div_ceil(total.div_ceil(ranks * longest) * ranks);
        let share = even
            .next_multiple_of(CACHE_LINE)
            .max(SHORTEST_SHARE)
            .min(longest);
        let share = match total <= share {
            true => total,
            false => share - share % reduction.packed().unit(),
        };
        Self {
            total,
            ranks,
            share,
        }
    }

    /// The bytes of a rank's share of a piece. Past the end, there are none.
    fn bytes(&self, piece: usize, rank: usize) -> Range<usize> {
        let start = (piece * self.ranks + rank) * self.share;
        start.min(self.total)..(start + self.share).min(self.total)
    }
}

/// A reduce to `root`, or an allreduce. A rank's payload has its input for each other rank's share
/// of one piece and, in the place of its own share, its result for the piece before.
pub async fn reduce(
    channel: &Channel,
    reduction: &Reduction<'_>,
    root: Option<usize>,
) -> Result<bool> {
    let (cut, rank) = (Cut::new(channel, reduction), channel.rank);
    let is_cut = cut.share < cut.total;
    let len = if is_cut {
        cut.ranks * cut.share
    } else {
        cut.total
    };
    let gets_result = |rank| root.is_none_or(|root| root == rank);
    let others = || channel.others().map(|distance| channel.rank_at(distance));
    let has_share = |piece, rank| !cut.bytes(piece, rank).is_empty();
    let put_inputs = |step: &Step, piece| {
        for other in others().filter(|&other| step.label.len > 0 && has_share(piece, other)) {
            channel.put(
                step,
                other * cut.share,
                reduction.input,
                cut.bytes(piece, other),
            );
        }
    };
    let share_in = |step: &Step, writer, place: usize, bytes: &Range<usize>| {
        channel.bytes(
            channel.payload(step, writer, len) + place * cut.share,
            bytes.len(),
        )
    };

    let label = if is_cut {
        opening(len, cut.total, reduction.input)
    } else {
        Label::of(len)
    };
    let mut step = channel.begin(label, 0).await?;
    put_inputs(&step, 0);
    channel.post(&step, true);
    if is_cut && !channel.agree(&step).await? {
        return Ok(false);
    }
    let pieces = cut.total.div_ceil(len);
    channel.expect_steps(pieces);
    if !is_cut && rank == 0 {
        channel.receive(&step, channel.others(), len).await?;
    }
    for piece in 0..pieces {
        let own = cut.bytes(piece, rank);
        let next = channel.begin(Label::of(len), 0).await?;
        if !own.is_empty() {
            let mut scratch = Scratch::new();
            let input = packed(reduction.input, own.clone(), &mut scratch)?;
            let operand = |it| {
                if it == rank {
                    input
                } else {
                    share_in(&step, it, rank, &own)
                }
            };
            let result = channel.bytes(next.room + rank * cut.share, own.len());
            reduction
                .packed()
                .fold(Order::Tree, cut.ranks, operand, result)?;
            if gets_result(rank) {
                reduction.output.unpack_from(own.start, result);
            }
        }
        put_inputs(&next, piece + 1);
        channel.post(&next, true);
        channel.count(channel.others(), |other| {
            cut.bytes(piece, other).len() + if gets_result(other) { own.len() } else { 0 }
        });
        for other in others() {
            let theirs = cut.bytes(piece, other);
            let fetches = gets_result(rank) && !theirs.is_empty();
            if fetches || has_share(piece + 1, rank) {
                channel.receive(&next, channel.only(other), len).await?;
            }
            if fetches {
                (reduction.output)
                    .unpack_from(theirs.start, share_in(&next, other, other, &theirs));
            }
        }
        if !is_cut && gets_result(rank) {
            // Rank 0 has its result, so it has had every input.
            channel.all_reached(&step);
        }
        if piece + 1 < pieces {
            channel.note_progress();
        }
        step = next;
    }
    Ok(true)
}

/// This rank's part in a reduce-scatter. Each rank's share is its block, or a piece of that, and a
/// payload has those of the other ranks.
pub struct Scatter<'a> {
    reduction: &'a Reduction<'a>,
    inputs: Parts<'a>,
    /// The bytes in the longest block, in a share, and in a payload.
    longest: usize,
    share: usize,
    pub len: usize,
    pub is_long: bool,
}

impl<'a> Scatter<'a> {
    #[inline(always)]
    pub fn new(
        channel: &Channel,
        reduction: &'a Reduction<'a>,
        blocks: &'a Scattering,
        counts: Option<&[usize]>,
    ) -> Self {
        let others = channel.layout.ranks - 1;
        let longest = counts.map_or(Some(&reduction.output.count), |it| it.iter().max());
        let longest = longest.unwrap_or(&0) * reduction.input.datatype.size();
        let is_long =
            longest > channel.piece_size || longest.saturating_mul(others) > channel.step_size;
        let share = match is_long.then(|| longest_share(channel, others)) {
            Some(most) => most - most % reduction.packed().unit(),
            None => longest,
        };
        Self {
            reduction,
            inputs: blocks.of(reduction.input),
            longest,
            share,
            len: share * others,
            is_long,
        }
    }

    /// The bytes of a rank's block in the piece that begins at `start`.
    #[inline(always)]
    fn bytes_for(&self, rank: usize, start: usize) -> Range<usize> {
        let size = self.inputs.get(rank).size();
        start.min(size)..(start + self.share).min(size)
    }

    #[inline(always)]
    pub fn post(&self, channel: &Channel, step: &Step, start: usize) {
        for distance in channel.others().filter(|_| step.label.len > 0) {
            let (other, at) = (channel.rank_at(distance), (distance - 1) * self.share);
            channel.put(
                step,
                at,
                self.inputs.get(other),
                self.bytes_for(other, start),
            );
        }
        channel.post(step, true);
    }

    #[inline(always)]
    pub fn combine(&self, channel: &Channel, step: &Step, start: usize) -> Result<()> {
        channel.count(channel.others(), |other| self.bytes_for(other, start).len());
        let (ranks, block) = (channel.layout.ranks, self.inputs.get(channel.rank));
        let (own, mut scratch) = (self.bytes_for(channel.rank, start), Scratch::new());
        // In place, a result may cover part of the input that it is made from.
        let input = match self.reduction.input.address == self.reduction.output.address {
            false => packed(block, own.clone(), &mut scratch)?,
            true => {
                let copy = scratch.bytes(own.len())?;
                block.pack_to(own.start, copy);
                copy
            }
        };
        fold_into_output(
            self.reduction,
            Order::Tree,
            ranks,
            #[inline(always)]
            |other| match channel.only(other).start {
                0 => input,
                distance => {
                    let place = (ranks - distance - 1) * self.share;
                    channel.bytes(channel.payload(step, other, self.len) + place, input.size())
                }
            },
            own,
        )
    }
}

/// A reduce-scatter, a piece in each step.
pub async fn reduce_scatter(
    channel: &Channel,
    reduction: &Reduction<'_>,
    counts: Option<&[usize]>,
) -> Result<bool> {
    let blocks = Scattering::new(reduction, counts);
    let scatter = Scatter::new(channel, reduction, &blocks, counts);
    let Scatter {
        longest,
        share,
        len,
        is_long,
        ..
    } = scatter;
    let mut start = 0;
    while start < longest {
        let is_opening = is_long && start == 0;
        let label = if is_opening {
            opening(len, longest, reduction.input)
        } else {
            Label::of(len)
        };
        let step = channel.begin(label, 0).await?;
        scatter.post(channel, &step, start);
        if !is_opening {
            channel.receive(&step, channel.others(), len).await?;
        } else if channel.agree(&step).await? {
            channel.expect_steps(longest.div_ceil(share) - 1);
        } else {
            return Ok(false);
        }
        scatter.combine(channel, &step, start)?;
        if is_long {
            channel.note_progress();
        }
        start += share;
    }
    Ok(true)
}
