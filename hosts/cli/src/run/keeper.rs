//! The `mica run` that a cluster's launcher starts for one rank.
//!
//! It starts the rank's program and stays as its parent, to print the rank's part of a hang report
//! and to say so when the rank fails. Launchers signal a whole process group or task, so nothing
//! has to be passed on.

use std::env;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::time::Instant;

use anyhow::{Context, Result};
use mica_launch::monitor::{self, Notice};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::SocketType;
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use rustix::thread::sched_setaffinity;

use super::hang_report::{NOT_WAITING, PATIENCE, paragraph};
use super::hosts::{slurm_counts, this_host};
use super::job::{Job, Local};
use super::outcome::Fault;
use super::rank::Rank;
use super::signals::{Mask, Signals};
use super::{escort, placement, spawn};

/// Runs this process's rank of the job called `name`, and gives the rank's exit status.
pub(super) fn run(job: &Job, name: &str) -> Result<u8> {
    let (number, local) = place_from_launcher()
        .filter(|&(rank, _)| rank < job.size)
        .context("`--rank-of` is for the processes that `mica run` has a launcher start")?;
    let who = format!("rank {number} on {}", this_host());
    let last_word = format!("{who} {}", escort::mark_of(name));
    let signals = Signals::watch()?;
    let (pid, mut rank) = start(job, number, local, &last_word, signals.original_mask)?;

    // When the open question counts as unanswered.
    let mut deadline = None;
    // Whether the user has been told why the job ends, by the rank or by the launcher.
    let mut is_explained = false;
    let status = loop {
        signals.wait(rank.monitor.as_ref().map(AsFd::as_fd), deadline)?;
        while let Some(signal) = signals.take() {
            match signal {
                libc::SIGUSR1 => {
                    rank.ask_for_state();
                    deadline.get_or_insert(Instant::now() + PATIENCE);
                }
                libc::SIGINT | libc::SIGTERM | libc::SIGQUIT | libc::SIGHUP => is_explained = true,
                _ => {}
            }
        }
        let ended = waitpid(Some(pid), WaitOptions::NOHANG)?;
        while let Some(notice) = rank.take_notice() {
            match notice {
                Notice::State(state) if deadline.take().is_some() => report(&who, &state),
                Notice::Error(_) => is_explained = true,
                _ => {}
            }
        }
        if deadline.take_if(|it| *it <= Instant::now()).is_some() {
            report(&who, NOT_WAITING);
        }
        if let Some((_, status)) = ended {
            break status;
        }
    };
    let Some(fault) = Fault::of_exit(status, false) else {
        return Ok(0);
    };
    if !is_explained {
        let program = job.program_name(number);
        monitor::report_error(&format!(
            "rank {number} ({program}) {fault}\nmica: {last_word}"
        ));
    }
    Ok(fault.status())
}

fn report(who: &str, state: &str) {
    // One write, so that ranks' paragraphs do not mix. If it fails there is nobody to tell.
    let _ = io::stderr().write_all(format!("mica: {}", paragraph(who, state)).as_bytes());
}

fn start(job: &Job, rank: u32, local: Local, last_word: &str, mask: Mask) -> Result<(Pid, Rank)> {
    let processors = job.placement.processors_of(local.rank);
    if job.flags.report_bindings {
        eprintln!("{}", placement::describe(rank, processors.as_deref()));
    }
    if let Some(processors) = processors {
        sched_setaffinity(None, &placement::mask(&processors))?;
    }
    let (ours, theirs) = spawn::socket_pair(SocketType::SEQPACKET)?;
    let mut command = job.command(rank, local)?;
    command
        .env(
            mica_launch::APP_NUMBER_VARIABLE,
            job.app_number(rank).to_string(),
        )
        .env(monitor::DESCRIPTOR_VARIABLE, theirs.as_raw_fd().to_string())
        .env(monitor::LAST_WORD_VARIABLE, last_word);
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        // SAFETY: no handler is installed. The signal that asks for a report reaches the rank too.
        unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
        mask.install();
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls.
    unsafe { command.pre_exec(prepare) };
    let child = command.spawn().map_err(|it| job.cannot_start(rank, &it))?;
    let pid = Pid::from_child(&child);
    Ok((pid, Rank::new(pid, None, ours)))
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
