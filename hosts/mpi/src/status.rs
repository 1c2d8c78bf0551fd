//! What a completed receive or a probe reports.

use crate::{ANY_SOURCE, ANY_TAG, Datatype, PROC_NULL, Rank, Tag};

/// The envelope and length of a message (MPI 5.0, section 3.2.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The rank that sent it.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// Its length in bytes.
    pub bytes: usize,
    /// Whether the operation was cancelled, so that nothing moved.
    pub cancelled: bool,
}

impl Status {
    /// The status of an operation that receives nothing.
    pub const EMPTY: Self = Self {
        source: ANY_SOURCE,
        tag: ANY_TAG,
        bytes: 0,
        cancelled: false,
    };

    /// The status of a receive from [`PROC_NULL`].
    pub const NULL_PROCESS: Self = Self {
        source: PROC_NULL,
        ..Self::EMPTY
    };

    /// How many items of `datatype` the message holds, if that is a whole number.
    pub fn count(&self, datatype: &Datatype) -> Option<usize> {
        match datatype.size() {
            0 => (self.bytes == 0).then_some(0),
            size => self.bytes.is_multiple_of(size).then(|| self.bytes / size),
        }
    }

    /// How many basic elements the message holds when read as `datatype`, unless it ends within one.
    pub fn elements(&self, datatype: &Datatype) -> Option<usize> {
        datatype.elements_in(self.bytes)
    }
}

/// Lets an operation that reports nothing stand where a status is expected.
impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::EMPTY
    }
}
