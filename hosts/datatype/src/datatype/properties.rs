//! What can be asked of a datatype: sizes, bounds, name, and where its bytes lie.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::definition::Kind;
use super::layout::Runs;
use super::{Constructor, Datatype, Predefined};
use crate::lock;

/// The names that the program gave to predefined types, by their position in [`Predefined::ALL`].
static RENAMED: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

impl Datatype {
    /// The bytes of data in one item, gaps left out.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The distance from one item of an array to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// Where an item begins, relative to its address.
    pub fn lower_bound(&self) -> isize {
        self.typemap().bounds.start
    }

    /// Where an item's first byte of data lies, relative to its address.
    pub fn true_lower_bound(&self) -> isize {
        self.typemap().data.start
    }

    /// The distance from an item's first byte of data to just past its last.
    pub fn true_extent(&self) -> isize {
        self.typemap().data.len() as isize
    }

    /// Whether any number of items are one run of bytes that starts at the buffer's address.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.dense
    }

    /// The bytes within which the data of `count` items lies, relative to the buffer's address.
    /// A bound that overflows saturates.
    pub fn span(&self, count: usize) -> Range<isize> {
        if count == 0 || self.size == 0 {
            return 0..0;
        }
        let data = &self.typemap().data;
        let last = self
            .extent
            .saturating_mul(isize::try_from(count - 1).unwrap_or(isize::MAX));
        data.start.saturating_add(last.min(0))..data.end.saturating_add(last.max(0))
    }

    /// Which predefined type this is, unless it is derived.
    #[inline]
    pub fn predefined(&self) -> Option<Predefined> {
        match self.kind {
            Kind::Predefined(predefined) => Some(predefined),
            Kind::Derived(_) => None,
        }
    }

    /// The one predefined type that this is made of, unless it mixes several.
    #[inline]
    pub fn element(&self) -> Option<Predefined> {
        self.predefined().or_else(|| self.typemap().element)
    }

    /// How a derived type was built.
    pub fn constructor(&self) -> Option<&Constructor> {
        self.derived().map(|derived| &derived.constructor)
    }

    /// Records that the type may be used in messages. Only the C interface asks for that.
    pub fn commit(&self) {
        if let Some(derived) = self.derived() {
            derived.committed.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the type is predefined or [committed](Self::commit).
    #[inline]
    pub fn is_committed(&self) -> bool {
        self.derived()
            .is_none_or(|derived| derived.committed.load(Ordering::Relaxed))
    }

    /// The type's name: MPI's for a predefined type and empty for another, until one is set.
    pub fn name(&self) -> String {
        match &self.kind {
            Kind::Predefined(p) => lock(&RENAMED)
                .get(&(*p as usize))
                .map_or(p.name(), |name| name)
                .into(),
            Kind::Derived(derived) => lock(&derived.name).clone(),
        }
    }

    /// Names the type.
    pub fn set_name(&self, name: &str) {
        match &self.kind {
            Kind::Predefined(p) => drop(lock(&RENAMED).insert(*p as usize, name.into())),
            Kind::Derived(derived) => *lock(&derived.name) = name.into(),
        }
    }

    /// Calls `visit` with the offset and length of each run of bytes in `count` items, in the order
    /// in which they are packed.
    pub fn for_each_run(&self, count: usize, mut visit: impl FnMut(isize, usize)) {
        self.walk(0..count * self.size, &mut |runs| {
            runs.offsets().for_each(|at| visit(at, runs.length))
        });
    }

    /// Visits the memory that holds this range of the packed bytes of an array of items.
    #[doc(hidden)]
    pub fn walk(&self, packed: Range<usize>, visit: &mut impl FnMut(Runs)) {
        self.typemap()
            .layout
            .walk_array(0, self.extent, packed, visit);
    }

    /// The offset of the data of `count` items, if it is one run of bytes.
    #[doc(hidden)]
    pub fn single_run(&self, count: usize) -> Option<isize> {
        if count == 0 || self.size == 0 {
            return Some(0);
        }
        let adjacent = count == 1 || self.extent == self.size as isize;
        self.typemap().layout.single_run().filter(|_| adjacent)
    }
}

impl PartialEq for Datatype {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Predefined(a), Kind::Predefined(b)) => a == b,
            (Kind::Derived(a), Kind::Derived(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Eq for Datatype {}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Predefined(predefined) => f.write_str(predefined.name()),
            // Not its constructor, which may be millions of blocks wide or of types deep.
            Kind::Derived(derived) => match (lock(&derived.name).as_str(), self.element()) {
                ("", Some(element)) => write!(f, "a derived type of {}", element.name()),
                ("", None) => write!(f, "a derived type of {} bytes", self.size),
                (name, _) => f.write_str(name),
            },
        }
    }
}
