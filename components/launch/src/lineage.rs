//! Telling a rank from a program that a rank has started.
//!
//! Both have the launcher's variables, and so does a program behind a wrapper script. A library
//! cannot safely change its process's environment, so a rank marks itself instead: it keeps open
//! an empty, anonymous file whose name stands for those variables. A process with the same
//! variables and a marked ancestor is no rank, and runs as a job of its own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::{JOB_VARIABLE, Result};

/// The variables that give a process its place in a job. A nested launcher changes some of them.
const PLACE: [&str; 7] = [
    JOB_VARIABLE,
    "PMI_FD",
    "PMI_RANK",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "SLURM_STEP_ID",
    "SLURM_PROCID",
];

static MARK: OnceLock<OwnedFd> = OnceLock::new();

/// Marks this process as a rank for the rest of its life.
pub(crate) fn mark() -> Result<()> {
    let file = memfd_create(mark_name(), MemfdFlags::CLOEXEC)?;
    MARK.get_or_init(|| file);
    Ok(())
}

/// Whether this process has joined a launcher's job.
pub(crate) fn is_marked() -> bool {
    MARK.get().is_some()
}

fn mark_name() -> String {
    let mut hasher = DefaultHasher::new();
    PLACE.map(std::env::var_os).hash(&mut hasher);
    format!("mica-rank-{:016x}", hasher.finish())
}

fn mark_link() -> String {
    format!("/memfd:{} (deleted)", mark_name())
}

/// Whether any process holds this one's place, as it does when a rank has started this one in the
/// background. It reads all of `/proc`, and only `mica run` gives each job a name to tell them by.
pub(crate) fn is_place_taken() -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids = processes.filter_map(|entry| entry.file_name().into_string().ok());
    let link = mark_link();
    std::env::var_os(JOB_VARIABLE).is_some() && pids.any(|pid| has_open(&pid, &link))
}

/// Whether a rank started this process, which therefore has that rank's variables.
pub(crate) fn has_marked_ancestor() -> bool {
    let link = mark_link();
    std::iter::successors(parent_of("self"), |pid| parent_of(pid)).any(|pid| has_open(&pid, &link))
}

fn parent_of(pid: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Some(parent.trim().to_owned())
}

fn has_open(pid: &str, link: &str) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    descriptors
        .flatten()
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .any(|target| target.as_os_str() == link)
}
