//! How a file is opened, and which accesses that allows.

use std::ops::BitOr;

use mica_api::Result;
use mica_datatype::error;

/// Which way the data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    /// From memory to the file.
    Write,
}

impl Direction {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

/// How a file is opened: one of the first three constants, joined by `|` with any of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode(pub(crate) u16);

impl Mode {
    /// For reading only.
    pub const READ_ONLY: Self = Self(1);
    /// For writing only.
    pub const WRITE_ONLY: Self = Self(1 << 1);
    /// For both.
    pub const READ_WRITE: Self = Self(1 << 2);
    /// Creates the file if there is none.
    pub const CREATE: Self = Self(1 << 3);
    /// With `CREATE`: fails if there is one.
    pub const EXCLUSIVE: Self = Self(1 << 4);
    /// Deletes the file when it is closed.
    pub const DELETE_ON_CLOSE: Self = Self(1 << 5);
    /// Promises that nobody else opens the file meanwhile.
    pub const UNIQUE_OPEN: Self = Self(1 << 6);
    /// Allows only accesses at the shared file pointer.
    pub const SEQUENTIAL: Self = Self(1 << 7);
    /// Starts both file pointers at the end.
    pub const APPEND: Self = Self(1 << 8);

    /// Whether it has all of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) fn check(self) -> Result<()> {
        let ways = Self::READ_ONLY | Self::WRITE_ONLY | Self::READ_WRITE;
        let creates = self.contains(Self::CREATE) || self.contains(Self::EXCLUSIVE);
        let problem = if (self.0 & ways.0).count_ones() != 1 {
            "needs exactly one of read-only, write-only and read-write"
        } else if self.contains(Self::READ_ONLY) && creates {
            "is read-only, so it cannot create the file"
        } else if self.contains(Self::READ_WRITE | Self::SEQUENTIAL) {
            "is sequential, so it cannot both read and write"
        } else {
            return Ok(());
        };
        Err(error!(Amode, "amode {problem}"))
    }

    pub(crate) fn require(self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read if self.contains(Self::WRITE_ONLY) => {
                Err(error!(Access, "the file was opened for writing only"))
            }
            Direction::Write if self.contains(Self::READ_ONLY) => {
                Err(error!(ReadOnly, "the file was opened for reading only"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn require_random(self) -> Result<()> {
        match self.contains(Self::SEQUENTIAL) {
            true => Err(error!(
                UnsupportedOperation,
                "a sequential file allows only accesses at the shared file pointer"
            )),
            false => Ok(()),
        }
    }
}

impl BitOr for Mode {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
