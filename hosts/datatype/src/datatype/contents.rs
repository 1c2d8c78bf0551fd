//! A datatype's constructor as the flat lists that C programs read (MPI 5.0, section 5.1.13).

use std::sync::atomic::Ordering;

use super::{Constructor, Datatype, Distribution, Order};

/// Which constructor built a datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "they are named after the `MPI_COMBINER_` constants"
)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Integer,
    F90Real,
    F90Complex,
    Resized,
}

/// What `MPI_Type_get_contents` returns. The lists' lengths are the envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    /// The constructor.
    pub combiner: Combiner,
    /// Its arguments of C type `int`.
    pub integers: Vec<i32>,
    /// Its arguments of C type `MPI_Aint`.
    pub addresses: Vec<isize>,
    /// Its arguments of C type `MPI_Count`.
    pub large_counts: Vec<i64>,
    /// The datatypes that it was given.
    pub datatypes: Vec<Datatype>,
}

/// Sorts arguments into the lists, which differ between a constructor and its large-count form.
struct Lists {
    contents: Contents,
    large: bool,
}

impl Lists {
    fn integers(&mut self, values: impl IntoIterator<Item = i32>) -> &mut Self {
        self.contents.integers.extend(values);
        self
    }

    fn counts(&mut self, values: impl IntoIterator<Item = usize>) -> &mut Self {
        self.indices(values.into_iter().map(|value| value as isize))
    }

    fn indices(&mut self, values: impl IntoIterator<Item = isize>) -> &mut Self {
        match self.large {
            true => self.addresses(values),
            false => self.integers(values.into_iter().map(|value| value as i32)),
        }
    }

    fn addresses(&mut self, values: impl IntoIterator<Item = isize>) -> &mut Self {
        match self.large {
            true => self
                .contents
                .large_counts
                .extend(values.into_iter().map(|value| value as i64)),
            false => self.contents.addresses.extend(values),
        }
        self
    }

    fn built_by(&mut self, combiner: Combiner) {
        self.contents.combiner = combiner;
    }
}

impl Datatype {
    /// Records that a large-count (`_c`) constructor built this type, which changes its
    /// [contents](Self::contents).
    pub fn mark_large_count(&self) {
        if let Some(derived) = self.derived() {
            derived.large_count.store(true, Ordering::Relaxed);
        }
    }

    /// The constructor's arguments as C passed them. The functions give the C constants, which
    /// differ between ABIs, and `default_block` is `MPI_DISTRIBUTE_DFLT_DARG`.
    pub fn contents(
        &self,
        order_code: impl Fn(Order) -> i32,
        distribution_code: impl Fn(Distribution) -> i32,
        default_block: i32,
    ) -> Contents {
        let contents = Contents {
            combiner: Combiner::Named,
            integers: Vec::new(),
            addresses: Vec::new(),
            large_counts: Vec::new(),
            datatypes: Vec::from_iter(self.constructor().and_then(Constructor::old).cloned()),
        };
        let Some(derived) = self.derived() else {
            return contents;
        };
        let mut lists = Lists {
            contents,
            large: derived.large_count.load(Ordering::Relaxed),
        };
        match &derived.constructor {
            Constructor::Duplicate { .. } => lists.built_by(Combiner::Dup),
            Constructor::Contiguous { count, .. } => {
                lists.counts([*count]).built_by(Combiner::Contiguous)
            }
            Constructor::Vector {
                count,
                length,
                stride,
                ..
            } => {
                lists
                    .counts([*count, *length])
                    .indices([*stride])
                    .built_by(Combiner::Vector);
            }
            Constructor::Hvector {
                count,
                length,
                stride,
                ..
            } => {
                lists
                    .counts([*count, *length])
                    .addresses([*stride])
                    .built_by(Combiner::Hvector);
            }
            Constructor::Indexed { blocks, .. } => {
                lists
                    .counts([blocks.len()])
                    .counts(blocks.iter().map(|block| block.0));
                lists
                    .indices(blocks.iter().map(|block| block.1))
                    .built_by(Combiner::Indexed);
            }
            Constructor::Hindexed { blocks, .. } => {
                lists
                    .counts([blocks.len()])
                    .counts(blocks.iter().map(|block| block.0));
                lists
                    .addresses(blocks.iter().map(|block| block.1))
                    .built_by(Combiner::Hindexed);
            }
            Constructor::IndexedBlock {
                length,
                displacements,
                ..
            } => {
                lists.counts([displacements.len(), *length]);
                lists
                    .indices(displacements.iter().copied())
                    .built_by(Combiner::IndexedBlock);
            }
            Constructor::HindexedBlock {
                length,
                displacements,
                ..
            } => {
                lists.counts([displacements.len(), *length]);
                lists
                    .addresses(displacements.iter().copied())
                    .built_by(Combiner::HindexedBlock);
            }
            Constructor::Structure { fields } => {
                lists
                    .contents
                    .datatypes
                    .extend(fields.iter().map(|field| field.2.clone()));
                lists
                    .counts([fields.len()])
                    .counts(fields.iter().map(|field| field.0));
                lists
                    .addresses(fields.iter().map(|field| field.1))
                    .built_by(Combiner::Struct);
            }
            Constructor::Subarray {
                dimensions, order, ..
            } => lists
                .integers([dimensions.len() as i32])
                .counts(dimensions.iter().map(|d| d.size))
                .counts(dimensions.iter().map(|d| d.subsize))
                .counts(dimensions.iter().map(|d| d.start))
                .integers([order_code(*order)])
                .built_by(Combiner::Subarray),
            Constructor::Darray {
                rank,
                dimensions,
                order,
                ..
            } => lists
                .integers([dimensions.iter().map(|d| d.processes).product::<usize>() as i32])
                .integers([*rank as i32, dimensions.len() as i32])
                .counts(dimensions.iter().map(|d| d.size))
                .integers(dimensions.iter().map(|d| distribution_code(d.distribution)))
                .integers(
                    dimensions
                        .iter()
                        .map(|d| d.block.map_or(default_block, |block| block as i32)),
                )
                .integers(dimensions.iter().map(|d| d.processes as i32))
                .integers([order_code(*order)])
                .built_by(Combiner::Darray),
            Constructor::Resized {
                lower_bound,
                extent,
                ..
            } => {
                lists
                    .addresses([*lower_bound, *extent])
                    .built_by(Combiner::Resized);
            }
            Constructor::FortranInteger { range } => {
                lists.integers([*range]).built_by(Combiner::F90Integer)
            }
            Constructor::FortranReal { precision, range } => {
                lists
                    .integers([*precision, *range])
                    .built_by(Combiner::F90Real);
            }
            Constructor::FortranComplex { precision, range } => {
                lists
                    .integers([*precision, *range])
                    .built_by(Combiner::F90Complex);
            }
        }
        lists.contents
    }
}
