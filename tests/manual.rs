//! Runs the manual's examples.
//!
//! In a `console` block, a line that starts with `$ ` is a command, and every other line must
//! appear in the output. A block whose first line is a comment that holds only a file's name is
//! saved under that name. A page's commands run in one shell, in an empty home folder.

use std::path::Path;
use std::{env, fs};

use crate::support::{MICA, Run, repository};

fn follow(page: &str) {
    let text = fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let (mut shell, mut script, mut expected) = (Run::new("bash"), String::new(), Vec::new());
    for block in text.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        if language == "console" {
            for line in body.lines() {
                match line.strip_prefix("$ ") {
                    Some(command) => script += &format!("{command}\n"),
                    None => expected.push(line),
                }
            }
        } else if let Some(name) = file_name(body) {
            shell = shell.file(name, body);
        }
    }
    assert!(!script.is_empty(), "{page} has no console block");
    let bin = Path::new(MICA).parent().unwrap().display();
    let shell = shell.env("PATH", format!("{bin}:{}", env::var("PATH").unwrap()));
    let outcome = shell
        .args(["-ec", &format!("exec 2>&1\n{script}")])
        .succeeds();
    for line in expected {
        outcome.prints(line);
    }
}

fn file_name(body: &str) -> Option<&str> {
    let line = body.lines().next()?;
    let name = line.strip_prefix("// ").or(line.strip_prefix("# "))?;
    (name.contains('.') && !name.contains(' ')).then_some(name)
}

#[test]
fn getting_started() {
    follow("getting-started.md");
}

#[test]
fn installing() {
    follow("installing.md");
}

#[test]
fn benchmarking() {
    follow("bench.md");
}

#[test]
fn troubleshooting() {
    follow("troubleshooting.md");
}
