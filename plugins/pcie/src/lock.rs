//! Keeps a second job on this host out of the aperture.
//!
//! A job's ranks share no secret yet when they first write to the aperture, so they cannot share a
//! lock. Instead each locks a part of one range, and together they cover it: then every rank of
//! another job, whatever its size, meets a lock before it has written anything. The kernel drops
//! the locks with the process, so a job that was killed leaves none.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::fd::AsRawFd;

use mica_framework::prelude::*;

const RANGE_BITS: u32 = 24;

/// Locks part `index` of `count` for as long as `aperture` is open.
pub fn claim(aperture: &File, index: usize, count: usize) -> Result<()> {
    // The range depends on the host's name, as two hosts may be namespaces that map one file.
    let mut hasher = DefaultHasher::new();
    hasher.write(rustix::system::uname().nodename().to_bytes());
    let base = (hasher.finish() >> 32 << RANGE_BITS) as i64;
    let edge = |part: usize| ((part << RANGE_BITS) / count) as i64;
    let lock = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: base + edge(index),
        l_len: edge(index + 1) - edge(index),
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and this command only reads a `flock`.
    if unsafe { libc::fcntl(aperture.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } == 0 {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    Err(match cause.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES) => {
            Error::invalid("another job on this host is using the window; wait for it to end")
        }
        _ => Error::invalid(format_args!("the window cannot be locked: {cause}")),
    })
}

#[test]
fn every_rank_of_a_second_job_is_kept_out_until_the_first_ends() {
    let aperture = tempfile::NamedTempFile::new().unwrap();
    let rank = |index, count| {
        let file = aperture.reopen().unwrap();
        claim(&file, index, count).map(|()| file)
    };
    for (first, second) in [(1, 5), (3, 1), (3, 7), (4, 4)] {
        let job: Vec<_> = (0..first)
            .map(|index| rank(index, first).unwrap())
            .collect();
        assert!((0..second).all(|index| rank(index, second).is_err()));
        drop(job);
        assert!((0..second).all(|index| rank(index, second).is_ok()));
    }
}
