//! Descriptions of data in memory (MPI 5.0, chapter 5).
//!
//! A [`Datatype`] is [`Predefined`] or built from others by a [`Constructor`]. Building one works
//! out its `Typemap`: its bounds, and a `Layout` from which any range of the packed bytes can be
//! reached directly. So a message streams through fragments, in any order, with no copy of the whole.

mod array;
mod constructor;
mod contents;
mod encoding;
mod external;
#[doc(hidden)]
pub mod layout;
mod predefined;
mod signature;
#[cfg(test)]
mod tests;
mod typemap;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub use array::{Distribution, GridDimension, Order, SubarrayDimension};
pub use constructor::{Block, Constructor, Field};
pub use contents::{Combiner, Contents};
pub use predefined::{Category, Predefined, Scalar};

use crate::error;
use crate::{Result, lock};
use layout::Runs;
use typemap::Typemap;

/// Which bytes in memory make up one item of a message, and what they mean.
///
/// Clones are the same datatype, and compare equal.
#[derive(Clone)]
pub struct Datatype {
    // The first three repeat the typemap, so that the message path follows no pointer.
    size: usize,
    extent: isize,
    /// Any number of items are one run of bytes, which starts at the buffer's address.
    dense: bool,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Predefined(Predefined),
    Derived(Arc<Derived>),
}

struct Derived {
    constructor: Constructor,
    typemap: Typemap,
    /// The longest chain of constructors that ends in this one.
    depth: u32,
    committed: AtomicBool,
    large_count: AtomicBool,
    name: Mutex<String>,
}

impl Derived {
    /// Lets go of the layout, which shares the children's, and then takes the children out.
    fn dismantle(&mut self, children: &mut Vec<Arc<Self>>) {
        self.typemap.layout = layout::Layout::run(0, 0);
        for child in self.constructor.children_mut() {
            if let Kind::Derived(child) = std::mem::replace(child, encoding::placeholder()).kind {
                children.push(child);
            }
        }
    }
}

/// A loop, as recursion would overflow the stack for a deep type.
impl Drop for Derived {
    fn drop(&mut self) {
        let mut children = Vec::new();
        self.dismantle(&mut children);
        while let Some(child) = children.pop() {
            if let Some(mut last) = Arc::into_inner(child) {
                last.dismantle(&mut children);
            }
        }
    }
}

/// The names that the program gave to predefined types, by their position in [`Predefined::ALL`].
static RENAMED: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

impl Datatype {
    /// The most constructors that may be applied one to another's result.
    pub const MAX_DEPTH: u32 = 100_000;

    /// Builds a derived datatype. Each constructor also has a function of its own name.
    pub fn new(constructor: Constructor) -> Result<Self> {
        let depths = constructor
            .children()
            .filter_map(|it| Some(it.derived()?.depth));
        let depth = depths.max().unwrap_or(0) + 1;
        if depth > Self::MAX_DEPTH {
            return Err(error!(
                Type,
                "datatypes nest at most {} deep",
                Self::MAX_DEPTH
            ));
        }
        let typemap = constructor.typemap()?;
        let (size, extent) = (typemap.layout.size(), typemap.extent());
        let dense = typemap.layout.single_run() == Some(0) && extent == size as isize;
        let derived = Derived {
            committed: AtomicBool::new(constructor.is_born_committed()),
            constructor,
            typemap,
            depth,
            large_count: AtomicBool::new(false),
            name: Mutex::default(),
        };
        Ok(Self {
            size,
            extent,
            dense,
            kind: Kind::Derived(Arc::new(derived)),
        })
    }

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

    /// The type as bytes, from which another process rebuilds it with [`decode`](Self::decode).
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every part of a datatype has a known length")
    }

    /// Rebuilds an [encoded](Self::encode) type, with the checks that its constructors make.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes)
            .map_err(|cause| error!(Type, "a peer's datatype is malformed: {cause}"))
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

    #[inline]
    fn derived(&self) -> Option<&Derived> {
        match &self.kind {
            Kind::Predefined(_) => None,
            Kind::Derived(derived) => Some(derived),
        }
    }

    fn typemap(&self) -> &Typemap {
        static PREDEFINED: [OnceLock<Typemap>; Predefined::ALL.len()] =
            [const { OnceLock::new() }; _];
        match &self.kind {
            Kind::Predefined(p) => PREDEFINED[*p as usize].get_or_init(|| Typemap::of(*p)),
            Kind::Derived(derived) => &derived.typemap,
        }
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
