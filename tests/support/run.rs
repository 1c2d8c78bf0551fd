//! Running a command with a time limit, a private home and a clean environment.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

/// The `mica` program under test.
pub const MICA: &str = env!("CARGO_BIN_EXE_mica");

/// Starts of the variables by which the developer's shell could steer a job.
const SCRUBBED: [&str; 9] = [
    "MICA_",
    "OMPI_",
    "PRTE_",
    "MPICH_",
    "MPIEXEC_",
    "PMI",
    "SLURM_",
    "XDG_",
    "LD_LIBRARY_PATH",
];

/// Shared by ordinary runs, and held alone by those that watch a deadline.
static MACHINE: RwLock<()> = RwLock::new(());

/// `mica`, to be given a subcommand.
pub fn mica() -> Run {
    Run::new(MICA)
}

/// `mica run -n RANKS`, to be given flags and then a program.
pub fn job(ranks: usize) -> Run {
    mica().args(["run", "-n", &ranks.to_string()])
}

/// A command that has not started. Its home is also its working directory.
#[must_use]
pub struct Run {
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    input: Option<Vec<u8>>,
    limit: Duration,
    alone: bool,
    folder: TempDir,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("home")).unwrap();
        Self {
            words: vec![program.as_ref().into()],
            variables: Vec::new(),
            input: None,
            limit: Duration::from_secs(120),
            alone: false,
            folder,
        }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words
            .extend(arguments.into_iter().map(|a| a.as_ref().into()));
        self
    }

    pub fn mca(self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.args(["--mca", key]).arg(value)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Feeds `bytes` through a pipe. Without this, standard input is empty.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    /// Writes a file at `path` under the home, such as `.config/mica/mca-params.toml`.
    pub fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.home().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Replaces the time limit of two minutes, past which the test fails.
    pub fn limit(mut self, seconds: u64) -> Self {
        self.limit = Duration::from_secs(seconds);
        self
    }

    /// Keeps the other tests' jobs off the machine while this one runs.
    pub fn alone(mut self) -> Self {
        self.alone = true;
        self
    }

    /// Puts `wrapper`, such as `taskset -c 0`, before the command.
    pub fn under(mut self, wrapper: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words
            .splice(..0, wrapper.into_iter().map(|w| w.as_ref().into()));
        self
    }

    /// Runs the command, which must exit with 0.
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        let outcome = self.run();
        assert!(outcome.status.success(), "{outcome}");
        outcome
    }

    /// Runs the command, which must not exit with 0.
    #[track_caller]
    pub fn fails(self) -> Outcome {
        let outcome = self.run();
        assert!(!outcome.status.success(), "expected a failure: {outcome}");
        outcome
    }

    /// Runs the command to its end.
    #[track_caller]
    pub fn run(self) -> Outcome {
        let _alone = self
            .alone
            .then(|| MACHINE.write().unwrap_or_else(PoisonError::into_inner));
        let _shared = (!self.alone).then(|| MACHINE.read().unwrap_or_else(PoisonError::into_inner));
        self.spawn().wait()
    }

    /// Starts the command in a process group of its own.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let output = |name| File::create(self.folder.path().join(name)).unwrap();
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .current_dir(self.home())
            .process_group(0);
        command.stdout(output("stdout")).stderr(output("stderr"));
        command.stdin(
            self.input
                .as_ref()
                .map_or_else(Stdio::null, |_| Stdio::piped()),
        );
        for (name, _) in env::vars_os() {
            if SCRUBBED
                .iter()
                .any(|start| name.to_string_lossy().starts_with(start))
            {
                command.env_remove(name);
            }
        }
        command
            .env("HOME", self.home())
            .envs(self.variables.drain(..));
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        if let Some((mut pipe, bytes)) = child.stdin.take().zip(self.input.take()) {
            thread::spawn(move || pipe.write_all(&bytes));
        }
        Running {
            child,
            command: self.words.join(" ".as_ref()),
            started: Instant::now(),
            limit: self.limit,
            folder: Some(self.folder),
        }
    }
}

/// A command that has started. Dropping it ends its process group.
pub struct Running {
    child: Child,
    command: OsString,
    started: Instant,
    limit: Duration,
    folder: Option<TempDir>,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.output("stdout")
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.output("stderr")
    }

    /// Waits until standard output holds `text`, and returns all of it.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        loop {
            let ended = self.poll().is_some();
            let stdout = self.stdout();
            if stdout.contains(text) {
                return stdout;
            }
            assert!(
                !ended,
                "it ended without printing {text:?}: {}",
                self.describe()
            );
        }
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        loop {
            if let Some(status) = self.poll() {
                return Outcome {
                    status,
                    stdout: self.stdout(),
                    stderr: self.stderr(),
                    elapsed: self.started.elapsed(),
                    command: self.command.clone(),
                    folder: self.folder.take().unwrap(),
                };
            }
        }
    }

    #[track_caller]
    fn poll(&mut self) -> Option<ExitStatus> {
        thread::sleep(Duration::from_millis(3));
        let status = self.child.try_wait().unwrap();
        let in_time = status.is_some() || self.started.elapsed() < self.limit;
        assert!(
            in_time,
            "no end within {:?}: {}",
            self.limit,
            self.describe()
        );
        status
    }

    fn output(&self, name: &str) -> String {
        let path = self.folder.as_ref().unwrap().path().join(name);
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    }

    fn describe(&self) -> String {
        transcript(&self.command, &self.stdout(), &self.stderr())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A launcher gets a moment to end ranks that it put in other groups.
        for signal in [Signal::TERM, Signal::KILL] {
            if let Ok(None) = self.child.try_wait() {
                kill_process_group(self.pid(), signal).ok();
                thread::sleep(Duration::from_millis(300));
            }
        }
        self.child.wait().ok();
    }
}

/// What a command did. It displays as a transcript, for assertion messages.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    command: OsString,
    folder: TempDir,
}

impl Outcome {
    /// A file under the home, which was the working directory. It lasts as long as `self`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join("home").join(path)
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} on standard output: {self}"
        );
        self
    }

    #[track_caller]
    pub fn complains(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} on standard error: {self}"
        );
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transcript = transcript(&self.command, &self.stdout, &self.stderr);
        write!(f, "{transcript}\n--- {}", self.status)
    }
}

fn transcript(command: &OsStr, stdout: &str, stderr: &str) -> String {
    let command = command.display();
    format!("{command}\n--- stdout\n{stdout:.8000}\n--- stderr\n{stderr:.8000}")
}
