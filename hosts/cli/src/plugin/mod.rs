//! `mica plugin`: from nothing to an installed plugin.

mod check;
mod install;
mod names;
mod new;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Writes the crate of a small, working plugin
    New(new::Args),
    /// Runs the conformance suite on a plugin file, or on a component that is installed
    Check(check::Args),
    /// Copies a plugin to the user's folder, where every job finds it
    Install(install::Args),
    /// One process of one check
    #[command(hide = true)]
    Perform(check::Part),
}

pub fn main(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::New(args) => new::main(args),
        Action::Check(args) => check::main(args),
        Action::Install(args) => install::main(args),
        Action::Perform(part) => check::perform(part),
    }
}
