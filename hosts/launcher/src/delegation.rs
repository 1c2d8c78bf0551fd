//! Delegates a job that spans hosts to Slurm, Hydra or Open MPI's launcher.
//!
//! The launcher is told only how many processes to start, and where. Each is `mica run` again,
//! with the same command line and the flag `--rank-of`, and becomes a
//! [rank wrapper](crate::rank_wrapper). So settings, variables, directories, binding and several
//! programs mean the same under all of them.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use clap::ValueEnum;

use crate::command_line;
use crate::forwarding::{ClusterLauncher, OPEN_MPI_FORWARDS, slurm_step_name};
use crate::host_list::Host;
use crate::hosts::{Hosts, deal, is_in_slurm_allocation};
use crate::job::{Job, find_program};
use crate::refusal::Refusal;

/// The launcher that runs the job, and its command. `given` is what followed `mica run`.
pub(crate) fn launcher(job: &Job, given: &[OsString]) -> Result<(ClusterLauncher, Command)> {
    let style = job.flags.style();
    if job.flags.report || style.needs_our_relay() {
        eprintln!(
            "mica: warning: across hosts, `--report` and all of `--output` but `tag` have no effect"
        );
    }
    let listed = match &job.hosts {
        Hosts::Listed(hosts) => Some(deal(hosts, job.size, &job.placement)?),
        _ => None,
    };
    let (kind, mut launcher) = choose_launcher(job, listed, style.tag)?;
    let marks = [
        format!("--rank-of={}", job.size),
        format!("--job-name={}", job.name),
    ];
    let mut words = Vec::from(marks.map(Into::into));
    words.extend(
        kind.to_possible_value()
            .map(|it| format!("--started-by={}", it.get_name()).into()),
    );
    words.extend(given.iter().cloned());
    launcher.arg(env::current_exe()?);
    launcher.args(["run", &command_line::pack(&words)]);
    // The launcher would end the job before its ranks have reported.
    launcher.env_remove("MPIEXEC_TIMEOUT");
    Ok((kind, launcher))
}

fn choose_launcher(
    job: &Job,
    listed: Option<Vec<Host>>,
    tag: bool,
) -> Result<(ClusterLauncher, Command), Refusal> {
    let find = |name| find_program(name, &env::var_os("PATH").unwrap_or_default());
    if let Some(srun) = find("srun").filter(|_| is_in_slurm_allocation()) {
        return Ok((
            ClusterLauncher::Slurm,
            slurm(srun, job, listed.as_deref(), tag),
        ));
    }
    let Some(hosts) = listed else {
        return Err(Refusal::program(
            "this is a Slurm allocation, but `srun` is not on the PATH; install Slurm's client \
             programs, or add `--host localhost` to run on this host alone",
        ));
    };
    if let Some(mpiexec) = find("mpiexec.hydra") {
        return Ok((ClusterLauncher::Hydra, hydra(mpiexec, job, &hosts, tag)));
    }
    if let Some(prterun) = find("prterun") {
        let mut command = Command::new(prterun);
        // As Open MPI, it tells each process its place on its host.
        command.args(["--personality", "ompi"]);
        command.args(tag.then_some(["--output", "tag"]).into_iter().flatten());
        command.env("PRTE_MCA_ess_base_forward_signals", OPEN_MPI_FORWARDS);
        return Ok((ClusterLauncher::OpenMpi, open_mpi(command, job, &hosts)));
    }
    if let Some(orterun) = find("orterun") {
        let mut command = Command::new(orterun);
        command.args(tag.then_some("--tag-output"));
        command.env("OMPI_MCA_ess_base_forward_signals", OPEN_MPI_FORWARDS);
        return Ok((ClusterLauncher::OpenMpi, open_mpi(command, job, &hosts)));
    }
    Err(Refusal::program(
        "a job on other hosts needs a launcher that reaches them, and the PATH has none; install \
         MPICH's `mpiexec.hydra` (Debian: mpich) or Open MPI's `prterun` or `orterun`, or run \
         inside a Slurm allocation",
    ))
}

