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
        self.fold(Tree::new(team.size), 0..team.size, &operand)
            .map(drop)
    }

    /// Combines the `members` of a subtree, and returns where the result is: in the output for the
    /// whole tree, else in place of some other member's operand.
    fn fold<'d>(
        &'d self,
        tree: Tree,
        members: Range<usize>,
        operand: &dyn Fn(usize) -> Data<'d>,
    ) -> Result<Data<'d>> {
        let middle = match members.len() {
            1 => return Ok(operand(members.start)),
            2 => members.start + 1,
            _ => tree.first_of((tree.leaf_of(members.start) + tree.leaf_of(members.end)) / 2),
        };
        let left = self.fold(tree, members.start..middle, operand)?;
        let right = self.fold(tree, middle..members.end, operand)?;
        let result = if members.len() == tree.first_of(tree.leaves) {
            self.output
        } else if right.address == self.input.address {
            left
        } else {
            right
        };
        self.combiner.combine(left, right, result).map(|()| result)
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
