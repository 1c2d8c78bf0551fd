//! Dynamic processes. A process that reaches another job listens on the network, so every job here
//! runs in a namespace.

mod endings;
mod ports;
mod spawns;

use std::env;
use std::path::Path;

use crate::support::{MICA, Namespace, Run, c_program, job};

/// Another user's build folder is read-only, so `mica` cannot leave a link to itself there.
fn with_mica_on_path(run: Run) -> Run {
    let folder = Path::new(MICA).parent().unwrap().display();
    run.env("PATH", format!("{folder}:{}", env::var("PATH").unwrap()))
}

/// A part of `dynamic.c` on so many ranks; with none, as a process that no launcher has started.
fn part(host: &Namespace, ranks: usize, words: &[&str]) -> Run {
    let run = match ranks {
        0 => with_mica_on_path(Run::new(c_program("dynamic"))),
        _ => job(ranks).c("dynamic"),
    };
    run.args(words).within(host)
}
