//! Ranks and tags, and what a completed receive or a probe reports.

/// A process's position in a group or communicator, from 0.
pub type Rank = i32;
/// The label by which a receive picks a message, from 0 to `Communicator::tag_upper_bound`.
pub type Tag = i32;

/// As a source: a message from any rank matches.
pub const ANY_SOURCE: Rank = -1;
/// As the tag of a receive or probe: a message with any tag matches.
pub const ANY_TAG: Tag = -2;
/// As a source or destination: nobody. The call succeeds at once and moves nothing.
pub const PROC_NULL: Rank = -3;
/// As the root of a collective on an intercommunicator: the calling process.
pub const ROOT: Rank = -4;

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
}

/// Lets an operation that reports nothing stand where a status is expected.
impl From<()> for Status {
    #[inline]
    fn from((): ()) -> Self {
        Self::EMPTY
    }
}
