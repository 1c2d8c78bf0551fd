//! `mica install`: lays out a site install, which can be moved and can be read-only.

use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use clap::Command;
use clap_complete::Shell;

/// The names of MPI's usual commands, and the subcommand that each stands for.
pub const ALIASES: [(&str, &str); 8] = [
    ("mpicc", "cc"),
    ("mpicxx", "c++"),
    ("mpic++", "c++"),
    ("mpifort", "fort"),
    ("mpif90", "fort"),
    ("mpif77", "fort"),
    ("mpirun", "run"),
    ("mpiexec", "run"),
];

/// The file for pkg-config. Every install has it, so a prefix without it holds none of ours.
const PKG_CONFIG: &str = "lib/pkgconfig/mica.pc";

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/mica"),
    (Shell::Fish, "share/fish/vendor_completions.d/mica.fish"),
    (Shell::Zsh, "share/zsh/site-functions/_mica"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder that gets bin, etc, include, lib and share
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    /// Replaces files that are not Mica's, such as another MPI's mpicc
    #[arg(long)]
    force: bool,
}

/// `mica` is the whole program's command line, for the manual pages and completions.
pub fn main(args: Args, mica: Command) -> Result<ExitCode> {
    let prefix = std::path::absolute(&args.prefix)?;
    install(&prefix, args.force, mica)
        .with_context(|| format!("cannot install in {}", prefix.display()))?;
    let bin = prefix.join("bin");
    println!("Installed. Put {} on your PATH.", bin.display());
    if cfg!(not(feature = "bundled")) {
        println!("This build embeds no libraries: add lib, include and etc yourself.");
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes the install into `prefix`. Files take their places by renaming, so jobs
/// that run from an older install keep their own.
fn install(prefix: &Path, force: bool, mica: Command) -> Result<()> {
    fs::create_dir_all(prefix)?;
    let draft = tempfile::tempdir_in(prefix)?;
    write_all(draft.path(), mica)?;

    let mut files = files_under(draft.path(), Path::new(""))?;
    let exists = |file: &Path| prefix.join(file).symlink_metadata().is_ok();
    files.retain(|file| !(file.starts_with("etc") && exists(file))); // the site's own settings
    let may_replace = force || exists(PKG_CONFIG.as_ref());
    if let Some(foreign) = files.iter().find(|file| !may_replace && exists(file)) {
        bail!(
            "{} is already there, from something else; choose another folder, or pass --force to replace it",
            foreign.display()
        );
    }
    for file in files {
        fs::rename(draft.path().join(&file), in_folder(prefix, &file)?)
            .with_context(|| format!("placing {}", file.display()))?;
    }
    Ok(())
}

fn write_all(prefix: &Path, mica: Command) -> Result<()> {
    #[cfg(feature = "bundled")]
    crate::prefix::BUNDLE.write_to(prefix)?;

    fs::copy(env::current_exe()?, in_folder(prefix, "bin/mica")?)?;
    let pages = prefix.join("share/man/man1");
    fs::create_dir_all(&pages)?;
    // A page is named for its command's display name, which `run` changes for its `--version`.
    let command = mica
        .clone()
        .mut_subcommand("run", |run| run.display_name("mica-run"));
    clap_mangen::generate_to(command, &pages)?;
    for (alias, subcommand) in ALIASES {
        symlink("mica", prefix.join("bin").join(alias))?;
        symlink(
            format!("mica-{subcommand}.1"),
            pages.join(format!("{alias}.1")),
        )?;
    }
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut mica.clone(), "mica", &mut script);
        fs::write(in_folder(prefix, path)?, script)?;
    }
    let description = include_str!("mica.pc").replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    Ok(fs::write(in_folder(prefix, PKG_CONFIG)?, description)?)
}

/// The full path of `file`, whose folder now exists.
fn in_folder(prefix: &Path, file: impl AsRef<Path>) -> io::Result<PathBuf> {
    let path = prefix.join(file);
    // Whatever the umask: plugins that others can write are refused.
    let folder = path.parent().unwrap_or(prefix);
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(folder)?;
    Ok(path)
}

/// The files and links in `root/folder` and below, relative to `root`.
fn files_under(root: &Path, folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(files_under(root, &path)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}
