//! Starts ranks on this host.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::Result;
use mica_launch::lifeline::{self, Victim};
use mica_launch::monitor;
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Resource, Rlimit, Signal};
use rustix::process::{getrlimit, set_parent_process_death_signal, setrlimit};
use rustix::thread::sched_setaffinity;

use crate::job::{Job, Local};
use crate::output::OutputBuilder;
use crate::rank::Rank;
use crate::refusal::Refusal;
use crate::signals::Mask;
use crate::{input, placement};

/// Ranks inherit descriptors from this number up, since shell scripts help themselves to 3 to 9.
pub(crate) const FIRST_INHERITED: i32 = 10;

/// Descriptors that `mica run` needs whatever the job's size.
const OWN_DESCRIPTORS: u64 = 32;

/// Traces of an outer launcher, which would mislead a rank or a program that it starts.
const OUTER_LAUNCHER: [&str; 5] = [
    "PMI_PORT",
    "PMIX_NAMESPACE",
    mica_launch::APP_NUMBER_VARIABLE,
    monitor::WRAPPER_VARIABLE,
    monitor::REPORT_VARIABLE,
];

/// What all ranks start from. Dropping it kills whatever is left of them.
pub(crate) struct Spawner {
    lifeline: PipeReader,
    _lifeline_writer: PipeWriter,
    signal_mask: Mask,
    /// The limit on open files before it was raised; ranks get it back.
    file_limit: Rlimit,
}

impl Spawner {
    pub fn new(job: &Job, output: &OutputBuilder, signal_mask: Mask) -> Result<Self> {
        let file_limit = getrlimit(Resource::Nofile);
        let needed = OWN_DESCRIPTORS + u64::from(job.size) * (2 + output.descriptors_per_rank());
        if let Some(hard) = file_limit.maximum.filter(|&hard| hard < needed) {
            return Err(Refusal::program(format!(
                "{} ranks need a limit of {needed} open files, and the hard limit is {hard}; \
                 raise it (`ulimit -Hn`) or start fewer ranks",
                job.size
            ))
            .into());
        }
        let raised = Rlimit {
            current: file_limit.maximum,
            ..file_limit
        };
        setrlimit(Resource::Nofile, raised)?;
        let (lifeline, _lifeline_writer) = io::pipe()?;
        Ok(Self {
            lifeline,
            _lifeline_writer,
            signal_mask,
            file_limit,
        })
    }

    pub fn spawn(&self, job: &Job, rank: u32, output: &mut OutputBuilder) -> Result<Rank> {
        let size = job.size;
        let mut command = job.command(rank, Local { rank, size })?;
        let (our_pmi, pmi) = socket_pair(SocketType::STREAM)?;
        let (our_monitor, monitor) = socket_pair(SocketType::SEQPACKET)?;
        let lifeline = lifeline::reopen(self.lifeline.as_raw_fd())?;
        let lifeline = fcntl_dupfd_cloexec(lifeline, FIRST_INHERITED)?;
        for name in OUTER_LAUNCHER {
            command.env_remove(name);
        }
        for (name, value) in [
            ("PMI_RANK", rank),
            ("PMI_SIZE", size),
            ("PMI_FD", pmi.as_raw_fd() as u32),
            (monitor::DESCRIPTOR_VARIABLE, monitor.as_raw_fd() as u32),
            (lifeline::DESCRIPTOR_VARIABLE, lifeline.as_raw_fd() as u32),
        ] {
            command.env(name, value.to_string());
        }
        command.envs(job.flags.report.then_some((monitor::REPORT_VARIABLE, "1")));

        let [out, err] = output.connect(rank)?;
        let input = match job.flags.stdin.0 == Some(rank) {
            true => input::for_reader()?,
            false => Stdio::null(),
        };
        command.stdin(input).stdout(out).stderr(err);
        command.process_group(0);

        let processors = job.placement.processors_of(rank);
        let affinity = processors.as_deref().map(placement::mask);
        let (signal_mask, file_limit) = (self.signal_mask, self.file_limit);
        let prepare = move || {
            // The lifeline does this for the whole group, unless the program closes it.
            set_parent_process_death_signal(Some(Signal::KILL))?;
            lifeline::tie(&lifeline, Victim::Group)?;
            for inherited in [&pmi, &monitor, &lifeline] {
                fcntl_setfd(inherited, FdFlags::empty())?;
            }
            if let Some(affinity) = &affinity {
                sched_setaffinity(None, affinity)?;
            }
            signal_mask.install();
            Ok(setrlimit(Resource::Nofile, file_limit)?)
        };
        // SAFETY: `prepare` only makes system calls.
        unsafe { command.pre_exec(prepare) };
        let child = job.start(rank, &mut command)?;
        Ok(Rank::new(child, Some(our_pmi), our_monitor))
    }
}

/// Our end and the rank's.
pub(crate) fn socket_pair(kind: SocketType) -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
    Ok((ours, fcntl_dupfd_cloexec(theirs, FIRST_INHERITED)?))
}
