//! One process's descriptor of a file, and the system calls on it.

use std::io::{self, ErrorKind};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::{fs, process};

use memmap2::{MmapOptions, MmapRaw};
use mica_api::{Error, ErrorClass, Result};
use mica_datatype::lock;
use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_setfl, fstatfs};
use rustix::io::Errno;

use crate::Mode;

/// The `f_type`s of ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs, which have one page cache for all
/// who use them.
const LOCAL: [u32; 6] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x0102_1994,
    0x794c_7630,
];
const NFS: u32 = 0x6969;

/// The most that lies between the first and the last byte of one [`Descriptor::write_mapped`].
pub(crate) const MAPPED_SPAN: u64 = 2 << 20;
/// The alignment of a mapping, which reaches one span past the next multiple.
const MAPPING_STEP: u64 = 8 << 20;

pub(crate) struct Descriptor {
    file: fs::File,
    path: PathBuf,
    is_on_one_host: bool,
    file_system: OnceLock<u32>,
    /// The latest mapping, and the offset at which it starts.
    mapping: Mutex<Option<(u64, MmapRaw)>>,
    to_delete: DeleteOnClose,
}

/// The name of a file that this process deletes when it closes it.
struct DeleteOnClose(Option<PathBuf>);

impl Drop for DeleteOnClose {
    fn drop(&mut self) {
        // `File::close` is there for a caller who wants the error.
        self.0.take().map(fs::remove_file);
    }
}

/// Bytes of the file, and their place in memory.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub offset: u64,
    pub memory: *mut u8,
    pub length: usize,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.offset + self.length as u64
    }
}

