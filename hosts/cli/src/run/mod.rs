//! `mica run`: starts a job's ranks on this host, or hands the job to a cluster's launcher.
//!
//! The command line ([`flags`], [`spelling`]) becomes a [`Job`]. If its [`hosts`] are not just this
//! one, [`handover`] makes it a command for the launcher that is there, which runs beside an
//! [`escort`] and starts a [`keeper`] for each rank. Otherwise the [`supervisor`] starts the ranks
//! ([`spawn`]), serves them PMI-1 ([`pmi_server`]), relays their [`output`] and ends them all when
//! one fails.

mod absent;
mod escort;
mod family;
mod flags;
mod forwarding;
mod handover;
mod hang_report;
mod host_list;
mod hosts;
mod input;
mod job;
mod keeper;
mod launcher_errors;
mod notices;
mod other_mpi;
mod outcome;
mod output;
mod placement;
mod pmi_server;
mod rank;
mod signals;
mod spawn;
mod spelling;
mod stand_in;
mod supervisor;
mod topology;
mod traffic_report;

use std::process::ExitCode;

use anyhow::Result;

pub use flags::Args;
use job::Job;
use outcome::Refusal;
pub use spelling::normalize;

/// Prints clap's help or complaint, and exits as `mpirun` would.
pub fn refuse_usage(error: clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    // There is nowhere to say that standard error has failed.
    let _ = absent::advise(error).print();
    std::process::exit(outcome::USAGE_STATUS.into())
}

/// Runs the job that `args` describe, and gives its exit status.
pub fn main(args: Args) -> ExitCode {
    let kept_job = args.job.job_name.clone();
    let status = run(args).unwrap_or_else(|error| {
        match &kept_job {
            Some(name) => keeper::end_job(name, &format!("{error:#}")),
            None => eprintln!("mica: {error:#}"),
        }
        error.downcast_ref().map_or(1, |it: &Refusal| it.status)
    });
    ExitCode::from(status)
}

fn run(args: Args) -> Result<u8> {
    let job = Job::new(args)?;
    if job.flags.rank_of.is_some() {
        keeper::run(&job)
    } else if job.hosts.is_only_this_one() {
        supervisor::run(&job)
    } else {
        escort::run(&job)
    }
}