fn host_list(hosts: &[Host], slots: impl Fn(&Host) -> u32) -> String {
    let entries = hosts.iter().map(|it| format!("{}:{}", it.name, slots(it)));
    entries.collect::<Vec<_>>().join(",")
}

fn slurm(srun: PathBuf, job: &Job, listed: Option<&[Host]>, tag: bool) -> Command {
    let mut command = Command::new(srun);
    command.args(["--mpi=pmi2", "--kill-on-bad-exit=1", "--export=ALL"]);
    command.arg(format!("--job-name={}", slurm_step_name(&job.name)));
    command.arg(format!("--ntasks={}", job.size));
    let reader = job.flags.stdin.0.map(|rank| rank.to_string());
    command.arg(format!("--input={}", reader.as_deref().unwrap_or("none")));
    command.args(tag.then_some("--label"));
    command.args(
        job.placement
            .cores_per_rank()
            .map(|it| format!("--cpus-per-task={it}")),
    );
    // A step that this process is part of would otherwise keep the new one waiting for ever.
    command.args(env::var_os("SLURM_STEP_ID").and(Some("--overlap")));

    let is_by_host = job.placement.is_by_host();
    if let Some(hosts) = listed {
        let names: Vec<&str> = match is_by_host {
            true => hosts
                .iter()
                .cycle()
                .take(job.size as usize)
                .map(Host::machine)
                .collect(),
            false => hosts
                .iter()
                .flat_map(|it| vec![it.machine(); it.slots as usize])
                .collect(),
        };
        command.args(["--distribution=arbitrary", "--overcommit"]);
        command.arg(format!("--nodelist={}", names.join(",")));
        // With a list of its own, `srun` must not inherit the allocation's count of nodes.
        command
            .env_remove("SLURM_NNODES")
            .env_remove("SLURM_JOB_NUM_NODES");
    } else if let Hosts::Slurm(slots) = &job.hosts {
        let fixed = job.placement.ranks_per_host();
        let nodes = job
            .size
            .div_ceil(fixed.unwrap_or(1))
            .min(slots.len() as u32);
        command.arg(format!("--nodes={nodes}"));
        command.args(fixed.map(|ranks| format!("--ntasks-per-node={ranks}")));
        command.args(is_by_host.then_some("--distribution=cyclic"));
        command.args((job.size > slots.iter().sum()).then_some("--overcommit"));
    }
    command
}

fn hydra(mpiexec: PathBuf, job: &Job, hosts: &[Host], tag: bool) -> Command {
    let mut command = Command::new(mpiexec);
    let is_by_host = job.placement.is_by_host();
    command.arg("-hosts");
    command.arg(host_list(
        hosts,
        |host| if is_by_host { 1 } else { host.slots },
    ));
    command.args(tag.then_some("-prepend-rank"));
    command.args(["-n", &job.size.to_string()]);
    if job.flags.stdin.0 != Some(0) {
        command.stdin(Stdio::null());
    }
    if job.flags.stdin.0 > Some(0) {
        eprintln!("mica: warning: Hydra gives standard input to rank 0 only, so no rank gets it");
    }
    command
}

/// Adds what the launchers of Open MPI 4 and 5 have in common.
fn open_mpi(mut command: Command, job: &Job, hosts: &[Host]) -> Command {
    command.arg("--allow-run-as-root");
    command.args(["--host", &host_list(hosts, |host| host.slots)]);
    let level = if job.placement.is_by_host() {
        "node"
    } else {
        "slot"
    };
    command.args(["--map-by", level, "--bind-to", "none"]);
    command.args(["-n", &job.size.to_string()]);
    let reader = job.flags.stdin.0.map(|rank| rank.to_string());
    command.args(["--stdin", reader.as_deref().unwrap_or("none")]);
    // Unlike the other two, it passes on only the variables that it is told to.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| job.passes_on(name)) {
        command.args(["-x", &name]);
    }
    command
}
