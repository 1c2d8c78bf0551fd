//! The `mica` program.
//!
//! Each subcommand is a module with a clap `Args` struct and a
//! `fn main(args: Args) -> anyhow::Result<ExitCode>`.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs, compiles, inspects and measures parallel jobs over interconnects chosen at run time.
#[derive(Parser)]
#[command(name = "mica", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

impl Command {
    fn execute(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| error.exit());
    cli.command.execute().unwrap_or_else(|error| {
        eprintln!("mica: {error:#}");
        ExitCode::FAILURE
    })
}
