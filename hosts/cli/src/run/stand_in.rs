//! Takes the place of a rank that has exited without joining its job.
//!
//! Under Hydra and Slurm, ranks that do join would wait for it for ever. So its keeper goes to their
//! first barrier instead. If the job is no MPI program, it meets only other keepers there.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::thread;

use mica_launch::Error;

use super::signals::{Signals, asks_to_end};

const KEY: &str = "absent";

/// Waits until every rank has joined or exited, and says whether rank 0 has joined. Other ranks
/// that join fail by themselves if it has not, as they need its address.
pub(super) fn is_missed(signals: &Signals) -> io::Result<bool> {
    // Open MPI's launchers, which speak PMIx, notice this by themselves.
    if std::env::var_os("PMI_FD").is_none() {
        return Ok(false);
    }
    let (mut ending, for_thread) = io::pipe()?;
    rustix::io::ioctl_fionbio(&ending, true)?;
    let meeting = thread::Builder::new().spawn(move || {
        let _closes_at_the_end = for_thread;
        // It fails if the program was another library's, and has used the connection up.
        meet().unwrap_or(false)
    })?;
    while ending.read(&mut [0]).is_err() {
        signals.wait(Some(ending.as_fd()), None)?;
        if signals.take().is_some_and(asks_to_end) {
            return Ok(false);
        }
    }
    Ok(meeting.join().unwrap_or(false))
}

fn meet() -> mica_launch::Result<bool> {
    let mut launcher = mica_launch::connect()?;
    launcher.publish(KEY, &[])?;
    launcher.begin_barrier()?;
    launcher.end_barrier()?;
    let has_joined = matches!(launcher.fetch(0, KEY), Err(Error::NotPublished { .. }));
    launcher.finalize()?;
    Ok(has_joined)
}
