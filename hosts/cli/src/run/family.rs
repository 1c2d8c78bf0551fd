//! The children of `mica run`: the ranks, and what they leave behind.
//!
//! `mica run` adopts its ranks' orphans, so that whatever a job starts ends with the job.

use std::{fs, io};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};
use rustix::process::{getpid, kill_process, set_child_subreaper, wait, waitid, waitpid};

pub(super) struct Family {
    /// Children from before the job, such as the `tee` in `mica run ... > >(tee log)`.
    strangers: Vec<Pid>,
}

impl Family {
    pub fn adopt_orphans() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self {
            strangers: children(),
        })
    }

    /// A child that has ended, if there is one.
    pub fn reap(&self) -> Option<(Pid, WaitStatus)> {
        wait(WaitOptions::NOHANG).ok().flatten()
    }

    /// Kills the job's processes, and the orphans that they leave.
    pub fn kill_all(&self) {
        let kill = |&pid: &Pid| kill_process(pid, Signal::KILL).is_ok();
        while let Some(pid) = self.members().into_iter().find(kill) {
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }

    /// The children that belong to the job and have not been reaped.
    pub fn members(&self) -> Vec<Pid> {
        let mut members = children();
        members.retain(|pid| !self.strangers.contains(pid));
        members
    }
}

fn children() -> Vec<Pid> {
    let just_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    // The usual case, which saves reading all of /proc.
    if waitid(WaitId::All, just_look).is_err() {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| stat_field(pid, 4) == Some(std::process::id().into()))
        .collect()
}

/// Whether a process has begun to exit. Its peers can notice that before its parent is told.
pub(super) fn is_exiting(pid: Pid) -> bool {
    const PF_EXITING: u64 = 4;
    stat_field(pid, 9).is_some_and(|flags| flags & PF_EXITING != 0)
}

/// A field of `/proc/PID/stat`, by its number in proc(5).
fn stat_field(pid: Pid, number: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // Field 2 is the program's name, in brackets, and may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(number - 3)?.parse().ok()
}
