//! Stays beside the launcher of a job that spans hosts, and sees to it that the job ends.
//!
//! A launcher may wait for ever for its agent on a host that has gone silent. The only way from a
//! rank to here is the launcher's standard error, so a rank that fails says there that it ends the
//! job, and a launcher that has not ended soon after is ended.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitStatus};
use rustix::process::{getpid, kill_process, set_parent_process_death_signal};

use super::family::Family;
use super::handover;
use super::job::Job;
use super::outcome::{Failure, Fault};
use super::signals::{Mask, Signals};

/// How long the launcher has for each [`Step`] once the job is ending.
const GRACE: Duration = Duration::from_millis(2500);

/// What is done when the deadline passes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// The time limit is up: ask for the hang report.
    Inquire,
    Terminate,
    Kill,
}

/// What a failing rank of the job called `name` prints after its own name.
pub(super) fn mark_of(name: &str) -> String {
    format!("ends job {name}")
}

/// Has a launcher run the job, and gives the exit status.
pub(super) fn run(job: &Job) -> Result<u8> {
    // A rank may run a job of its own, whose failure is not this one's.
    let name = format!("{:08x}", fastrand::u32(..));
    let command = handover::launcher(job, &name)?;
    let signals = Signals::watch()?;
    let family = Family::adopt_orphans()?;
    let (launcher, pipe) = start(command, signals.original_mask)?;
    let mut errors = Errors::new(pipe, mark_of(&name))?;
    let mut escort = Escort {
        launcher,
        next: Step::Inquire,
        deadline: job.flags.deadline(),
        failure: None,
    };
    let status = loop {
        signals.wait(errors.pipe.as_ref().map(AsFd::as_fd), escort.deadline)?;
        std::iter::from_fn(|| signals.take()).for_each(|signal| escort.hear(signal));
        let ended = std::iter::from_fn(|| family.reap()).find(|&(pid, _)| pid == launcher);
        if errors.copy() && escort.next == Step::Inquire {
            escort.plan(Step::Terminate);
        }
        match ended {
            Some((_, status)) => break status,
            None if escort.deadline.is_some_and(|it| it <= Instant::now()) => escort.step(job),
            None => {}
        }
    };
    if escort.next == Step::Kill {
        // Such as the `ssh` to a silent host.
        family.kill_all();
    }
    Ok(escort.conclude(job, status))
}

fn start(mut command: Command, mask: Mask) -> Result<(Pid, PipeReader)> {
    let (pipe, for_launcher) = io::pipe()?;
    let prepare = move || {
        mask.install();
        // Not SIGKILL, as it has ranks to end.
        Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
    };
    // SAFETY: `prepare` only makes system calls.
    unsafe { command.pre_exec(prepare) };
    let child = command.stderr(for_launcher).spawn();
    let child =
        child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    Ok((Pid::from_child(&child), pipe))
}

struct Escort {
    launcher: Pid,
    next: Step,
    deadline: Option<Instant>,
    /// Why this process ended the job, if it was not for a rank's failure.
    failure: Option<Failure>,
}

impl Escort {
    fn plan(&mut self, next: Step) {
        (self.next, self.deadline) = (next, Some(Instant::now() + GRACE));
    }

    fn step(&mut self, job: &Job) {
        let (signal, next) = match self.next {
            Step::Inquire => {
                self.failure = Some(Failure::Timeout(job.flags.timeout.unwrap_or_default()));
                (Signal::USR1, Step::Terminate)
            }
            Step::Terminate => (Signal::TERM, Step::Kill),
            Step::Kill => (Signal::KILL, Step::Kill),
        };
        self.signal(signal);
        self.plan(next);
    }

    fn hear(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD | libc::SIGTTIN => {}
            libc::SIGUSR1 => self.signal(Signal::USR1),
            libc::SIGUSR2 => self.signal(Signal::USR2),
            libc::SIGTSTP => {
                self.signal(Signal::TSTP);
                // This returns when the shell lets us go on.
                let _ = kill_process(getpid(), Signal::STOP);
                self.signal(Signal::CONT);
            }
            _ => {
                self.failure.get_or_insert(Failure::Interrupted(signal));
                (self.next, self.deadline) = (self.next.max(Step::Terminate), Some(Instant::now()));
            }
        }
    }

    fn signal(&self, signal: Signal) {
        // It has not been reaped, so it is there to be signalled.
        let _ = kill_process(self.launcher, signal);
    }

    /// The job's exit status, given the launcher's.
    fn conclude(self, job: &Job, status: WaitStatus) -> u8 {
        let failure = match self.failure {
            Some(failure) => failure,
            None if self.next == Step::Kill => Failure::StuckLauncher,
            None => return Fault::of_exit(status, false).map_or(0, |fault| fault.status()),
        };
        if let Some(message) = failure.message(job) {
            let _ = writeln!(io::stderr(), "mica: {message}");
        }
        failure.status()
    }
}

/// The launcher's standard error, on its way to ours.
struct Errors {
    pipe: Option<PipeReader>,
    mark: String,
    /// The last bytes that have passed, as a read may end within the mark.
    tail: Vec<u8>,
}

impl Errors {
    fn new(pipe: PipeReader, mark: String) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self {
            pipe: Some(pipe),
            mark,
            tail: Vec::new(),
        })
    }

    /// Passes on all that the pipe holds, and says whether the mark was in it.
    fn copy(&mut self) -> bool {
        let mut buffer = [0; 1 << 16];
        let bytes = match self.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(length @ 1..)) => &buffer[..length],
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return false,
            _ => &[],
        };
        if bytes.is_empty() || io::stderr().write_all(bytes).is_err() {
            // The launcher's next write then fails, as it would without us.
            self.pipe = None;
        }
        self.tail.extend(bytes);
        let is_marked = String::from_utf8_lossy(&self.tail).contains(&self.mark);
        self.tail
            .drain(..self.tail.len().saturating_sub(self.mark.len()));
        is_marked
    }
}
