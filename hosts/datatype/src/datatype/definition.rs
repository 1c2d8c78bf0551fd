//! `Datatype` and `Constructor`, each of which contains the other.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::typemap::Typemap;
use super::{Block, GridDimension, Order, Predefined, SubarrayDimension};

/// Which bytes in memory make up one item of a message, and what they mean.
///
/// Clones are the same datatype, and compare equal.
#[derive(Clone)]
pub struct Datatype {
    // The first three repeat the typemap, so that the message path follows no pointer.
    pub(super) size: usize,
    pub(super) extent: isize,
    /// Whether any number of items are one run of bytes, which starts at the buffer's address.
    pub(super) dense: bool,
    pub(super) kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Predefined(Predefined),
    Derived(Arc<Derived>),
}

pub(super) struct Derived {
    pub(super) constructor: Constructor,
    pub(super) typemap: Typemap,
    /// The longest chain of constructors that ends in this one.
    pub(super) depth: u32,
    pub(super) committed: AtomicBool,
    pub(super) large_count: AtomicBool,
    pub(super) name: Mutex<String>,
}

impl Derived {
    /// Lets go of the layout, which shares the children's, and then takes the children out.
    fn dismantle(&mut self, children: &mut Vec<Arc<Self>>) {
        self.typemap.layout = Layout::run(0, 0);
        for child in self.constructor.children_mut() {
            if let Kind::Derived(child) = std::mem::replace(child, placeholder()).kind {
                children.push(child);
            }
        }
    }
}

/// Frees the children in a loop, as recursion would overflow the stack for a deep type.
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

impl Datatype {
    #[inline]
    pub(super) fn derived(&self) -> Option<&Derived> {
        match &self.kind {
            Kind::Predefined(_) => None,
            Kind::Derived(derived) => Some(derived),
        }
    }

    pub(super) fn typemap(&self) -> &Typemap {
        static PREDEFINED: [OnceLock<Typemap>; Predefined::ALL.len()] =
            [const { OnceLock::new() }; _];
        match &self.kind {
            Kind::Predefined(p) => PREDEFINED[*p as usize].get_or_init(|| Typemap::of(*p)),
            Kind::Derived(derived) => &derived.typemap,
        }
    }
}

static DATATYPES: [Datatype; Predefined::ALL.len()] = {
    let mut all = [const { Predefined::Byte.describe() }; _];
    let mut index = 0;
    while index < all.len() {
        // A constant cannot drop the old value, which owns nothing.
        std::mem::forget(std::mem::replace(
            &mut all[index],
            Predefined::ALL[index].describe(),
        ));
        index += 1;
    }
    all
};

impl Predefined {
    /// This type, in the form that calls take.
    #[inline]
    pub const fn datatype(self) -> &'static Datatype {
        &DATATYPES[self as usize]
    }

    const fn describe(self) -> Datatype {
        let (size, extent) = self.size_and_extent();
        Datatype {
            size,
            extent: extent as isize,
            dense: size == extent,
            kind: Kind::Predefined(self),
        }
    }
}

/// A number of items, the offset in bytes of the first, and their type.
pub type Field = (usize, isize, Datatype);

/// How a derived datatype was built. Its serialised form leaves out the types that it was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(
    missing_docs,
    reason = "the function of the same name on `Datatype` explains each one"
)]
pub enum Constructor {
    Duplicate {
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Contiguous {
        count: usize,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Vector {
        count: usize,
        length: usize,
        stride: isize,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Hvector {
        count: usize,
        length: usize,
        stride: isize,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Indexed {
        blocks: Vec<Block>,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Hindexed {
        blocks: Vec<Block>,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    IndexedBlock {
        length: usize,
        displacements: Vec<isize>,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    HindexedBlock {
        length: usize,
        displacements: Vec<isize>,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Structure {
        #[serde(with = "untyped")]
        fields: Vec<Field>,
    },
    Subarray {
        dimensions: Vec<SubarrayDimension>,
        order: Order,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Darray {
        rank: usize,
        dimensions: Vec<GridDimension>,
        order: Order,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    Resized {
        lower_bound: isize,
        extent: isize,
        #[serde(skip, default = "placeholder")]
        old: Datatype,
    },
    FortranInteger {
        range: i32,
    },
    FortranReal {
        precision: i32,
        range: i32,
    },
    FortranComplex {
        precision: i32,
        range: i32,
    },
}

/// The field `old` of a constructor, borrowed as the constructor is.
macro_rules! old_of {
    ($constructor:expr) => {
        match $constructor {
            Self::Duplicate { old }
            | Self::Contiguous { old, .. }
            | Self::Vector { old, .. }
            | Self::Hvector { old, .. }
            | Self::Indexed { old, .. }
            | Self::Hindexed { old, .. }
            | Self::IndexedBlock { old, .. }
            | Self::HindexedBlock { old, .. }
            | Self::Subarray { old, .. }
            | Self::Darray { old, .. }
            | Self::Resized { old, .. } => Some(old),
            _ => None,
        }
    };
}

impl Constructor {
    /// The type that is repeated, unless this is a structure or a Fortran kind.
    pub(super) fn old(&self) -> Option<&Datatype> {
        old_of!(self)
    }

    /// The types that it was given.
    pub(super) fn children(&self) -> impl Iterator<Item = &Datatype> {
        let fields = match self {
            Self::Structure { fields } => &fields[..],
            _ => &[],
        };
        fields.iter().map(|field| &field.2).chain(self.old())
    }

    pub(super) fn children_mut(&mut self) -> impl Iterator<Item = &mut Datatype> {
        let (fields, old) = match self {
            Self::Structure { fields } => (&mut fields[..], None),
            other => (&mut [][..], old_of!(other)),
        };
        fields.iter_mut().map(|field| &mut field.2).chain(old)
    }
}

/// The type in a constructor that has none: before one is filled in, or after one is taken out.
fn placeholder() -> Datatype {
    Predefined::Byte.datatype().clone()
}

/// A structure's fields without their types.
mod untyped {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Field, placeholder};

    pub fn serialize<S: Serializer>(fields: &[Field], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(fields.iter().map(|field| (field.0, field.1)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Field>, D::Error> {
        let blocks = Vec::<(usize, isize)>::deserialize(from)?.into_iter();
        Ok(blocks
            .map(|(length, at)| (length, at, placeholder()))
            .collect())
    }
}
