//! How a job ends: the exit statuses, which are `mpirun`'s, and the words that go with them.

use std::ffi::CStr;
use std::fmt::{self, Display};

use rustix::process::WaitStatus;

use crate::job::Job;
use crate::refusal::Refusal;

const TIMEOUT_STATUS: u8 = 241;

/// What a rank did that ends the job.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// It called `MPI_Abort`, or met a fatal error.
    Aborted(i32),
    /// It died of this signal.
    Killed(i32),
    /// It exited with this status, which is not 0.
    Exited(i32),
    /// It exited with 0 between `MPI_Init` and `MPI_Finalize`.
    NotFinalized,
    /// It exited while others wait for it at a barrier.
    Missed,
    /// It sent this request, which the PMI server does not serve.
    BadRequest(String),
}

impl Fault {
    /// The fault, if any, of a process that has ended with `status`.
    pub fn of_exit(status: WaitStatus, is_in_job: bool) -> Option<Self> {
        match (status.terminating_signal(), status.exit_status()) {
            (Some(signal), _) => Some(Self::Killed(signal)),
            (_, Some(code @ 1..)) => Some(Self::Exited(code)),
            _ => is_in_job.then_some(Self::NotFinalized),
        }
    }

    /// The exit status that stands for it.
    pub fn status(&self) -> u8 {
        match self {
            Self::Aborted(code) | Self::Exited(code) => *code as u8,
            Self::Killed(signal) => 128 + *signal as u8,
            Self::NotFinalized | Self::Missed | Self::BadRequest(_) => 1,
        }
    }

    /// Of faults at the same moment, the one that is least likely to follow from another is highest.
    pub fn precedence(&self) -> u8 {
        match self {
            Self::Killed(_) => 2,
            Self::Exited(_) | Self::NotFinalized => 1,
            Self::Aborted(_) | Self::Missed | Self::BadRequest(_) => 0,
        }
    }
}

/// Why a job ended early.
#[derive(Debug)]
pub(crate) enum Failure {
    /// This rank had this fault.
    Rank(u32, Fault),
    /// It ran for longer than this many seconds.
    Timeout(u32),
    /// `mica run` got this signal.
    Interrupted(i32),
    /// Its output cannot be written.
    Output(std::io::Error),
    /// Not all ranks could be started.
    Start(anyhow::Error),
    /// A rank failed, and the launcher that had the job did not end it.
    StuckLauncher,
}

impl Failure {
    /// The exit status of `mica run`.
    pub fn status(&self) -> u8 {
        match self {
            Self::Rank(_, fault) => fault.status(),
            Self::Interrupted(signal) => 128 + *signal as u8,
            Self::Timeout(_) => TIMEOUT_STATUS,
            Self::Output(_) if self.is_closed_pipe() => 128 + libc::SIGPIPE as u8,
            Self::Start(error) => error.downcast_ref().map_or(1, |it: &Refusal| it.status),
            Self::Output(_) | Self::StuckLauncher => 1,
        }
    }

    /// What to tell the user. A reader that has had enough, such as `head`, needs no message.
    pub fn message(&self, job: &Job) -> Option<String> {
        Some(match self {
            Self::Rank(rank, fault) => {
                let program = job.program_name(*rank);
                let rest = if job.size > 1 {
                    "; the other ranks were ended"
                } else {
                    ""
                };
                format!("rank {rank} ({program}) {fault}{rest}")
            }
            Self::Timeout(seconds) => format!("the job was ended at its time limit of {seconds} s"),
            Self::Interrupted(signal) => format!("the job was ended by {}", signal_name(*signal)),
            Self::Output(_) if self.is_closed_pipe() => return None,
            Self::Output(error) => format!("cannot write the job's output: {error}"),
            Self::Start(error) => format!("{error:#}"),
            Self::StuckLauncher => {
                "the launcher went on after a rank had failed, and was ended".into()
            }
        })
    }

    fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Output(error) if error.kind() == std::io::ErrorKind::BrokenPipe)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aborted(code) => write!(f, "aborted the job with code {code}"),
            Self::Killed(libc::SIGKILL) => write!(
                f,
                "was killed by {}, as happens when memory runs out",
                signal_name(libc::SIGKILL)
            ),
            Self::Killed(signal) => write!(f, "was killed by {}", signal_name(*signal)),
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::NotFinalized => f.write_str("exited without calling MPI_Finalize"),
            Self::Missed => {
                f.write_str("exited without calling MPI_Init, where others wait for it")
            }
            Self::BadRequest(request) => {
                write!(f, "sent a PMI request that is not served: {request}")
            }
        }
    }
}

fn signal_name(signal: i32) -> String {
    // SAFETY: `strsignal` gives a string for any number, and only this thread calls it.
    let name = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal {signal} ({})", name.to_string_lossy())
}
