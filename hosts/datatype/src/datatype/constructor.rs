//! The ways to build one datatype from others (MPI 5.0, section 5.1.2).

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::definition::{Derived, Kind};
use super::typemap::{Typemap, scale};
use super::{
    Block, Constructor, Datatype, Field, GridDimension, Order, Predefined, SubarrayDimension, array,
};
use crate::Result;
use crate::error;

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

    /// A datatype like this one, with a name of its own.
    pub fn duplicate(&self) -> Result<Self> {
        Self::new(Constructor::Duplicate { old: self.clone() })
    }

    /// `count` items side by side.
    pub fn contiguous(count: usize, old: &Self) -> Result<Self> {
        Self::new(Constructor::Contiguous {
            count,
            old: old.clone(),
        })
    }

    /// `count` blocks of `length` items, which start `stride` items apart.
    pub fn vector(count: usize, length: usize, stride: isize, old: &Self) -> Result<Self> {
        Self::new(Constructor::Vector {
            count,
            length,
            stride,
            old: old.clone(),
        })
    }

    /// `count` blocks of `length` items, which start `stride` bytes apart.
    pub fn hvector(count: usize, length: usize, stride: isize, old: &Self) -> Result<Self> {
        Self::new(Constructor::Hvector {
            count,
            length,
            stride,
            old: old.clone(),
        })
    }

    /// Blocks whose displacements count items.
    pub fn indexed(blocks: impl IntoIterator<Item = Block>, old: &Self) -> Result<Self> {
        Self::new(Constructor::Indexed {
            blocks: Vec::from_iter(blocks),
            old: old.clone(),
        })
    }

    /// Blocks whose displacements count bytes.
    pub fn hindexed(blocks: impl IntoIterator<Item = Block>, old: &Self) -> Result<Self> {
        Self::new(Constructor::Hindexed {
            blocks: Vec::from_iter(blocks),
            old: old.clone(),
        })
    }

    /// Blocks of one length, whose displacements count items.
    pub fn indexed_block(
        length: usize,
        displacements: impl IntoIterator<Item = isize>,
        old: &Self,
    ) -> Result<Self> {
        let displacements = Vec::from_iter(displacements);
        Self::new(Constructor::IndexedBlock {
            length,
            displacements,
            old: old.clone(),
        })
    }

    /// Blocks of one length, whose displacements count bytes.
    pub fn hindexed_block(
        length: usize,
        displacements: impl IntoIterator<Item = isize>,
        old: &Self,
    ) -> Result<Self> {
        let displacements = Vec::from_iter(displacements);
        Self::new(Constructor::HindexedBlock {
            length,
            displacements,
            old: old.clone(),
        })
    }

    /// Fields of different types. The extent is padded as a C struct's is.
    pub fn structure(fields: impl IntoIterator<Item = Field>) -> Result<Self> {
        Self::new(Constructor::Structure {
            fields: Vec::from_iter(fields),
        })
    }

    /// A box within a multidimensional array. The extent is the whole array's.
    pub fn subarray(
        dimensions: impl IntoIterator<Item = SubarrayDimension>,
        order: Order,
        old: &Self,
    ) -> Result<Self> {
        Self::new(Constructor::Subarray {
            dimensions: Vec::from_iter(dimensions),
            order,
            old: old.clone(),
        })
    }

    /// The share of a distributed array that the process at `rank` of the grid holds.
    pub fn darray(
        rank: usize,
        dimensions: impl IntoIterator<Item = GridDimension>,
        order: Order,
        old: &Self,
    ) -> Result<Self> {
        Self::new(Constructor::Darray {
            rank,
            dimensions: Vec::from_iter(dimensions),
            order,
            old: old.clone(),
        })
    }

    /// The same data with other bounds, so that items of an array lie `extent` bytes apart.
    pub fn resized(lower_bound: isize, extent: isize, old: &Self) -> Result<Self> {
        Self::new(Constructor::Resized {
            lower_bound,
            extent,
            old: old.clone(),
        })
    }

    /// The smallest Fortran integer that holds `range` decimal digits.
    pub fn fortran_integer(range: i32) -> Result<Self> {
        Self::new(Constructor::FortranInteger { range })
    }

    /// The smallest Fortran real with this decimal precision and exponent range. A negative one of
    /// the two asks for nothing.
    pub fn fortran_real(precision: i32, range: i32) -> Result<Self> {
        Self::new(Constructor::FortranReal { precision, range })
    }

    /// The complex number whose parts are such a [real](Self::fortran_real).
    pub fn fortran_complex(precision: i32, range: i32) -> Result<Self> {
        Self::new(Constructor::FortranComplex { precision, range })
    }
}

