//! What is to run: the programs, their ranks, and what each rank starts with.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, iter};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use mica_registry::{Declared, Registry, Settings, is_launcher_parameter};
use rustix::fs::{Access, access};
use rustix::process::Pid;

use crate::command_line::SEPARATOR;
use crate::flags::{Args, JobFlags, ProgramFlags};
use crate::hosts::{self, Hosts};
use crate::placement::Placement;
use crate::refusal::Refusal;

/// The launcher's parameters, whose names start with `odls_base_`.
#[derive(mica_framework::Params)]
struct Parameters {
    /// Seconds between SIGTERM and SIGKILL, for the ranks of a job that is being ended.
    #[param(default = 1, range = 0..=86400, level = 2)]
    sigkill_timeout: u32,
}

mica_registry::inventory::submit!(Declared {
    prefix: "odls_base",
    declarations: <Parameters as mica_framework::Params>::DECLARATIONS,
});

/// A job, checked as far as it can be before any rank starts.
pub(crate) struct Job {
    pub flags: JobFlags,
    pub registry: Arc<Registry>,
    /// A name that no other job has, such as one that a rank runs.
    pub name: String,
    pub hosts: Hosts,
    pub placement: Placement,
    /// The number of ranks.
    pub size: u32,
    /// The number of ranks that the hosts have room for.
    pub slots: u32,
    /// The time that ranks have between SIGTERM and SIGKILL.
    pub grace: Duration,
    programs: Vec<Program>,
    /// The variables named by a bare `-x VAR`.
    passed_on: Vec<OsString>,
}

/// One program of the job.
struct Program {
    /// One past its last rank.
    end: u32,
    command: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
}

/// A rank's place among those of its host.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    pub rank: u32,
    pub size: u32,
}

impl Job {
    pub fn new(args: Args, prefix: &Path) -> Result<Self> {
        let Args {
            mut first,
            mca,
            job,
        } = args;
        let mut settings = Settings::from(mca);
        for [key, value] in job.prtemca.as_chunks().0 {
            if is_launcher_parameter(key) {
                settings = settings.command_line(key, value);
            }
        }
        // The ranks would all find the same faults; here they are told once.
        let registry = Registry::new(&settings, Some(prefix)).map_err(Refusal::settings)?;
        registry.start_logging();
        let variables = settings.rank_environment().map_err(Refusal::settings)?;
        let placement = Placement::new(&job, &registry).map_err(Refusal::settings)?;
        let parameters = registry.values_of::<Parameters>("odls_base");
        let grace = parameters.map_err(Refusal::settings)?.sigkill_timeout;
        // Open MPI's parameter for `-x`.
        let delimiter = registry
            .text_of("mca_base_env_list_delimiter")
            .filter(|it| !it.is_empty())
            .unwrap_or(";");
        let exports = registry.text_of("mca_base_env_list").unwrap_or_default();
        let exports = exports.split(delimiter).map(str::trim_start);
        let of_files = registry.exports().iter().map(String::as_str);
        let exports = of_files.chain(exports.filter(|it| !it.is_empty()));
        first.exports.splice(0..0, exports.map(Into::into));
        let variables = variables.into_iter().map(|(k, v)| (k.into(), v.into()));
        let variables = variables.chain(crate::redirect::redirect(prefix)?);
        let job = Self::lay_out(
            job,
            registry,
            placement,
            Duration::from_secs(grace.into()),
            first,
            variables.collect(),
        );
        Ok(job.map_err(Refusal::usage)?)
    }

    fn lay_out(
        flags: JobFlags,
        registry: Registry,
        placement: Placement,
        grace: Duration,
        first: ProgramFlags,
        mut variables: Vec<(OsString, OsString)>,
    ) -> Result<Self> {
        let hosts = match flags.rank_of {
            Some(_) => Hosts::This,
            None => Hosts::choose(&flags, &placement)?,
        };
        let listed = split_programs(first)?;
        let slots = flags.rank_of.unwrap_or_else(|| hosts.slots(&placement));
        ensure!(
            listed.len() == 1 || listed.iter().all(|program| program.ranks.is_some()),
            "in a job of several programs, give each its own `-n`"
        );

        let exports = listed.iter().flat_map(|program| &program.exports);
        let passed_on = exports
            .filter(|it| assignment(it).is_none())
            .cloned()
            .collect();

        let (mut programs, mut size) = (Vec::new(), 0u32);
        for program in listed {
            let ranks = program.ranks.map_or(slots, NonZeroU32::get);
            size = size.saturating_add(ranks);
            variables.extend(program.exports.iter().filter_map(|it| assignment(it)));
            variables.extend(program.env.as_chunks().0.iter().cloned().map(Into::into));
            programs.push(Program {
                end: size,
                command: program.command,
                variables: variables.clone(),
                directory: program.wdir.map(path::absolute).transpose()?,
            });
        }
        if let Some(reader) = flags.stdin.0.filter(|&reader| reader >= size) {
            bail!("`--stdin {reader}` names no rank of a job of {size}");
        }
        if placement.ranks_per_host().is_some() && size > slots {
            bail!(
                "{size} ranks do not fit: at the given number for each host there is room for {slots}"
            );
        }
        if let Hosts::Listed(listed) = &hosts {
            hosts::deal(listed, size, &placement)?;
        }
        let fresh_name = || format!("{:08x}", fastrand::u32(..));
        Ok(Self {
            name: flags.job_name.clone().unwrap_or_else(fresh_name),
            flags,
            registry: Arc::new(registry),
            hosts,
            placement,
            size,
            slots,
            grace,
            programs,
            passed_on,
        })
    }

