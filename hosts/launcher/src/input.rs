//! Standard input for the one rank that gets it.

use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

/// How often a job in the background looks whether it may read the terminal again.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

/// The reading rank's standard input.
///
/// A file or a pipe is passed on as it is, so the rank reads all of it at its own pace. A
/// terminal is copied: only its foreground process group may read it, and ranks have their own.
pub(crate) fn for_reader() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (for_rank, pipe) = io::pipe()?;
    thread::Builder::new().spawn(|| copy_terminal(pipe))?;
    Ok(for_rank.into())
}

fn copy_terminal(mut pipe: PipeWriter) -> io::Result<()> {
    let mut line = [0; 4096];
    loop {
        match io::stdin().read(&mut line) {
            Ok(0) => return Ok(()),
            Ok(length) => pipe.write_all(&line[..length])?,
            Err(error) if error.raw_os_error() == Some(libc::EIO) => {
                thread::sleep(BACKGROUND_PAUSE)
            }
            Err(error) => return Err(error),
        }
    }
}
