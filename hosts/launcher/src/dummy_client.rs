//! The dummy PMI client, which takes the place of a rank that has exited without joining its job.
//!
//! Ranks that do join would wait for it for ever: Hydra and Slurm never notice, and Open MPI's
//! launchers do only if it exits after another rank has connected. So its wrapper enters their
//! first barrier instead. If the job is no MPI program, only dummy clients enter it.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use mica_launch::{JOB_KEY, NO_JOB};
use mica_registry::Registry;

use crate::signals::{Signals, asks_to_end};

/// Waits until every rank has joined or exited, and says whether rank 0 has joined. Other ranks
/// that join fail by themselves if it has not, as they find [`NO_JOB`].
pub(crate) fn is_missed(registry: &Arc<Registry>, signals: &Signals) -> io::Result<bool> {
    let (mut ending, for_thread) = io::pipe()?;
    rustix::io::ioctl_fionbio(&ending, true)?;
    let registry = registry.clone();
    let client = thread::Builder::new().spawn(move || {
        let _closes_at_the_end = for_thread;
        // It fails if the program was another library's, and has used the connection up.
        has_rank_0_joined(&registry).unwrap_or(false)
    })?;
    while ending.read(&mut [0]).is_err() {
        signals.wait(Some(ending.as_fd()), None)?;
        if signals.take().is_some_and(asks_to_end) {
            return Ok(false);
        }
    }
    Ok(client.join().unwrap_or(false))
}

fn has_rank_0_joined(registry: &Registry) -> anyhow::Result<bool> {
    let mut launcher = registry.open_launcher()?;
    if launcher.rank() == 0 {
        launcher.publish(JOB_KEY, NO_JOB)?;
    }
    launcher.begin_barrier()?;
    launcher.end_barrier()?;
    // Another library's rank 0 joins without publishing the key.
    let has_joined = !launcher.fetch(0, JOB_KEY).is_ok_and(|job| job == NO_JOB);
    if !has_joined {
        // Under `prterun`, a fetch can hang if the ranks of rank 0's host exit meanwhile.
        launcher.begin_barrier()?;
        launcher.end_barrier()?;
    }
    launcher.finalize()?;
    Ok(has_joined)
}
