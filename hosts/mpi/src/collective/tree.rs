//! The one order in which reductions combine the members' data.
//!
//! Floating-point sums depend on their order. Every algorithm for reduce, allreduce and
//! reduce-scatter follows this tree, so the bits of a result do not depend on which one was chosen.
//! It keeps lower ranks on the left, as operations that do not commute need.

use std::ops::Range;

use super::batch::Batch;
use super::data::{Data, Scratch};
use super::team::{Team, doublings};
use crate::Result;
use crate::op::Combiner;

/// Many operands are combined in blocks of this size, so that intermediate results stay in the cache.
const BLOCK_BYTES: usize = 8 << 10;

/// A complete binary tree. Its first leaves are pairs of members, and the others single ones.
#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub leaves: usize,
    pairs: usize,
}

impl Tree {
    #[inline]
    pub fn new(members: usize) -> Self {
        let leaves = 1 << members.ilog2();
        Self {
            leaves,
            pairs: members - leaves,
        }
    }

    #[inline]
    pub fn leaf_of(self, member: usize) -> usize {
        member - self.pairs.min(member.div_ceil(2))
    }

    #[inline]
    pub fn first_of(self, leaf: usize) -> usize {
        leaf + leaf.min(self.pairs)
    }

    /// The other member of the same leaf.
    #[inline]
    pub fn twin_of(self, member: usize) -> Option<usize> {
        (member < 2 * self.pairs).then_some(member ^ 1)
    }

    /// From the bottom up, the members whose results are combined with those that include `member`'s.
    pub fn siblings_of(self, member: usize) -> impl Iterator<Item = Range<usize>> {
        let twin = self.twin_of(member).map(|twin| twin..twin + 1);
        let subtree = move |width: usize| {
            let first = (self.leaf_of(member) ^ width) & !(width - 1);
            self.first_of(first)..self.first_of(first + width)
        };
        twin.into_iter().chain(doublings(self.leaves).map(subtree))
    }
}

/// One process's part in a reduction.
#[derive(Clone, Copy)]
pub(super) struct Reduction<'a> {
    pub input: Data<'a>,
    /// Where the result goes. It may be the input.
    pub output: Data<'a>,
    pub combiner: Combiner<'a>,
}

impl Reduction<'_> {
    #[inline(always)]
    pub fn items(self, range: Range<usize>) -> Self {
        Self {
            input: self.input.items(range.clone()),
            output: self.output.items(range),
            ..self
        }
    }

    /// Stores the combination of this member's data with another's in the output.
    #[inline(always)]
    pub fn merge(&self, own: Data, other: Data, own_is_left: bool) -> Result<()> {
        let (left, right) = if own_is_left {
            (own, other)
        } else {
            (other, own)
        };
        self.combiner.combine(left, right, self.output)
    }

    /// How many items make a piece of about `bytes`.
    pub fn items_in(&self, bytes: usize) -> usize {
        (bytes / self.input.datatype.size()).max(1)
    }

    /// Receives the input of every other member, and combines all in the output. `meanwhile` starts
    /// more messages once those receives are posted.
    pub async fn collect(&self, team: &Team<'_>, meanwhile: impl FnOnce()) -> Result<()> {
        let mut scratch = Scratch::new();
        let slots = scratch.slots(*self.input, team.size - 1)?;
        let operand = |member: usize| match member == team.rank {
            true => self.input,
            false => slots.get(member - usize::from(member > team.rank)),
        };
        let mut batch: Batch = Batch::new(team);
        team.others()
            .for_each(|member| batch.receive(operand(member), member));
        meanwhile();
        batch.finish().await?;
        let items_of = |member, items| operand(member).items(items);
        self.combine_all(team.size, &items_of, &mut Scratch::new())
    }

    /// Combines the operands of all `members` in the output, and changes none of them.
    /// `operand` gives a range of a member's items.
    pub fn combine_all<'d>(
        &self,
        members: usize,
        operand: &dyn Fn(usize, Range<usize>) -> Data<'d>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (tree, count) = (Tree::new(members), self.output.count);
        let block = self.items_in(BLOCK_BYTES).min(count);
        let partials = scratch.slots(
            *self.input.items(0..block),
            tree.leaves.ilog2() as usize + 2,
        )?;
        for start in (0..count).step_by(block.max(1)) {
            let items = start..count.min(start + block);
            let fold = Fold {
                tree,
                combiner: self.combiner,
                operand: &|member| operand(member, items.clone()),
                partial: &|depth| partials.get(depth).items(0..items.len()),
            };
            fold.subtree(0..members, 0, self.output.items(items.clone()))?;
        }
        Ok(())
    }
}

/// The combining of one block of every member's data.
struct Fold<'f, 'd, 'p> {
    tree: Tree,
    combiner: Combiner<'f>,
    operand: &'f dyn Fn(usize) -> Data<'d>,
    /// Room for intermediate results, by number.
    partial: &'f dyn Fn(usize) -> Data<'p>,
}

impl Fold<'_, '_, '_> {
    /// Stores the result of a subtree of two or more `members` in `out`. It may use the room for
    /// intermediate results from number `free` on.
    fn subtree(&self, members: Range<usize>, free: usize, out: Data) -> Result<()> {
        let Self { tree, .. } = self;
        let middle = match members.len() {
            2 => members.start + 1,
            _ => tree.first_of((tree.leaf_of(members.start) + tree.leaf_of(members.end)) / 2),
        };
        let side = |members: Range<usize>, free| match members.len() {
            1 => Ok((self.operand)(members.start)),
            _ => {
                let partial = (self.partial)(free);
                self.subtree(members, free, partial).map(|()| partial)
            }
        };
        let left = side(members.start..middle, free)?;
        self.combiner
            .combine(left, side(middle..members.end, free + 1)?, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_and_its_siblings_grow_into_the_whole_team_in_order() {
        for size in 1..70 {
            for member in 0..size {
                let mut covered = member..member + 1;
                for sibling in Tree::new(size).siblings_of(member) {
                    assert!(sibling.end == covered.start || sibling.start == covered.end);
                    covered = covered.start.min(sibling.start)..covered.end.max(sibling.end);
                }
                assert_eq!(covered, 0..size);
            }
        }
    }
}
