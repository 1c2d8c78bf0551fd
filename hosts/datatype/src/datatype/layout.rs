//! Where a datatype's bytes lie, in a form that is quick to enter at any packed offset.

use std::ops::Range;
use std::sync::Arc;

use super::Block;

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
    /// A list whose parts are all runs, in a third of the memory: the packed offset at which each
    /// starts, and where it lies.
    Runs(Arc<Vec<(usize, isize)>>),
    /// Non-empty parts, each with the packed offset at which it starts, and how deep lists nest here.
    List(Arc<[(usize, Layout)]>, u32),
}

/// Lists that nest deeper are walked with a stack on the heap. Repeats need none: each at least
/// doubles the size, so there are at most 63.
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

    /// Non-empty blocks of copies that lie `stride` bytes apart, each with its offset in bytes.
    pub fn blocks(&self, blocks: impl Iterator<Item = Block> + Clone, stride: isize) -> Self {
        let is_run = |(length, _)| length == 1 || stride == self.size as isize;
        if self.size == 0 || self.single_run().is_none() || !blocks.clone().all(is_run) {
            return Self::join(
                blocks.map(|(length, at)| self.clone().repeat(length, stride).shift(at)),
            );
        }
        let mut runs = Vec::with_capacity(blocks.size_hint().1.unwrap_or(0));
        let (mut size, mut end) = (0, None);
        for (length, at) in blocks {
            if end != Some(at) {
                runs.push((size, at));
            }
            size += length * self.size;
            end = Some(at.wrapping_add_unsigned(length * self.size));
        }
        runs.shrink_to_fit();
        match runs[..] {
            [(_, at)] => Self::run(at, size),
            _ => Self {
                offset: 0,
                size,
                shape: Shape::Runs(Arc::new(runs)),
            },
        }
        .shift(self.offset)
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
    pub fn walk_array(
        &self,
        base: isize,
        stride: isize,
        packed: Range<usize>,
        visit: &mut impl FnMut(Runs),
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
        if let Shape::Run = self.shape {
            let offset = base_of(first).wrapping_add(self.offset);
            visit(Runs {
                offset,
                length: self.size,
                stride,
                count: last - first,
            });
        } else {
            (first..last).for_each(|item| self.walk(base_of(item), 0..self.size, visit));
        }
        if tail > 0 {
            self.walk(base_of(last), 0..tail, visit);
        }
    }

    fn walk(&self, base: isize, packed: Range<usize>, visit: &mut impl FnMut(Runs)) {
        let (outer, base) = (base, base.wrapping_add(self.offset));
        match &self.shape {
            Shape::List(_, depth) if *depth > SHALLOW => self.walk_deep(outer, packed, visit),
            Shape::Run => {
                let offset = base.wrapping_add_unsigned(packed.start);
                visit(Runs {
                    offset,
                    length: packed.len(),
                    stride: 0,
                    count: 1,
                });
            }
            Shape::Repeat { stride, item } => item.walk_array(base, *stride, packed, visit),
            Shape::Runs(runs) => {
                let first = runs.partition_point(|run| run.0 <= packed.start) - 1;
                let ends = runs[first + 1..].iter().map(|run| run.0).chain([self.size]);
                for (&(start, at), end) in runs[first..]
                    .iter()
                    .zip(ends)
                    .take_while(|(run, _)| run.0 < packed.end)
                {
                    let from = start.max(packed.start);
                    let offset = base.wrapping_add(at).wrapping_add_unsigned(from - start);
                    visit(Runs {
                        offset,
                        length: end.min(packed.end) - from,
                        stride: 0,
                        count: 1,
                    });
                }
            }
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
    fn walk_deep(&self, base: isize, packed: Range<usize>, visit: &mut impl FnMut(Runs)) {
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

/// Copies `runs` of the memory at `address` to `packed`, or back if `UNPACK`.
///
/// # Safety
/// The runs, and as many bytes at `packed`, are valid for that and do not overlap.
#[inline]
pub unsafe fn copy_runs<const UNPACK: bool>(address: *mut u8, runs: Runs, packed: *mut u8) {
    #[inline(always)]
    unsafe fn copy<const UNPACK: bool>(
        address: *mut u8,
        runs: Runs,
        length: usize,
        packed: *mut u8,
    ) {
        for (i, offset) in runs.offsets().enumerate() {
            let (spread, packed) = (
                address.wrapping_offset(offset),
                packed.wrapping_add(i * length),
            );
            let (from, to) = if UNPACK {
                (packed, spread)
            } else {
                (spread, packed)
            };
            // SAFETY: the caller vouches for both sides of each run.
            unsafe { std::ptr::copy_nonoverlapping(from, to, length) };
        }
    }
    // A constant length turns each call of `memcpy` into one load and one store.
    // SAFETY: every arm passes the runs' own length.
    unsafe {
        match runs.length {
            1 => copy::<UNPACK>(address, runs, 1, packed),
            2 => copy::<UNPACK>(address, runs, 2, packed),
            4 => copy::<UNPACK>(address, runs, 4, packed),
            8 => copy::<UNPACK>(address, runs, 8, packed),
            16 => copy::<UNPACK>(address, runs, 16, packed),
            length => copy::<UNPACK>(address, runs, length, packed),
        }
    }
}
