//! The rank wrapper: the `mica run` that a cluster's launcher starts for one rank.
//!
//! It starts the rank's program and stays as its parent: to print the rank's part of a hang report,
//! to say so when the rank fails, and to end what the rank leaves behind.

use std::env;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::time::Instant;

use anyhow::{Context, Result};
use mica_launch::lifeline::{self, Victim};
use mica_launch::monitor::{self, Notice};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::net::SocketType;
use rustix::process::{
    Pid, Signal, getppid, kill_process, set_parent_process_death_signal, setsid,
};
use rustix::thread::sched_setaffinity;

use crate::descendants::Descendants;
use crate::forwarding::ClusterLauncher;
use crate::hang_report::{ANSWER_TIMEOUT, NOT_WAITING, paragraph};
use crate::hosts::slurm_counts;
use crate::job::{Job, Local};
use crate::other_mpi::OtherMpiWatch;
use crate::outcome::Fault;
use crate::rank::Rank;
use crate::signals::{Mask, Signals, asks_to_end};
use crate::supervisor::GRACE;
use crate::topology::this_host;
use crate::{dummy_client, placement, spawn, watchdog};

/// Runs this process's rank of the job, and gives the rank's exit status.
pub(crate) fn run(job: &Job) -> Result<u8> {
    let ((number, local), launcher) = place_from_launcher()
        .filter(|&(rank, _)| rank < job.size)
        .zip(job.flags.started_by)
        .context("`--rank-of` is for the processes that `mica run` has a launcher start")?;
    let (signals, descendants) = (Signals::watch()?, Descendants::adopt_orphans()?);
    let (lifeline, _lifeline_writer) = io::pipe()?;
    let mut wrapper = RankWrapper {
        job,
        launcher,
        rank: start(
            job,
            launcher,
            number,
            local,
            &lifeline,
            signals.original_mask,
        )?,
        is_in_job: None,
        is_explained: false,
        warned_until: None,
        answer_by: None,
        kill_at: None,
    };
    let mut status = 0;
    let mut other_mpi = OtherMpiWatch::new(1);
    // A launcher kills all ranks when one has failed, and others may still be using their time.
    let must_stay = |wrapper: &RankWrapper, status| {
        status != 0 && wrapper.warned_until.is_some() && wrapper.kill_at.is_some()
    };
    while wrapper.rank.pid.is_some()
        || !descendants.children().is_empty()
        || must_stay(&wrapper, status)
    {
        let deadlines = [wrapper.answer_by, wrapper.kill_at, other_mpi.next_look];
        let deadline = deadlines.into_iter().flatten().min();
        signals.wait(wrapper.rank.monitor.as_ref().map(AsFd::as_fd), deadline)?;
        while let Some((signal, sender)) = signals.take_with_sender() {
            wrapper.handle_signal(signal, sender, &descendants);
        }
        let ended: Vec<_> = std::iter::from_fn(|| descendants.reap()).collect();
        wrapper.read_notices();
        if wrapper.is_in_job.is_some() {
            other_mpi.note_on_mica(number);
        }
        if let Some(warning) = other_mpi.look([(number, wrapper.rank.pid)].into_iter()) {
            // One write, so that ranks' lines do not mix. If it fails there is nobody to tell.
            let _ = io::stderr().write_all((warning + "\n").as_bytes());
        }
        if let Some(&(_, exit)) = ended.iter().find(|it| Some(it.0) == wrapper.rank.pid) {
            wrapper.rank.pid = None;
            // Helpers such as `tee` get a moment to finish.
            let soon = Instant::now() + GRACE;
            wrapper
                .kill_at
                .get_or_insert(wrapper.warned_until.map_or(soon, |it| it.max(soon)));
            let fault = Fault::of_exit(exit, wrapper.is_in_job == Some(true));
            status = fault.map_or(0, |fault| wrapper.blame(number, &fault));
        }
        if wrapper
            .kill_at
            .take_if(|it| *it <= Instant::now())
            .is_some()
        {
            match wrapper.rank.pid {
                Some(_) => wrapper.signal(Signal::KILL),
                None => descendants.kill_all(),
            }
        }
    }
    let is_absent = status == 0 && wrapper.is_in_job.is_none() && !wrapper.is_explained;
    if is_absent && dummy_client::is_missed(&job.registry, &signals)? {
        status = wrapper.blame(number, &Fault::Missed);
    }
    Ok(status)
}

/// Prints why this rank fails, and then the mark that the [`watchdog`] of the job `name` looks for.
pub(crate) fn end_job(name: &str, cause: &str) {
    let last_line = format!("{} {}", who(), watchdog::mark_of(name));
    monitor::report_error(&match cause {
        "" => last_line,
        _ => format!("{cause}\nmica: {last_line}"),
    });
}

struct RankWrapper<'a> {
    job: &'a Job,
    launcher: ClusterLauncher,
    rank: Rank,
    /// `None` until the rank joins.
    is_in_job: Option<bool>,
    /// Whether the user has been told why the job ends, from here or by the launcher.
    is_explained: bool,
    /// The end of the ranks' time, once the launcher has sent a signal that ends the job.
    warned_until: Option<Instant>,
    /// When the open question for the hang report counts as unanswered.
    answer_by: Option<Instant>,
    kill_at: Option<Instant>,
}

