//! Ends a job's processes when `mica run` dies, even of SIGKILL.
//!
//! `mica run` holds the only write end of a pipe and never writes to it. The kernel signals the
//! owner of a read end when the last writer closes, and both the owner and the signal can be
//! chosen. So the end of `mica run` kills every process that is tied to the pipe, with no helper
//! process, and whether or not the rank is inside Mica at that moment.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use libc::c_int;

use crate::environment::number_in;

/// The variable that holds a rank's read end.
pub const DESCRIPTOR_VARIABLE: &str = "MICA_LIFELINE_FD";

// Linux's own requests, which `libc` does not name for every target.
const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;

/// Who dies with the pipe's writer.
pub enum Victim {
    /// The calling process.
    Process,
    /// The process group that the caller leads.
    Group,
}

/// Opens another read end of the pipe. Each victim needs one: a `dup` would share the owner.
pub fn reopen(read_end: RawFd) -> io::Result<OwnedFd> {
    File::open(format!("/proc/self/fd/{read_end}")).map(OwnedFd::from)
}

/// Ties `victim` to the pipe for as long as `read_end` stays open in any process.
///
/// This only makes system calls, so it may run between `fork` and `exec`.
pub fn tie(read_end: &OwnedFd, victim: Victim) -> io::Result<()> {
    let pid = rustix::process::getpid().as_raw_pid();
    let owner = match victim {
        Victim::Process => pid,
        Victim::Group => -pid,
    };
    for (request, argument) in [
        (libc::F_SETOWN, owner),
        (F_SETSIG, libc::SIGKILL),
        (libc::F_SETFL, libc::O_ASYNC),
    ] {
        // SAFETY: each of these requests takes an integer and touches no memory.
        if unsafe { libc::fcntl(read_end.as_raw_fd(), request, argument) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Ties this rank itself, if a wrapper such as `timeout` has moved it out of the tied group.
pub(crate) fn tie_stray_rank() -> io::Result<()> {
    static READ_END: OnceLock<OwnedFd> = OnceLock::new();

    let Some(inherited) = number_in(DESCRIPTOR_VARIABLE).map(|number| number as RawFd) else {
        return Ok(());
    };
    // SAFETY: these requests only read, and fail on a number that is not open.
    let [signal, owner] =
        [F_GETSIG, libc::F_GETOWN].map(|it| unsafe { libc::fcntl(inherited, it) });
    if signal == libc::SIGKILL && owner != -rustix::process::getpgrp().as_raw_pid() {
        let read_end = reopen(inherited)?;
        tie(READ_END.get_or_init(|| read_end), Victim::Process)?;
    }
    Ok(())
}