impl Descriptor {
    /// Opens the file. The one process that passes `permissions` is the one to create and delete
    /// the file.
    pub fn open(
        path: &Path,
        mode: Mode,
        permissions: Option<u32>,
        is_on_one_host: bool,
    ) -> Result<Self> {
        let has = |flag| permissions.is_some() && mode.contains(flag);
        let mut options = fs::OpenOptions::new();
        options
            .write(!mode.contains(Mode::READ_ONLY))
            .create(has(Mode::CREATE))
            .create_new(has(Mode::CREATE | Mode::EXCLUSIVE))
            .mode(permissions.unwrap_or(0));
        let mut open = || {
            // Even a mapping that is only written needs the right to read.
            let file = match options.read(true).open(path) {
                Err(cause)
                    if mode.contains(Mode::WRITE_ONLY)
                        && class_of(&cause) == ErrorClass::Access =>
                {
                    options.read(false).open(path)
                }
                opened => opened,
            }?;
            if has(Mode::READ_ONLY) && file.metadata()?.is_dir() {
                return Err(Errno::ISDIR.into());
            }
            // The program may change its working directory before it closes the file.
            let to_delete = has(Mode::DELETE_ON_CLOSE).then(|| std::path::absolute(path));
            let descriptor = Self {
                file,
                path: path.into(),
                is_on_one_host,
                file_system: OnceLock::new(),
                mapping: Mutex::default(),
                to_delete: DeleteOnClose(to_delete.transpose()?),
            };
            // An NFS client may write back whole pages of its cache, over other hosts' bytes.
            if !is_on_one_host && descriptor.file_system() == NFS {
                fcntl_setfl(&descriptor.file, OFlags::DIRECT)?;
            }
            Ok(descriptor)
        };
        open().map_err(|cause: io::Error| Error::new(class_of(&cause), cause.to_string()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn file_system(&self) -> u32 {
        let ask = || fstatfs(&self.file).map_or(0, |facts| facts.f_type as u32);
        *self.file_system.get_or_init(ask)
    }

    /// Whether all processes reach the file through this host's page cache, so that a system call
    /// costs about as much as copying a few pages.
    pub fn is_local(&self) -> bool {
        self.is_on_one_host && LOCAL.contains(&self.file_system())
    }

    pub fn error(&self, action: &str, cause: impl Into<io::Error>) -> Error {
        os_error(action, &self.path, &cause.into())
    }

    pub fn size(&self) -> Result<u64> {
        let size = self.file.metadata().map(|facts| facts.len());
        size.map_err(|cause| self.error("find the size of", cause))
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        (self.file.set_len(size)).map_err(|cause| self.error("resize", cause))
    }

    pub fn allocate(&self, size: u64) -> Result<()> {
        let allocate = || fallocate(&self.file, FallocateFlags::empty(), 0, size);
        let outcome = match rustix::io::retry_on_intr(allocate) {
            Err(_) if size == 0 => Ok(()),
            Err(Errno::OPNOTSUPP) => self.fill_with_zeros(self.size()?, size),
            outcome => outcome.map_err(io::Error::from),
        };
        outcome.map_err(|cause| self.error("reserve storage for", cause))
    }

    fn fill_with_zeros(&self, start: u64, end: u64) -> io::Result<()> {
        let zeros = vec![0; 1 << 20];
        (start..end).step_by(zeros.len()).try_for_each(|offset| {
            self.write(offset, &zeros[..zeros.len().min((end - offset) as usize)])
        })
    }

    pub fn sync(&self) -> Result<()> {
        match self.file.sync_all() {
            // A device such as /dev/null has nothing to store.
            Err(cause) if cause.kind() != ErrorKind::InvalidInput => Err(self.error("sync", cause)),
            _ => Ok(()),
        }
    }

    /// Reads into `bytes`. Gives the number of bytes read, which is short only at the end of the
    /// file.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            match self.file.read_at(&mut bytes[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(length) => done += length,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(done)
    }

    /// Writes all of `bytes`, continuing a short write.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    /// Writes many pieces of a [local](Self::is_local) file with one system call, and touches no
    /// byte between them. After `false`, they are yet to be written.
    ///
    /// The pieces go into a shared mapping. The kernel does the copying, so a full disk or a
    /// truncated file fails the call where a plain store would raise `SIGBUS`.
    ///
    /// The pieces ascend, lie within the file and within [`MAPPED_SPAN`], and are at most `IOV_MAX`.
    pub fn write_mapped(&self, pieces: &[Piece]) -> bool {
        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else {
            return true;
        };
        assert!(last.end() - first.offset <= MAPPED_SPAN);
        let start = first.offset / MAPPING_STEP * MAPPING_STEP;
        let mut latest = lock(&self.mapping);
        if latest.as_ref().is_none_or(|(known, _)| *known != start) {
            *latest = None;
            let length = (MAPPING_STEP + MAPPED_SPAN) as usize;
            let mapping = MmapOptions::new()
                .offset(start)
                .len(length)
                .map_raw(&self.file);
            *latest = mapping.ok().map(|mapping| (start, mapping));
        }
        let Some((_, mapping)) = &*latest else {
            return false;
        };
        let vector = |base: *mut u8, iov_len| libc::iovec {
            iov_base: base.cast(),
            iov_len,
        };
        let (mut targets, mut sources) =
            (Vec::with_capacity(pieces.len()), Vec::<libc::iovec>::new());
        for piece in pieces {
            let target = mapping
                .as_mut_ptr()
                .wrapping_add((piece.offset - start) as usize);
            targets.push(vector(target, piece.length));
            match sources.last_mut() {
                Some(last) if last.iov_base.addr() + last.iov_len == piece.memory.addr() => {
                    last.iov_len += piece.length;
                }
                _ => sources.push(vector(piece.memory, piece.length)),
            }
        }
        // SAFETY: the targets lie within the mapping, to which no reference exists, and the kernel
        // checks the sources.
        let copied = unsafe {
            libc::process_vm_readv(
                process::id() as libc::pid_t,
                targets.as_ptr(),
                targets.len() as _,
                sources.as_ptr(),
                sources.len() as _,
                0,
            )
        };
        usize::try_from(copied) == Ok(pieces.iter().map(|piece| piece.length).sum())
    }

    /// The name of the file, if this process is to delete it. The caller then has that duty.
    pub fn take_name_to_delete(&mut self) -> Option<PathBuf> {
        self.to_delete.0.take()
    }

    pub fn close(self) -> Result<()> {
        drop(self.mapping);
        // SAFETY: the descriptor is ours, and Linux releases it even if the call fails.
        match unsafe { libc::close(self.file.into_raw_fd()) } {
            0 => Ok(()),
            _ => Err(os_error("close", &self.path, &io::Error::last_os_error())),
        }
    }
}

pub(crate) fn os_error(action: &str, path: &Path, cause: &io::Error) -> Error {
    let message = format!("cannot {action} {}: {cause}", path.display());
    tracing::info!("{message}");
    Error::new(class_of(cause), message)
}

fn class_of(cause: &io::Error) -> ErrorClass {
    match Errno::from_io_error(cause) {
        Some(Errno::NOENT) => ErrorClass::NoSuchFile,
        Some(Errno::EXIST) => ErrorClass::FileExists,
        Some(Errno::ACCESS | Errno::PERM) => ErrorClass::Access,
        Some(Errno::ROFS) => ErrorClass::ReadOnly,
        Some(Errno::NOSPC) => ErrorClass::NoSpace,
        Some(Errno::DQUOT) => ErrorClass::Quota,
        Some(Errno::NOMEM) => ErrorClass::NoMem,
        Some(Errno::BUSY | Errno::TXTBSY) => ErrorClass::FileInUse,
        Some(Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => {
            ErrorClass::BadFile
        }
        // The standard library's own complaint about a zero byte in a name.
        None if cause.kind() == ErrorKind::InvalidInput => ErrorClass::BadFile,
        _ => ErrorClass::Io,
    }
}
