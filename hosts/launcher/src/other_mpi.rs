//! Notices ranks that run on another MPI's library, as when a wrapper has dropped `LD_AUDIT`.
//!
//! MPICH's library joins the job over PMI and works, so nothing else would show it. Open MPI's
//! never calls the launcher, and makes each rank a job of its own; only its memory map tells.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use mica_launch::pmi1::wire::Line;
use rustix::process::Pid;

use crate::redirect::MODULE;

/// The time before the first look at the ranks' memory maps; Open MPI takes longer than this to
/// start. Later looks are a quarter of the job's age apart.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// Watches until each rank has shown that it is on Mica, or one that it is not.
pub(crate) struct OtherMpiWatch {
    started: Instant,
    /// `None` once there is nothing left to find out.
    pub next_look: Option<Instant>,
    on_mica: HashSet<u32>,
    ranks: usize,
}

impl OtherMpiWatch {
    pub fn new(ranks: usize) -> Self {
        let started = Instant::now();
        Self {
            started,
            next_look: Some(started + SHORTEST_PAUSE),
            on_mica: HashSet::new(),
            ranks,
        }
    }

    pub fn note_on_mica(&mut self, rank: u32) {
        self.on_mica.insert(rank);
        self.next_look.take_if(|_| self.on_mica.len() == self.ranks);
    }

    /// Checks a PMI request, for whose answer the rank waits. Gives the warning, if one is due.
    pub fn check_request(&mut self, rank: u32, pid: Option<Pid>, request: &[u8]) -> Option<String> {
        self.next_look.filter(|_| !self.on_mica.contains(&rank))?;
        let line = Line::parse(request)?;
        let library = match line.command() {
            "put" if line.field("key")?.starts_with("mica-") => {
                self.note_on_mica(rank);
                return None;
            }
            "put" => pid.and_then(other_library).or(Some(
                "an MPI that is linked statically or has an unusual name".to_owned(),
            )),
            "finalize" => pid.and_then(other_library),
            _ => None,
        };
        Some(self.warning(rank, &library?))
    }

    /// Looks at the ranks' processes, if it is time. Gives the warning, if one is due.
    pub fn look(&mut self, ranks: impl Iterator<Item = (u32, Option<Pid>)>) -> Option<String> {
        let now = Instant::now();
        self.next_look.filter(|time| *time <= now)?;
        self.next_look = Some(now + SHORTEST_PAUSE.max((now - self.started) / 4));
        let (rank, library) = ranks
            .filter(|(rank, _)| !self.on_mica.contains(rank))
            .find_map(|(rank, pid)| Some((rank, other_library(pid?)?)))?;
        Some(self.warning(rank, &library))
    }

    fn warning(&mut self, rank: u32, library: &str) -> String {
        self.next_look = None;
        format!(
            "mica: warning: rank {rank} runs on {library}, and not on Mica. If a wrapper or a \
             container drops LD_AUDIT, put `mica exec` just before the program."
        )
    }
}

/// The MPI library that is not Mica's in the process `pid`, or in one that it has started.
fn other_library(pid: Pid) -> Option<String> {
    let mut left = vec![pid.as_raw_pid().to_string()];
    while let Some(pid) = left.pop() {
        let read = |file: &str| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let maps = read("maps");
        let maps = String::from_utf8_lossy(&maps);
        let mut files = maps
            .lines()
            .filter_map(|line| Some(&line[line.find('/')?..]));
        if let Some(file) = files.find(|file| is_mpi(file) && !is_micas(&pid, file)) {
            return Some(file.to_owned());
        }
        let children = read(&format!("task/{pid}/children"));
        left.extend(
            String::from_utf8_lossy(&children)
                .split_whitespace()
                .map(String::from),
        );
    }
    None
}

fn is_mpi(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    // A wheel puts a hash after the name of its own copy.
    let stem = name
        .split_once(".so")
        .and_then(|(stem, _)| stem.split('-').next());
    matches!(stem, Some("libmpi" | "libmpich" | "libmpi_abi"))
}

/// Whether `file` is a library of Mica's, which lies beside the loader module. The process may
/// have mounts of its own.
fn is_micas(pid: &str, file: &str) -> bool {
    let prefix = Path::new(file).ancestors().nth(2).unwrap_or(Path::new("/"));
    fs::exists(format!("/proc/{pid}/root{}/{MODULE}", prefix.display())).unwrap_or(true)
}
