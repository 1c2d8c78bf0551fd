//! Where a datatype's bytes lie, in a form that is quick to enter at any packed offset.

use std::ops::Range;
use std::sync::Arc;

/// A number of items, and where the first lies.
pub type Block = (usize, isize);

/// A tree of runs of bytes. Building it merges neighbours, so its leaves are as long as can be.
///
/// Offsets wrap instead of being checked: `Typemap` has checked the bounds that contain them.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    offset: isize,
    /// The packed size.
    size: usize,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Run,
    /// As many non-empty items as make up the size, `stride` bytes apart.
    Repeat {
        stride: isize,
        item: Arc<Layout>,
    },
    /// A list whose parts are all runs, in a third of the memory.
    Runs(Arc<Vec<Edge>>),
    /// Non-empty parts, each with the packed offset at which it starts, and how deep lists nest here.
    List(Arc<[(usize, Layout)]>, u32),
}

/// The packed offset at which a run of a list starts, and where the run lies. A list ends with one
/// more edge, which gives only the end of its last run.
pub(super) type Edge = (usize, isize);

/// The offset and the length of each run of a list.
#[inline(always)]
pub(super) fn runs_of(edges: &[Edge]) -> impl Iterator<Item = (isize, usize)> {
    (edges.windows(2)).map(|pair| (pair[0].1, pair[1].0 - pair[0].0))
}

/// What is done with the memory of a layout, in packed order.
pub(super) trait Visit {
    fn runs(&mut self, runs: Runs);

    /// `count` copies of a list of runs, `stride` bytes apart, of which the first is at `base`.
    fn lists(&mut self, edges: &[Edge], mut base: isize, stride: isize, count: usize) {
        for _ in 0..count {
            runs_of(edges)
                .for_each(|(at, length)| self.runs(Runs::one(base.wrapping_add(at), length)));
            base = base.wrapping_add(stride);
        }
    }
}

impl<F: FnMut(Runs)> Visit for F {
    #[inline]
    fn runs(&mut self, runs: Runs) {
        self(runs);
    }
}

/// The depth beyond which nested lists are walked with a stack on the heap. Repeats need none:
/// each at least doubles the size, so there are at most 63.
const SHALLOW: u32 = 16;

/// `count` runs of `length` bytes, `stride` bytes apart: the unit that the copying loops take.
#[derive(Clone, Copy)]
pub struct Runs {
    pub offset: isize,
    pub length: usize,
    pub stride: isize,
    pub count: usize,
}

impl Runs {
    #[inline]
    fn one(offset: isize, length: usize) -> Self {
        Self {
            offset,
            length,
            stride: 0,
            count: 1,
        }
    }

    #[inline]
    pub fn offsets(self) -> impl Iterator<Item = isize> {
        (0..self.count as isize).map(move |i| self.offset.wrapping_add(i.wrapping_mul(self.stride)))
    }
}

