//! `mica run`: starts a job's ranks on this host, or delegates the job to a cluster's launcher.
//!
//! The command line becomes a `Job`, which runs in one of three ways:
//!
//! | Module | When | Does |
//! | --- | --- | --- |
//! | `supervisor` | The job is on this host | Starts the ranks, serves them PMI-1, relays their output, and ends all when one fails |
//! | `watchdog` | It has other hosts | Runs `srun`, Hydra or Open MPI's launcher, as `delegation` chooses, and makes sure that it ends |
//! | `rank_wrapper` | That launcher started this process | Starts one rank, and reports on it |
//!
//! `launch_base_verbose` shows the events of all three.

mod command_line;
mod delegation;
mod descendants;
mod dummy_client;
mod flags;
mod forwarding;
mod hang_report;
mod host_list;
mod hosts;
mod input;
mod job;
mod launcher_errors;
mod notices;
mod other_mpi;
mod outcome;
mod output;
mod placement;
mod pmi_server;
mod policy;
mod rank;
mod rank_wrapper;
mod redirect;
mod refusal;
mod signals;
mod spawn;
mod supervisor;
mod topology;
mod traffic_report;
mod unknown_flags;
mod watchdog;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

pub use command_line::normalize;
pub use flags::Args;
use job::Job;
pub use redirect::redirect;
use refusal::Refusal;

/// Prints clap's help or complaint, and exits as `mpirun` would.
pub fn refuse_usage(error: clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    // There is nowhere to say that standard error has failed.
    let _ = unknown_flags::advise(error).print();
    std::process::exit(refusal::USAGE_STATUS.into())
}

/// Runs the job that `args` describe, and gives its exit status. `words` is the command line after
/// `mica run`, and `prefix` is the install.
pub fn main(args: Args, words: &[OsString], prefix: Result<PathBuf>) -> ExitCode {
    let wrapped_job = args.job.job_name.clone();
    let job = prefix.and_then(|prefix| Job::new(args, &prefix));
    let status = job
        .and_then(|job| run(&job, words))
        .unwrap_or_else(|error| {
            match &wrapped_job {
                Some(name) => rank_wrapper::end_job(name, &format!("{error:#}")),
                None => eprintln!("mica: {error:#}"),
            }
            error.downcast_ref().map_or(1, |it: &Refusal| it.status)
        });
    ExitCode::from(status)
}

fn run(job: &Job, words: &[OsString]) -> Result<u8> {
    if job.flags.rank_of.is_some() {
        rank_wrapper::run(job)
    } else if job.hosts.is_only_this_one() {
        supervisor::run(job)
    } else {
        watchdog::run(job, words)
    }
}
