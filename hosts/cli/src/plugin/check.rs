//! `mica plugin check`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mica_conformance::{Check, Outcome, suite};
use mica_registry::{Framework, Manifest, McaArgs, Registry, Settings};

/// The exit status for a component that cannot run here. Test drivers read it as "skipped".
const UNAVAILABLE: u8 = 77;

#[derive(clap::Args)]
pub struct Args {
    /// A plugin file; or a framework, if NAME follows
    #[arg(value_name = "FILE|FRAMEWORK")]
    subject: PathBuf,
    /// The name of an installed or built-in component
    name: Option<String>,
    /// Run only these checks
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    only: Vec<String>,
    /// How long to wait for what should happen at once
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    patience: u64,
    #[command(flatten)]
    mca: McaArgs,
}

/// What one process of a check is told. Its parameters come in its environment, as a rank's do.
#[derive(clap::Args)]
pub struct Part {
    #[arg(value_parser = super::names::framework_parser())]
    framework: Framework,
    name: String,
    check: String,
    rank: u32,
    patience: u64,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let front = tempfile::tempdir()?;
    let (settings, manifest) = select(&args, front.path())?;
    let Manifest {
        framework,
        name,
        version,
        ..
    } = &manifest;
    if suite(*framework).is_empty() {
        eprintln!("mica: {framework} takes no plugins, so it has no checks");
        return Ok(UNAVAILABLE.into());
    }
    let checks = match &args.only[..] {
        [] => suite(*framework).to_vec(),
        names => (names.iter().map(|name| find(*framework, name))).collect::<Result<_>>()?,
    };
    let mut has_passed = false;
    for (title, settings) in beds(settings, &manifest)? {
        println!("Checking {framework} {name} {version}{title}");
        match run(&checks, &settings, &manifest, args.patience)? {
            None => has_passed = true,
            Some(cause) => eprintln!("mica: {framework} {name} cannot run here{title}: {cause}"),
        }
    }
    if !has_passed {
        return Ok(UNAVAILABLE.into());
    }
    match args.only.is_empty() {
        true => println!("{framework} {name} passes."),
        false => {
            println!("{framework} {name} broke no rule in these checks; the others were not run.")
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The settings for each run of the suite, and the words that tell the runs apart. A layer is tried
/// over a btl that stays within a host and over one that does not, unless the user has chosen.
fn beds(settings: Settings, manifest: &Manifest) -> Result<Vec<(String, Settings)>> {
    let registry = Registry::new(&settings, Some(&crate::prefix::locate()?))?;
    if manifest.framework != Framework::LAYER || registry.text_of("btl").is_some() {
        return Ok(vec![(String::new(), settings)]);
    }
    let over = |btl| {
        (
            format!(" over {btl}"),
            settings.clone().command_line("btl", btl),
        )
    };
    Ok(vec![over("sm"), over("tcp")])
}

/// Runs the checks, and returns why the component cannot run, if it cannot.
fn run(
    checks: &[Check],
    settings: &Settings,
    manifest: &Manifest,
    patience: u64,
) -> Result<Option<String>> {
    let (framework, name) = (manifest.framework, &manifest.name);
    let (program, environment) = (std::env::current_exe()?, settings.rank_environment()?);
    for check in checks {
        let command = |rank: u32| {
            let mut command = Command::new(&program);
            command.args(["plugin", "perform", framework.name(), name, check.name]);
            command.args([rank.to_string(), patience.to_string()]);
            command.envs(environment.clone());
            command
        };
        let (outcome, printed) =
            check.supervise(manifest, Duration::from_secs(patience), command)?;
        let line = |word: &str, text: &str| println!("  {word:7} {:11} {text}", check.name);
        match outcome {
            Outcome::Passed => line("ok", check.purpose),
            Outcome::Skipped(reason) => line("skipped", &format!("{}: {reason}", check.purpose)),
            Outcome::Unavailable(cause) => return Ok(Some(cause)),
            // What follows a broken rule would mostly fail for the same cause, and slowly.
            Outcome::Broken(rule, evidence) => {
                line("FAILED", check.purpose);
                eprint!("{printed}");
                bail!("{framework} {name} breaks the rule {rule}: {evidence}");
            }
            Outcome::Trouble(cause) => {
                bail!("{printed}cannot run the check {}: {cause}", check.name)
            }
        }
        eprint!("{printed}");
    }
    Ok(None)
}

/// The settings under which a job gets the component. A file is linked into the folder `front`,
/// which comes first on the search path, so that it is loaded just as a job would load it.
fn select(args: &Args, front: &Path) -> Result<(Settings, Manifest)> {
    let (framework, name) = match &args.name {
        Some(name) => (
            super::names::framework(&args.subject.to_string_lossy())?,
            name.to_ascii_lowercase(),
        ),
        None => {
            let manifest = Manifest::of_plugin(&args.subject)?;
            super::names::vet_name(manifest.framework, &manifest.name)?;
            symlink(
                std::path::absolute(&args.subject)?,
                front.join(manifest.file_name()),
            )?;
            (manifest.framework, manifest.name)
        }
    };
    let settings =
        (Settings::from(&args.mca).plugin_folder(front)).command_line(framework.name(), &name);
    let registry = crate::info::whole_registry(&settings, &crate::prefix::locate()?)?;
    let found = (registry.candidates(framework))
        .find(|one| one.manifest.names().any(|its| its == name))
        .with_context(|| format!("{name:?} is not the name of one {framework}"))?;
    for warning in registry.warnings() {
        eprintln!("mica: warning: {warning}");
    }
    Ok((settings, found.manifest.clone()))
}

pub fn perform(part: Part) -> Result<ExitCode> {
    let registry = Registry::new(&Settings::default(), Some(&crate::prefix::locate()?))?;
    let found = (registry.candidates(part.framework)).find(|one| one.manifest.name == part.name);
    let manifest = found.context("the component has gone")?.manifest.clone();
    let patience = Duration::from_secs(part.patience);
    find(part.framework, &part.check)?.perform(registry, manifest, part.rank, patience)
}

fn find(framework: Framework, name: &str) -> Result<Check> {
    let checks = suite(framework).iter();
    checks
        .clone()
        .find(|check| check.name == name)
        .copied()
        .with_context(|| {
            let names: Vec<_> = checks.map(|check| check.name).collect();
            format!(
                "there is no check {name:?}; those of a {framework} are {}",
                names.join(", ")
            )
        })
}