impl Layout {
    pub const fn run(offset: isize, size: usize) -> Self {
        Self {
            offset,
            size,
            shape: Shape::Run,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The offset of the data, if it is one run.
    pub fn single_run(&self) -> Option<isize> {
        matches!(self.shape, Shape::Run).then_some(self.offset)
    }

    pub fn shift(self, by: isize) -> Self {
        Self {
            offset: self.offset.wrapping_add(by),
            ..self
        }
    }

    pub fn repeat(self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        if size == 0 {
            return Self::run(0, 0);
        }
        let continues = match &self.shape {
            Shape::Run => stride == self.size as isize,
            Shape::Repeat {
                stride: inner,
                item,
            } => inner.checked_mul((self.size / item.size) as isize) == Some(stride),
            Shape::Runs(_) | Shape::List(..) => false,
        };
        if count == 1 || continues {
            return Self { size, ..self };
        }
        Self {
            offset: 0,
            size,
            shape: Shape::Repeat {
                stride,
                item: Arc::new(self),
            },
        }
    }

    /// Blocks of copies that lie `stride` bytes apart, each with its offset in bytes. Not all are empty.
    pub fn blocks(&self, blocks: impl Iterator<Item = Block> + Clone, stride: isize) -> Self {
        let are_runs =
            stride == self.size as isize || blocks.clone().all(|(length, _)| length <= 1);
        if self.size == 0 || self.single_run().is_none() || !are_runs {
            return Self::join(
                blocks.map(|(length, at)| self.clone().repeat(length, stride).shift(at)),
            );
        }
        Self::of_runs(blocks.map(|(length, at)| (at, length * self.size))).shift(self.offset)
    }

    /// Takes the offset and the length of each run. Not all are empty.
    fn of_runs(runs: impl Iterator<Item = (isize, usize)>) -> Self {
        let mut edges = Vec::with_capacity(runs.size_hint().0 + 1);
        // A loop with no branch, as there is seldom anything to merge.
        let (mut size, mut end, mut can_merge) = (0, isize::MIN, false);
        edges.extend(runs.map(|(at, length)| {
            can_merge |= (at == end) | (length == 0);
            end = at.wrapping_add_unsigned(length);
            size += length;
            (size - length, at)
        }));
        edges.push((size, 0));
        if can_merge {
            edges = merge(&edges);
        }
        match edges[..] {
            [(_, at), _] => Self::run(at, size),
            _ => Self {
                offset: 0,
                size,
                shape: Shape::Runs(Arc::new(edges)),
            },
        }
    }

    pub fn join(layouts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<(usize, Self)> = Vec::new();
        let mut size = 0;
        for layout in layouts.into_iter().filter(|layout| layout.size > 0) {
            let start = size;
            size += layout.size;
            match parts.last_mut() {
                Some((_, last)) if last.runs_into(&layout) => last.size += layout.size,
                _ => parts.push((start, layout)),
            }
        }
        match parts.len() {
            0 => Self::run(0, 0),
            1 => parts.remove(0).1,
            _ if parts.iter().all(|(_, part)| part.single_run().is_some()) => {
                Self::of_runs(parts.iter().map(|(_, part)| (part.offset, part.size)))
            }
            _ => {
                let depth = parts.iter().map(|(_, part)| part.depth()).max();
                let shape = Shape::List(parts.into(), depth.unwrap_or(0) + 1);
                Self {
                    offset: 0,
                    size,
                    shape,
                }
            }
        }
    }

    fn depth(&self) -> u32 {
        match &self.shape {
            Shape::Run | Shape::Runs(_) => 0,
            Shape::Repeat { item, .. } => item.depth(),
            Shape::List(_, depth) => *depth,
        }
    }

    fn runs_into(&self, next: &Self) -> bool {
        self.single_run().is_some()
            && next.single_run() == Some(self.offset.wrapping_add_unsigned(self.size))
    }

    /// Visits the memory behind a range of the packed bytes of copies of this layout, of which the
    /// first is at `base` and each is `stride` bytes after the one before.
    pub(super) fn walk_array(
        &self,
        base: isize,
        stride: isize,
        packed: Range<usize>,
        visit: &mut impl Visit,
    ) {
        if packed.is_empty() {
            return;
        }
        let base_of = |item: usize| base.wrapping_add((item as isize).wrapping_mul(stride));
        let (mut first, head) = (packed.start / self.size, packed.start % self.size);
        let (last, tail) = (packed.end / self.size, packed.end % self.size);
        if first == last {
            return self.walk(base_of(first), head..tail, visit);
        }
        if head > 0 {
            self.walk(base_of(first), head..self.size, visit);
            first += 1;
        }
        let (offset, count) = (base_of(first).wrapping_add(self.offset), last - first);
        match &self.shape {
            Shape::Run => visit.runs(Runs {
                offset,
                length: self.size,
                stride,
                count,
            }),
            Shape::Runs(edges) => visit.lists(edges, offset, stride, count),
            _ => (first..last).for_each(|item| self.walk(base_of(item), 0..self.size, visit)),
        }
        if tail > 0 {
            self.walk(base_of(last), 0..tail, visit);
        }
    }

    fn walk(&self, base: isize, packed: Range<usize>, visit: &mut impl Visit) {
        let (outer, base) = (base, base.wrapping_add(self.offset));
        match &self.shape {
            Shape::List(_, depth) if *depth > SHALLOW => self.walk_deep(outer, packed, visit),
            Shape::Run => visit.runs(Runs::one(
                base.wrapping_add_unsigned(packed.start),
                packed.len(),
            )),
            Shape::Repeat { stride, item } => item.walk_array(base, *stride, packed, visit),
            Shape::Runs(edges) => walk_list(edges, base, packed, visit),
            Shape::List(parts, _) => {
                let first = match packed.start {
                    0 => 0,
                    from => parts.partition_point(|(start, _)| *start <= from) - 1,
                };
                for (start, part) in parts[first..]
                    .iter()
                    .take_while(|(start, _)| *start < packed.end)
                {
                    let within =
                        packed.start.saturating_sub(*start)..part.size.min(packed.end - start);
                    part.walk(base, within, visit);
                }
            }
        }
    }

    #[cold]
    fn walk_deep(&self, base: isize, packed: Range<usize>, visit: &mut impl Visit) {
        let mut stack = vec![(self, base, packed)];
        while let Some((layout, base, packed)) = stack.pop() {
            // The part that holds the first byte, where it lies, and its first packed byte.
            let (part, at, start) = match &layout.shape {
                Shape::Repeat { stride, item } if item.depth() > SHALLOW => {
                    let index = packed.start / item.size;
                    (
                        &**item,
                        stride.wrapping_mul(index as isize),
                        index * item.size,
                    )
                }
                Shape::List(parts, depth) if *depth > SHALLOW => {
                    let (start, part) =
                        &parts[parts.partition_point(|it| it.0 <= packed.start) - 1];
                    (part, 0, *start)
                }
                _ => {
                    layout.walk(base, packed, visit);
                    continue;
                }
            };
            let end = packed.end.min(start + part.size);
            if end < packed.end {
                stack.push((layout, base, end..packed.end));
            }
            let base = base.wrapping_add(layout.offset).wrapping_add(at);
            stack.push((part, base, packed.start - start..end - start));
        }
    }
}

/// The list without its empty runs, and with adjacent ones joined.
fn merge(edges: &[Edge]) -> Vec<Edge> {
    let (mut merged, mut size, mut end) = (Vec::new(), 0, None);
    for (at, length) in runs_of(edges).filter(|&(_, length)| length > 0) {
        if end != Some(at) {
            merged.push((size, at));
        }
        size += length;
        end = Some(at.wrapping_add_unsigned(length));
    }
    merged.push((size, 0));
    merged.shrink_to_fit();
    merged
}

/// Visits a range of the packed bytes of a list of runs, which is not empty.
fn walk_list(edges: &[Edge], base: isize, packed: Range<usize>, visit: &mut impl Visit) {
    // The last edge at or before a packed offset.
    let edge_before = |offset| match offset {
        0 => 0,
        _ if offset == edges[edges.len() - 1].0 => edges.len() - 1,
        _ => edges.partition_point(|edge| edge.0 <= offset) - 1,
    };
    let part = |(start, at): Edge, part: Range<usize>| {
        Runs::one(
            base.wrapping_add(at)
                .wrapping_add_unsigned(part.start - start),
            part.len(),
        )
    };
    let (mut first, last) = (edge_before(packed.start), edge_before(packed.end));
    if first == last {
        return visit.runs(part(edges[first], packed));
    }
    if edges[first].0 < packed.start {
        visit.runs(part(edges[first], packed.start..edges[first + 1].0));
        first += 1;
    }
    visit.lists(&edges[first..=last], base, 0, 1);
    if edges[last].0 < packed.end {
        visit.runs(part(edges[last], edges[last].0..packed.end));
    }
}
