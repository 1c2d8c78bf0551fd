//! The launcher watchdog: runs a cluster's launcher, and makes sure that the job ends.
//!
//! A launcher may wait for ever for its agent on a host that has gone silent. The only way from a
//! rank to here is the launcher's standard error, so a rank that fails says there that it ends the
//! job, and a launcher that has not ended soon after is ended.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use rustix::process::{getpid, kill_process, set_parent_process_death_signal};

use crate::delegation;
use crate::descendants::Descendants;
use crate::forwarding::ClusterLauncher;
use crate::job::Job;
use crate::launcher_errors::LauncherErrors;
use crate::outcome::{Failure, Fault};
use crate::signals::{Mask, Signals, asks_to_end};

/// How long the launcher has for each [`Step`] once the job is ending.
const GRACE: Duration = Duration::from_millis(2500);

/// What is done when the deadline passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// The time limit is up: ask for the hang report.
    Inquire,
    /// Get SIGTERM to the ranks, and give them their time.
    Warn,
    /// Send the launcher SIGTERM.
    Terminate,
    /// Send the launcher SIGKILL.
    Kill,
}

/// What a failing rank of the job called `name` prints after its own name.
pub(crate) fn mark_of(name: &str) -> String {
    format!("ends job {name}")
}

/// Has a launcher run the job, and gives the exit status.
pub(crate) fn run(job: &Job, words: &[OsString]) -> Result<u8> {
    let (kind, command) = delegation::launcher(job, words)?;
    tracing::info!(target: "mca_launch", "delegating the job: {command:?}");
    let signals = Signals::watch()?;
    let descendants = Descendants::adopt_orphans()?;
    let (launcher, pipe) = start(command, signals.original_mask)?;
    let mut errors = LauncherErrors::relay(pipe, mark_of(&job.name))?;
    let mut watchdog = Watchdog {
        launcher,
        kind,
        job,
        next: Step::Inquire,
        deadline: job.flags.deadline(),
        failure: None,
    };
    let status = loop {
        signals.wait(errors.descriptor(), watchdog.deadline)?;
        std::iter::from_fn(|| signals.take()).for_each(|signal| watchdog.handle_signal(signal));
        let ended = std::iter::from_fn(|| descendants.reap()).find(|&(pid, _)| pid == launcher);
        if errors.take_mark() && watchdog.next == Step::Inquire {
            watchdog.plan(Step::Terminate, GRACE);
        }
        match ended {
            Some((_, status)) => break status,
            None if watchdog.deadline.is_some_and(|it| it <= Instant::now()) => watchdog.step(),
            None => {}
        }
    };
    if watchdog.next == Step::Kill || watchdog.failure.is_some() {
        // The launcher may leave processes behind, such as its `ssh` to a silent host.
        descendants.kill_all();
    }
    let failure = watchdog
        .failure
        .or((watchdog.next == Step::Kill).then_some(Failure::StuckLauncher));
    let message = failure.as_ref().and_then(|failure| failure.message(job));
    errors.finish(
        &message
            .map(|it| format!("mica: {it}\n"))
            .unwrap_or_default(),
    );
    // Whoever ends a job does not want to wait for a reader that may never read.
    flush(
        errors,
        &signals,
        failure.as_ref().map(|_| Instant::now() + GRACE),
    )?;
    let launchers = || Fault::of_exit(status, false).map_or(0, |fault| fault.status());
    Ok(failure.map_or_else(launchers, |failure| failure.status()))
}

fn flush(
    mut errors: LauncherErrors,
    signals: &Signals,
    deadline: Option<Instant>,
) -> io::Result<()> {
    while errors.descriptor().is_some() && deadline.is_none_or(|it| Instant::now() < it) {
        signals.wait(errors.descriptor(), deadline)?;
        errors.take_mark();
        if signals.take().is_some_and(asks_to_end) {
            break;
        }
    }
    Ok(())
}

fn start(mut command: Command, mask: Mask) -> Result<(Pid, PipeReader)> {
    let (pipe, for_launcher) = io::pipe()?;
    let prepare = move || {
        mask.install();
        // SIGTERM and not SIGKILL, as the launcher still has ranks to end.
        Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
    };
    // SAFETY: `prepare` only makes system calls.
    unsafe { command.pre_exec(prepare) };
    let child = command.stderr(for_launcher).spawn();
    let child =
        child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    Ok((Pid::from_child(&child), pipe))
}

struct Watchdog<'a> {
    launcher: Pid,
    kind: ClusterLauncher,
    job: &'a Job,
    next: Step,
    deadline: Option<Instant>,
    /// Why this process ended the job, if it was not for a rank's failure.
    failure: Option<Failure>,
}

impl Watchdog<'_> {
    fn plan(&mut self, next: Step, delay: Duration) {
        (self.next, self.deadline) = (next, Some(Instant::now() + delay));
    }

    fn step(&mut self) {
        tracing::info!(target: "mca_launch", step = ?self.next, "the launcher is past its deadline");
        match self.next {
            Step::Inquire => {
                self.failure = Some(Failure::Timeout(self.job.flags.timeout.unwrap_or_default()));
                self.forward(Signal::USR1);
                self.plan(Step::Warn, GRACE);
            }
            Step::Warn => {
                self.forward(Signal::TERM);
                self.plan(Step::Terminate, self.job.grace + GRACE / 2);
            }
            Step::Terminate => {
                self.signal(Signal::TERM);
                self.plan(Step::Kill, GRACE);
            }
            Step::Kill => {
                self.signal(Signal::KILL);
                self.plan(Step::Kill, GRACE);
            }
        }
    }

    fn handle_signal(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD | libc::SIGTTIN | libc::SIGURG => {}
            libc::SIGUSR1 => self.forward(Signal::USR1),
            libc::SIGUSR2 => self.forward(Signal::USR2),
            libc::SIGALRM => self.forward(Signal::ALARM),
            libc::SIGTSTP => {
                self.signal(Signal::TSTP);
                // This returns when the shell lets us go on.
                let _ = kill_process(getpid(), Signal::STOP);
                self.signal(Signal::CONT);
            }
            _ => {
                self.failure.get_or_insert(Failure::Interrupted(signal));
                self.plan(self.next.max(Step::Warn), Duration::ZERO);
            }
        }
    }

    fn forward(&self, signal: Signal) {
        self.kind.forward(self.launcher, &self.job.name, signal);
    }

    fn signal(&self, signal: Signal) {
        // It has not been reaped, so it is there to be signalled.
        let _ = kill_process(self.launcher, signal);
    }
}
