//! `mica exec`: one process of a prebuilt program, on Mica's C libraries.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The program, as in `srun mica exec ./solver`, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let (program, arguments) = (&args.command[0], &args.command[1..]);
    let redirect = mica_run::redirect(&crate::prefix::locate()?)?;
    let error = Command::new(program).args(arguments).envs(redirect).exec();
    eprintln!("mica: cannot start `{}`: {error}", program.display());
    // A shell's statuses for a command that is missing or cannot run.
    Ok(ExitCode::from(
        if error.kind() == std::io::ErrorKind::NotFound {
            127
        } else {
            126
        },
    ))
}
