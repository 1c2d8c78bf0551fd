//! Opening, closing and deleting files (MPI 5.0, section 14.2).

use std::ffi::OsStr;
use std::fs;
use std::ops::BitOr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::descriptor::{Descriptor, os_error};
use super::hints::{self, Hints};
use super::server::{Client, Epoch};
use super::view::{Mapping, View};
use super::worker::Worker;
use super::{Direction, File, Inner, State, agree, from_first_rank, require_same};
use crate::collective::is_on_one_host;
use crate::error::error;
use crate::{Communicator, Error, ErrorClass, Info, Result};

/// How a file is opened: one of the first three constants, joined by `|` with any of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode(u16);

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

    fn check(self) -> Result<()> {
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

    pub(super) fn require(self, direction: Direction) -> Result<()> {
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

    pub(super) fn require_random(self) -> Result<()> {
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

impl File {
    /// Opens a file. Collective: every process passes the same mode, and a path to the same file.
    pub fn open(
        comm: &Communicator,
        path: impl AsRef<Path>,
        mode: Mode,
        info: &Info,
    ) -> Result<Self> {
        comm.require_intra("a file")?;
        // This also waits for all, so that none is still deleting or writing an earlier file.
        let comm = comm.duplicate()?;
        comm.set_name("a file"); // for hang reports
        let path = without_driver(path.as_ref());
        let open = |creation| Descriptor::open(path, mode, creation, is_on_one_host(&comm));
        let name_file = |error: Error| match error.class() {
            ErrorClass::Amode => error,
            class => Error::new(class, format!("cannot open {}: {error}", path.display())),
        };

        // Rank 0 goes first, so that only one process creates the file.
        let mut first = None;
        let opened = mode.check().and_then(|()| {
            let (mut size, mut hints) = (0, Hints::default());
            if comm.rank() == 0 {
                let descriptor = first.insert(open(Some(hints::permissions(info)))?);
                if mode.contains(Mode::APPEND) {
                    size = descriptor.size()? as i64;
                }
                hints = Hints::initial(&comm, descriptor.is_local())?.with(info, comm.size());
            }
            let mut words = [0; 10];
            words[..3].copy_from_slice(&[mode.0.into(), !i64::from(mode.0), size]);
            words[3..].copy_from_slice(&from_first_rank(&comm, hints.to_words()));
            Ok(words)
        });
        let [largest, smallest, size, hints @ ..] = agree(&comm, opened).map_err(name_file)?;
        require_same("amode", [largest, smallest])?;
        let descriptor = first.map_or_else(|| open(None), Ok);
        let outcome = descriptor.as_ref().map(|_| []).map_err(Error::clone);
        agree(&comm, outcome).map_err(name_file)?;

        let state = State {
            view: Arc::new(Mapping::new(View::default(), true)?),
            hints: Hints::from_words(hints),
            is_atomic: false,
            pointer: size as u64,
            shared_pointer: Epoch::starting_at(size as u64),
        };
        Ok(Self {
            collective_worker: Worker::new(comm.engine()),
            independent_worker: Worker::new(comm.engine()),
            inner: Arc::new(Inner {
                descriptor: descriptor?,
                mode,
                state: Mutex::new(state),
                aggregators: Mutex::default(),
                server: Client::new(&comm),
                comm,
            }),
        })
    }

    /// Closes the file, once this process's nonblocking accesses have ended. Collective.
    ///
    /// Some file systems report a failed write only now. Then the call fails at every process,
    /// since any may have written for the others.
    pub fn close(self) -> Result<()> {
        self.finish_accesses();
        let Some(mut inner) = Arc::into_inner(self.inner) else {
            return Err(error!(Intern, "a worker still holds the file"));
        };
        let comm = &inner.comm;
        let name = inner.descriptor.take_name_to_delete();
        let closed = agree(comm, inner.descriptor.close().map(|()| []));
        if !inner.mode.contains(Mode::DELETE_ON_CLOSE) {
            return closed.map(drop);
        }
        // The file is there until all have called this, and gone when any returns.
        let deleted = name.as_deref().map_or(Ok(()), delete_unless_gone);
        closed.and(agree(comm, deleted.map(|()| []))).map(drop)
    }

    /// Deletes a file. One process calls this.
    pub fn delete(path: impl AsRef<Path>) -> Result<()> {
        remove(without_driver(path.as_ref()))
    }
}

fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| os_error("delete", path, &cause))
}

fn delete_unless_gone(path: &Path) -> Result<()> {
    remove(path).or_else(|error| match error.class() {
        ErrorClass::NoSuchFile => Ok(()),
        _ => Err(error),
    })
}

/// ROMIO's users choose its driver with a prefix such as `ufs:`, which is no part of the name.
fn without_driver(path: &Path) -> &Path {
    const DRIVERS: [&str; 7] = ["ufs", "nfs", "xfs", "lustre", "gpfs", "panfs", "pvfs2"];
    let bytes = path.as_os_str().as_bytes();
    let is_driver =
        |name: &[u8]| (DRIVERS.iter()).any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
    match bytes.iter().position(|&byte| byte == b':') {
        Some(colon) if is_driver(&bytes[..colon]) => {
            OsStr::from_bytes(&bytes[colon + 1..]).as_ref()
        }
        _ => path,
    }
}
