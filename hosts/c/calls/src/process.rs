//! The state of the whole process: its membership of the job, and its thread level.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use mica::raw::Engine;
use mica::{Error, ErrorClass, Result, Settings, Universe};
pub use mica_datatype::lock;
use rustix::thread::{Pid, gettid};

use crate::constants::MPI_THREAD_MULTIPLE;

/// What `MPI_Init` sets up.
pub struct Process {
    pub universe: Universe,
    pub thread_level: i32,
    pub main_thread: Pid,
}

static PROCESS: OnceLock<Process> = OnceLock::new();
static RUNNING: AtomicBool = AtomicBool::new(false);
static MULTITHREADED: AtomicBool = AtomicBool::new(false);

/// Joins the job.
pub fn start(thread_level: i32) -> Result<&'static Universe> {
    flush_output_by_line();
    let universe = Universe::join(&Settings::default(), install_prefix().as_deref())?;
    MULTITHREADED.store(thread_level == MPI_THREAD_MULTIPLE.int(), Relaxed);
    let process = PROCESS.get_or_init(|| Process {
        universe,
        thread_level,
        main_thread: gettid(),
    });
    RUNNING.store(true, Release);
    Ok(&process.universe)
}

/// Lets the accelerators be asked about before `MPI_Init`, which is where bad settings are reported.
pub fn watch_accelerators() {
    if PROCESS.get().is_none() {
        mica::raw::accelerator::install_alone(&Settings::default(), install_prefix().as_deref())
            .ok();
    }
}

/// Refuses all further communication.
pub fn stop() {
    RUNNING.store(false, Release);
}

pub fn has_started() -> bool {
    PROCESS.get().is_some()
}

#[inline]
pub fn is_running() -> bool {
    RUNNING.load(Acquire)
}

/// Whether several threads may be inside MPI at once.
#[inline]
pub fn is_multithreaded() -> bool {
    MULTITHREADED.load(Relaxed)
}

#[inline]
pub fn current() -> Result<&'static Process> {
    match PROCESS.get() {
        Some(process) if is_running() => Ok(process),
        Some(_) => Err(Error::new(
            ErrorClass::Other,
            "MPI_Finalize has already been called",
        )),
        None => Err(Error::new(
            ErrorClass::Other,
            "MPI_Init has not been called yet",
        )),
    }
}

#[inline]
pub fn universe() -> Result<&'static Universe> {
    Ok(&current()?.universe)
}

#[inline]
pub fn engine() -> Result<&'static Engine> {
    Ok(universe()?.engine())
}

/// Ends the whole job, with `status` as its exit status.
pub fn abort(status: i32, message: &str) -> ! {
    // SAFETY: null stands for every C stream. What the program has printed is to be kept.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    match universe() {
        Ok(universe) => universe.engine().abort(status, message),
        Err(_) => mica_launch::monitor::report_error(message),
    }
    // SAFETY: nothing runs afterwards. Exit handlers are passed over, as they may call MPI.
    unsafe { libc::_exit(status) }
}

/// Makes C's standard output line-buffered.
///
/// A rank's output is a pipe, which C would buffer by the page: progress would show late, and be
/// lost when another rank's failure ends the job.
fn flush_output_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: glibc lets an open stream change its mode at any time.
    unsafe {
        // A buffer of one byte means that the program has asked for none.
        if __fbufsize(stdout) != 1 {
            libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
}

/// The program or library that holds `address`.
fn file_at(address: *const c_void) -> Option<PathBuf> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success `dladdr` fills `found`, with a name that lasts while the file is loaded.
    let file = unsafe {
        if libc::dladdr(address, found.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(found.assume_init().dli_fname)
    };
    Some(OsStr::from_bytes(file.to_bytes()).into())
}

fn own_file() -> Option<PathBuf> {
    file_at((&raw const RUNNING).cast())
}

/// The install that this library, as `lib/libmpi*`, is part of.
fn install_prefix() -> Option<PathBuf> {
    let file = own_file()?.canonicalize().ok()?;
    file.ancestors().nth(2).map(PathBuf::from)
}

/// The program or library whose call of MPI this thread is in.
pub fn calling_file() -> Option<PathBuf> {
    let mut frames = [std::ptr::null_mut(); 16];
    // SAFETY: it stores at most that many addresses.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let own = own_file()?;
    let files = frames.into_iter().take(depth as usize);
    files
        .filter_map(|frame| file_at(frame))
        .find(|file| *file != own)
}
