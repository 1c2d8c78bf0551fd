//! Stays beside the launcher of a job that spans hosts, and sees to it that the job ends.
//!
//! A launcher may wait for ever for its agent on a host that has gone silent. The only way from a
//! rank to here is the launcher's standard error, so a rank that fails says there that it ends the
//! job, and a launcher that has not ended soon after is ended.

use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use rustix::process::{getpid, kill_process, set_parent_process_death_signal};

use super::family::Family;
use super::forwarding::Launcher;
use super::handover;
use super::job::Job;
use super::launcher_errors::LauncherErrors;
use super::outcome::{Failure, Fault};
use super::signals::{Mask, Signals, asks_to_end};

/// How long the launcher has for each [`Step`] once the job is ending.
const GRACE: Duration = Duration::from_millis(2500);

/// What is done when the deadline passes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// The time limit is up: ask for the hang report.
    Inquire,
    /// Get SIGTERM to the ranks, and give them their time.
    Warn,
    Terminate,
    Kill,
}

/// What a failing rank of the job called `name` prints after its own name.
pub(super) fn mark_of(name: &str) -> String {
    format!("ends job {name}")
}

/// Has a launcher run the job, and gives the exit status.
pub(super) fn run(job: &Job) -> Result<u8> {
    let (kind, command) = handover::launcher(job)?;
    let signals = Signals::watch()?;
    let family = Family::adopt_orphans()?;
    let (launcher, pipe) = start(command, signals.original_mask)?;
    let mut errors = LauncherErrors::relay(pipe, mark_of(&job.name))?;
    let mut escort = Escort {
        launcher,
        kind,
        job,
        next: Step::Inquire,
        deadline: job.flags.deadline(),
        failure: None,
    };
    let status = loop {
        signals.wait(errors.news(), escort.deadline)?;
        std::iter::from_fn(|| signals.take()).for_each(|signal| escort.hear(signal));
        let ended = std::iter::from_fn(|| family.reap()).find(|&(pid, _)| pid == launcher);
        if errors.take_mark() && escort.next == Step::Inquire {
            escort.plan(Step::Terminate, GRACE);
        }
        match ended {
            Some((_, status)) => break status,
            None if escort.deadline.is_some_and(|it| it <= Instant::now()) => escort.step(),
            None => {}
        }
    };
    if escort.next == Step::Kill || escort.failure.is_some() {
        // Such as the `ssh` to a silent host.
        family.kill_all();
    }
    let failure = escort
        .failure
        .or((escort.next == Step::Kill).then_some(Failure::StuckLauncher));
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
    while errors.news().is_some() && deadline.is_none_or(|it| Instant::now() < it) {
        signals.wait(errors.news(), deadline)?;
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

struct Escort<'a> {
    launcher: Pid,
    kind: Launcher,
    job: &'a Job,
    next: Step,
    deadline: Option<Instant>,
    /// Why this process ended the job, if it was not for a rank's failure.
    failure: Option<Failure>,
}

impl Escort<'_> {
    fn plan(&mut self, next: Step, delay: Duration) {
        (self.next, self.deadline) = (next, Some(Instant::now() + delay));
    }

    fn step(&mut self) {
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

    fn hear(&mut self, signal: i32) {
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