    /// Which of the programs `rank` runs.
    pub fn app_number(&self, rank: u32) -> usize {
        self.programs.partition_point(|program| program.end <= rank)
    }

    /// The program of `rank`, as the user named it.
    pub fn program_name(&self, rank: u32) -> String {
        let program = &self.programs[self.app_number(rank)];
        program.command[0].display().to_string()
    }

    /// The command that runs `rank`, whoever launches it.
    pub fn command(&self, rank: u32, local: Local) -> Result<Command> {
        let program = &self.programs[self.app_number(rank)];
        let mut command = Command::new(program.path());
        command.args(&program.command[1..]);
        command.envs(program.variables.iter().cloned());
        command.env(mica_launch::JOB_VARIABLE, &self.name);
        if let Some(directory) = &program.directory {
            if !directory.is_dir() {
                let problem = format!(
                    "the working directory {} does not exist",
                    directory.display()
                );
                return Err(Refusal::program(problem).into());
            }
            command.current_dir(directory).env("PWD", directory);
        }
        for (name, value) in [
            ("OMPI_COMM_WORLD_RANK", rank),
            ("OMPI_COMM_WORLD_SIZE", self.size),
            ("OMPI_COMM_WORLD_LOCAL_RANK", local.rank),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", local.size),
            ("OMPI_COMM_WORLD_NODE_RANK", local.rank),
            ("OMPI_UNIVERSE_SIZE", self.universe_size()),
            ("MPI_LOCALRANKID", local.rank),
            ("MPI_LOCALNRANKS", local.size),
            ("PMIX_RANK", rank),
        ] {
            command.env(name, value.to_string());
        }
        Ok(command)
    }

    /// Whether ranks on other hosts need this process's variable `name`.
    pub fn passes_on(&self, name: &str) -> bool {
        let is_setting = name.starts_with("MICA_") || name.starts_with("OMPI_MCA_");
        let mut named = self.passed_on.iter().filter_map(|it| it.to_str());
        is_setting
            || named.any(|it| {
                it.strip_suffix('*')
                    .map_or(it == name, |it| name.starts_with(it))
            })
    }

    /// How many ranks the job could have.
    pub fn universe_size(&self) -> u32 {
        self.slots.max(self.size)
    }

    /// Starts the [`command`](Self::command) of `rank`.
    pub fn start(&self, rank: u32, command: &mut Command) -> Result<Pid> {
        let child = command.spawn().map_err(|it| self.cannot_start(rank, &it))?;
        tracing::info!(target: "mca_launch", rank, pid = child.id(), "started a rank");
        Ok(Pid::from_child(&child))
    }

    /// Explains why the program of `rank` did not start.
    fn cannot_start(&self, rank: u32, error: &std::io::Error) -> Refusal {
        use std::io::ErrorKind::{NotFound, PermissionDenied};
        let advice = match error.kind() {
            NotFound => "check its name and the PATH, and for a script its `#!` line",
            PermissionDenied => "check that it is an executable file",
            _ => "check that it is built for this machine, and the limits in `ulimit -a`",
        };
        let name = self.program_name(rank);
        Refusal::program(format!(
            "cannot start `{name}` as rank {rank}: {error}; {advice}"
        ))
    }
}

impl Program {
    /// The file to execute. Like `mpirun`, this also looks in the ranks' directory and in ours.
    fn path(&self) -> PathBuf {
        let name = Path::new(&self.command[0]);
        let own_path = self.variables.iter().rfind(|(key, _)| key == "PATH");
        let search_path = own_path
            .map(|(_, path)| path.clone())
            .or(env::var_os("PATH"));
        let is_bare = !name.as_os_str().as_bytes().contains(&b'/');
        if is_bare && find_program(name, &search_path.unwrap_or_default()).is_some() {
            return name.into();
        }
        let folders = self.directory.iter().map(PathBuf::as_path);
        let mut found = folders.chain([Path::new(".")]).map(|it| it.join(name));
        match found.find(|it| it.is_file()) {
            Some(file) if is_bare || self.directory.is_some() => {
                path::absolute(&file).unwrap_or(file)
            }
            _ => name.into(),
        }
    }
}

/// The first executable called `name` in the folders of `search_path`.
pub(crate) fn find_program(name: impl AsRef<Path>, search_path: &OsStr) -> Option<PathBuf> {
    let mut files = env::split_paths(search_path).map(|folder| folder.join(&name));
    files.find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
}

/// Splits off the programs that follow the first after a colon.
fn split_programs(mut first: ProgramFlags) -> Result<Vec<ProgramFlags>> {
    let words = std::mem::take(&mut first.command);
    let mut parts = words.split(|word| word == SEPARATOR);
    first.command = parts.next().unwrap_or_default().to_vec();
    ensure!(!first.command.is_empty(), "name a program before the `:`");
    let later = parts.map(|words| {
        ProgramFlags::try_parse_from(words).map_err(|error| {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            anyhow::anyhow!("{}", cause.trim_start_matches("error: "))
        })
    });
    let programs: Result<_> = iter::once(Ok(first)).chain(later).collect();
    programs.context("after a `:`")
}

/// Splits `VAR=value`. Gives `None` for a bare `VAR`.
fn assignment(text: &OsStr) -> Option<(OsString, OsString)> {
    let bytes = text.as_bytes();
    let (name, value) = bytes.split_at(bytes.iter().position(|&byte| byte == b'=')?);
    let [name, value] = [name, &value[1..]].map(|it| OsStr::from_bytes(it).to_owned());
    Some((name, value))
}