impl Constructor {
    pub(super) fn typemap(&self) -> Result<Typemap> {
        match self {
            Self::Duplicate { old } => Ok(old.typemap().clone()),
            Self::Contiguous { count, old } => old.typemap().array(*count),
            Self::Vector {
                count,
                length,
                stride,
                old,
            } => old
                .typemap()
                .array(*length)?
                .repeat(*count, scale(*stride, old.extent)?),
            Self::Hvector {
                count,
                length,
                stride,
                old,
            } => old.typemap().array(*length)?.repeat(*count, *stride),
            Self::Indexed { blocks, old } => {
                old.typemap().blocks(blocks.iter().copied(), old.extent)
            }
            Self::Hindexed { blocks, old } => old.typemap().blocks(blocks.iter().copied(), 1),
            Self::IndexedBlock {
                length,
                displacements,
                old,
            } => old
                .typemap()
                .blocks(displacements.iter().map(|&at| (*length, at)), old.extent),
            Self::HindexedBlock {
                length,
                displacements,
                old,
            } => old
                .typemap()
                .blocks(displacements.iter().map(|&at| (*length, at)), 1),
            Self::Structure { fields } => {
                let parts = fields
                    .iter()
                    .map(|(length, at, old)| old.typemap().array(*length)?.shift(*at));
                Typemap::join(parts.collect::<Result<_>>()?)?.pad()
            }
            Self::Subarray {
                dimensions,
                order,
                old,
            } => array::subarray(dimensions, *order, old.typemap()),
            Self::Darray {
                rank,
                dimensions,
                order,
                old,
            } => array::darray(*rank, dimensions, *order, old.typemap()),
            Self::Resized {
                lower_bound,
                extent,
                old,
            } => old.typemap().clone().resize(*lower_bound, *extent),
            Self::FortranInteger { .. }
            | Self::FortranReal { .. }
            | Self::FortranComplex { .. } => {
                let kind = self
                    .fortran_kind()
                    .ok_or_else(|| error!(Arg, "no type satisfies {self:?}"))?;
                Ok(Typemap::of(kind))
            }
        }
    }

    pub(super) fn is_born_committed(&self) -> bool {
        matches!(self, Self::Duplicate { old } if old.is_committed())
            || self.fortran_kind().is_some()
    }

    /// The predefined type that a Fortran kind selects.
    pub(super) fn fortran_kind(&self) -> Option<Predefined> {
        use Predefined::*;
        let by_precision =
            |precision, range, [single, double]: [Predefined; 2]| match (precision, range) {
                (..0, ..0) => None,
                (..=6, ..=37) => Some(single),
                (..=15, ..=307) => Some(double),
                _ => None,
            };
        match *self {
            Self::FortranInteger { range } => {
                [(2, Integer1), (4, Integer2), (9, Integer4), (18, Integer8)]
                    .into_iter()
                    .find_map(|(digits, kind)| (range <= digits).then_some(kind))
            }
            Self::FortranReal { precision, range } => {
                by_precision(precision, range, [Real4, Real8])
            }
            Self::FortranComplex { precision, range } => {
                by_precision(precision, range, [Complex8, Complex16])
            }
            _ => None,
        }
    }
}