impl RankWrapper<'_> {
    fn handle_signal(&mut self, number: i32, sender: Option<Pid>, descendants: &Descendants) {
        let Some(received) = Signal::from_named_raw(number) else {
            return;
        };
        // The launcher and a terminal signal the whole process group, and so the rank too.
        let is_launchers = sender.is_none() || sender == getppid();
        let meant = self.launcher.meant_by(received).filter(|_| is_launchers);
        let has_reached_rank =
            is_launchers && meant.is_none() && !self.launcher.needs_own_session();
        match meant.unwrap_or(received) {
            Signal::USR1 => {
                self.rank.ask_for_state();
                self.answer_by
                    .get_or_insert(Instant::now() + ANSWER_TIMEOUT);
                if !has_reached_rank {
                    descendants.signal_if_handled(Signal::USR1);
                }
            }
            signal @ (Signal::USR2 | Signal::ALARM) if !has_reached_rank => self.signal(signal),
            signal if asks_to_end(signal.as_raw()) => {
                self.is_explained |= is_launchers;
                let deadline = Instant::now() + self.job.grace;
                self.warned_until = self.warned_until.or(is_launchers.then_some(deadline));
                if !has_reached_rank {
                    self.signal(if is_launchers { signal } else { Signal::TERM });
                }
                // Slurm gives a task the time that its site has set, and then kills it.
                if !is_launchers || self.launcher != ClusterLauncher::Slurm {
                    self.kill_at.get_or_insert(deadline);
                }
            }
            _ => {}
        }
    }

    fn read_notices(&mut self) {
        while let Some(notice) = self.rank.take_notice() {
            match notice {
                Notice::InJob(is_in_job) => self.is_in_job = Some(is_in_job),
                Notice::State(state) if self.answer_by.take().is_some() => report(&state),
                Notice::Error(cause) => {
                    end_job(&self.job.name, &cause);
                    self.is_explained = true;
                    // The rank waits for this before it has the launcher end everything.
                    self.rank.monitor = None;
                }
                _ => {}
            }
        }
        if self.answer_by.take_if(|it| *it <= Instant::now()).is_some() {
            report(NOT_WAITING);
        }
    }

    /// Ends the job for its rank's `fault`, and gives the exit status.
    fn blame(&self, number: u32, fault: &Fault) -> u8 {
        if !self.is_explained {
            let program = self.job.program_name(number);
            end_job(
                &self.job.name,
                &format!("rank {number} ({program}) {fault}"),
            );
        }
        fault.status()
    }

    fn signal(&self, signal: Signal) {
        match self.rank.pid {
            _ if self.launcher.needs_own_session() => self.rank.signal(signal),
            // It has not been reaped, so it is there to be signalled.
            Some(pid) => drop(kill_process(pid, signal)),
            None => {}
        }
    }
}

fn who() -> String {
    let rank = place_from_launcher().map_or("a rank".into(), |(rank, _)| format!("rank {rank}"));
    format!("{rank} on {}", this_host())
}

fn report(state: &str) {
    // One write, so that ranks' paragraphs do not mix. If it fails there is nobody to tell.
    let _ = io::stderr().write_all(format!("mica: {}", paragraph(&who(), state)).as_bytes());
}

fn start(
    job: &Job,
    launcher: ClusterLauncher,
    rank: u32,
    local: Local,
    lifeline: &PipeReader,
    mask: Mask,
) -> Result<Rank> {
    let processors = job.placement.processors_of(local.rank);
    if job.flags.report_bindings {
        eprintln!("{}", placement::describe(rank, processors.as_deref()));
    }
    if let Some(processors) = processors {
        sched_setaffinity(None, &placement::mask(&processors))?;
    }
    let (ours, theirs) = spawn::socket_pair(SocketType::SEQPACKET)?;
    let lifeline = fcntl_dupfd_cloexec(lifeline, spawn::FIRST_INHERITED)?;
    let mut command = job.command(rank, local)?;
    for (name, value) in [
        (mica_launch::APP_NUMBER_VARIABLE, job.app_number(rank)),
        (monitor::DESCRIPTOR_VARIABLE, theirs.as_raw_fd() as usize),
        (lifeline::DESCRIPTOR_VARIABLE, lifeline.as_raw_fd() as usize),
        (monitor::WRAPPER_VARIABLE, 1),
    ] {
        command.env(name, value.to_string());
    }
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if launcher.needs_own_session() {
            setsid()?;
            lifeline::tie(&lifeline, Victim::Group)?;
        } else {
            // The process group is the launcher's to signal. A rank behind a script ties itself.
            lifeline::tie(&lifeline, Victim::Process)?;
            // SAFETY: no handler is installed. The signal that asks for a report reaches the rank.
            unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
        }
        for inherited in [&theirs, &lifeline] {
            fcntl_setfd(inherited, FdFlags::empty())?;
        }
        mask.install();
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls.
    unsafe { command.pre_exec(prepare) };
    let child = job.start(rank, &mut command)?;
    Ok(Rank::new(child, None, ours))
}

/// This process's rank and its place on its host.
fn place_from_launcher() -> Option<(u32, Local)> {
    let number = |name: &str| env::var(name).ok()?.parse::<u32>().ok();
    let place = |rank, local_rank, size: Option<u32>| {
        let local = Local {
            rank: number(local_rank)?,
            size: size?,
        };
        Some((number(rank)?, local))
    };
    let slurm_tasks = || {
        let tasks = slurm_counts("SLURM_STEP_TASKS_PER_NODE")?;
        tasks.get(number("SLURM_NODEID")? as usize).copied()
    };
    let open_mpi_tasks = number("OMPI_COMM_WORLD_LOCAL_SIZE");
    place("PMI_RANK", "SLURM_LOCALID", slurm_tasks())
        .or(place(
            "PMI_RANK",
            "MPI_LOCALRANKID",
            number("MPI_LOCALNRANKS"),
        ))
        .or(place(
            "PMIX_RANK",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            open_mpi_tasks,
        ))
}
