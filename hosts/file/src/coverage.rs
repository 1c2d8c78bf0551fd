//! Which bytes of an aggregator's buffer the processes have written.

use std::ops::Range;

use mica_datatype::datatype::layout::Runs;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The fewest runs in a block that is kept for merging. Others are marked at once.
const FEWEST_TO_MERGE: u32 = 8;

/// `count` runs of `length` bytes, `stride` bytes apart, within an aggregator's buffer.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Block {
    pub offset: u32,
    pub length: u32,
    pub stride: u32,
    pub count: u32,
}

impl Block {
    /// Runs of the file, in a buffer that contains them and starts at the offset `start`.
    pub(crate) fn new(runs: Runs, start: u64) -> Self {
        Self {
            offset: (runs.offset as u64 - start) as u32,
            length: runs.length as u32,
            stride: runs.stride as u32,
            count: runs.count as u32,
        }
    }

    pub(crate) fn runs(self) -> Runs {
        Runs {
            offset: self.offset as isize,
            length: self.length as usize,
            stride: self.stride as isize,
            count: self.count as usize,
        }
    }

    pub fn bytes(self) -> usize {
        self.length as usize * self.count as usize
    }

    /// Whether blocks from a peer ascend, have no empty run, and end within `size` bytes.
    pub fn are_valid(blocks: &[Self], size: usize) -> bool {
        let end = blocks.iter().try_fold(0, |end, block| {
            let [offset, length, stride, count] =
                [block.offset, block.length, block.stride, block.count].map(u64::from);
            let is_valid =
                offset >= end && length > 0 && (count == 1 || count > 1 && stride >= length);
            is_valid.then(|| offset + (count - 1) * stride + length)
        });
        end.is_some_and(|end| end <= size as u64)
    }

    fn skip(self, runs: u32) -> Self {
        Self {
            offset: self.offset.wrapping_add(runs.wrapping_mul(self.stride)),
            count: self.count - runs,
            ..self
        }
    }
}

/// Which bytes of a buffer have been written. One bit for each byte. All are clear between uses.
#[derive(Default)]
pub struct Coverage {
    words: Vec<u64>,
    /// The words that may have a bit set.
    touched: Option<Range<usize>>,
    /// The blocks that are kept for merging. Processes that take turns have blocks which merge into
    /// one run, and that is quicker to mark.
    regular: Vec<Block>,
}

impl Coverage {
    /// Marks the bytes of [valid](Block::are_valid) blocks.
    pub fn add(&mut self, blocks: &[Block]) {
        for &block in blocks {
            match block.count < FEWEST_TO_MERGE {
                true => self.mark(block),
                false => self.regular.push(block),
            }
        }
    }

    /// Visits the longest runs of written bytes in rising order, and forgets them.
    pub fn drain(&mut self, mut visit: impl FnMut(Range<usize>)) {
        self.merge_regular();
        let Some(touched) = self.touched.take() else {
            return;
        };
        let (mut start, end) = (None, touched.end * 64);
        for index in touched {
            let word = std::mem::take(&mut self.words[index]);
            // The bits that differ from the one before.
            let mut edges = word ^ (word << 1 | u64::from(start.is_some()));
            while edges != 0 {
                let at = index * 64 + edges.trailing_zeros() as usize;
                match start.take() {
                    Some(start) => visit(start..at),
                    None => start = Some(at),
                }
                edges &= edges - 1;
            }
        }
        if let Some(start) = start {
            visit(start..end);
        }
    }

    fn merge_regular(&mut self) {
        let mut regular = std::mem::take(&mut self.regular);
        regular.sort_unstable_by_key(|block| block.offset);
        let last = regular.drain(..).reduce(|merged, next| {
            if next.stride != merged.stride || next.offset != merged.offset + merged.length {
                self.mark(merged);
                return next;
            }
            let count = merged.count.min(next.count);
            self.mark(merged.skip(count));
            self.mark(next.skip(count));
            Block {
                length: merged.length + next.length,
                count,
                ..merged
            }
        });
        last.into_iter().for_each(|block| self.mark(block));
        self.regular = regular;
    }

    fn mark(&mut self, block: Block) {
        let runs = block.runs();
        let Some(last) = runs.count.checked_sub(1) else {
            return;
        };
        let first = block.offset as usize;
        let end = first + last * block.stride as usize + runs.length;
        let words = first / 64..end.div_ceil(64);
        if self.words.len() < words.end {
            self.words.resize(words.end, 0);
        }
        let touched = self.touched.get_or_insert(words.clone());
        *touched = touched.start.min(words.start)..touched.end.max(words.end);
        if block.length >= block.stride {
            return self.fill(first..end);
        }
        for start in runs.offsets() {
            self.fill(start as usize..start as usize + runs.length);
        }
    }

    #[inline]
    fn fill(&mut self, bytes: Range<usize>) {
        let (first, last) = (bytes.start / 64, (bytes.end - 1) / 64);
        let (head, tail) = (!0 << (bytes.start % 64), !0 >> (63 - (bytes.end - 1) % 64));
        if first == last {
            self.words[first] |= head & tail;
        } else {
            self.words[first] |= head;
            self.words[first + 1..last].fill(!0);
            self.words[last] |= tail;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_are_exactly_the_bytes_that_were_added() {
        let mut coverage = Coverage::default();
        for seed in 0..2000 {
            let (mut random, mut expected) = (fastrand::Rng::with_seed(seed), vec![false; 8192]);
            let (stride, mut offset) = (random.u32(1..150), random.u32(..130));
            for _ in 0..random.u32(..6) {
                let (length, count) = (random.u32(1..=stride), random.u32(1..20));
                let stride = stride + u32::from(random.u8(..8) == 0);
                let block = Block {
                    offset,
                    length,
                    stride,
                    count,
                };
                assert!(Block::are_valid(&[block], expected.len()));
                for start in block.runs().offsets() {
                    expected[start as usize..][..length as usize].fill(true);
                }
                coverage.add(&[block]);
                offset += if random.u8(..4) > 0 {
                    length
                } else {
                    random.u32(..stride)
                };
            }
            let (mut found, mut last_end) = (vec![false; expected.len()], None);
            coverage.drain(|run| {
                assert!(last_end.replace(run.end) < Some(run.start), "seed {seed}");
                found[run].fill(true);
            });
            assert!(found == expected, "seed {seed}");
        }
    }

    #[test]
    fn blocks_that_leave_the_buffer_or_overlap_are_invalid() {
        let is_valid = |blocks: &[[u32; 4]]| {
            Block::are_valid(<[Block]>::ref_from_bytes(blocks.as_bytes()).unwrap(), 100)
        };
        assert!(is_valid(&[[0, 10, 0, 1], [10, 10, 20, 5]]));
        for last in [
            [11, 10, 20, 5],
            [9, 1, 0, 1],
            [10, 0, 0, 1],
            [10, 2, 1, 2],
            [10, 1, 1, 0],
            [!0; 4],
        ] {
            assert!(!is_valid(&[[0, 10, 0, 1], last]), "{last:?}");
        }
    }
}
