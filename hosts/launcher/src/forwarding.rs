//! How a signal gets from `mica run` to the ranks through a cluster's launcher.
//!
//! Every launcher passes SIGUSR1 on. Each dies of some other signal that ranks need, drops it, or
//! answers it by killing them at once, so that one takes another way.

use std::env;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// The launchers to which a job can be delegated.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ClusterLauncher {
    Hydra,
    OpenMpi,
    Slurm,
}

/// What Open MPI's launchers are told to pass on.
pub(crate) const OPEN_MPI_FORWARDS: &str = "SIGTSTP,SIGCONT,SIGUSR1,SIGUSR2,SIGALRM,SIGURG";

impl ClusterLauncher {
    /// A signal that the launcher does not pass on, and the one that travels in its place.
    fn substitution(self) -> Option<(Signal, Signal)> {
        match self {
            Self::Hydra => Some((Signal::USR2, Signal::QUIT)),
            Self::OpenMpi => Some((Signal::TERM, Signal::URG)),
            Self::Slurm => None,
        }
    }

    /// Whether a rank runs in a session of its own, where only its wrapper signals it. Hydra's
    /// substitute would harm a rank. The others signal a rank directly, as they must to stop it.
    pub fn needs_own_session(self) -> bool {
        self == Self::Hydra
    }

    /// Has the launcher at `pid` send `signal` to every rank wrapper of the job called `name`.
    pub fn forward(self, pid: Pid, name: &str, signal: Signal) {
        tracing::debug!(target: "mca_launch", signal = signal.as_raw(), "forwarding a signal");
        // `srun` keeps SIGALRM for itself, and turns SIGTERM into SIGKILL.
        if self == Self::Slurm && [Signal::ALARM, Signal::TERM].contains(&signal) {
            if signal_slurm_step(name, signal).is_some() {
                return;
            }
            eprintln!(
                "mica: warning: `squeue` and `scancel` did not get signal {} to the ranks",
                signal.as_raw()
            );
        }
        let substitute = self.substitution().filter(|&(meant, _)| meant == signal);
        // It has not been reaped, so it is there to be signalled.
        let _ = kill_process(pid, substitute.map_or(signal, |(_, sent)| sent));
    }

    /// The signal that `received`, coming from the launcher, stands for, if not for itself.
    pub fn meant_by(self, received: Signal) -> Option<Signal> {
        let (meant, sent) = self.substitution()?;
        (sent == received).then_some(meant)
    }
}

/// The name by which Slurm's step for the job called `name` is found.
pub(crate) fn slurm_step_name(name: &str) -> String {
    format!("mica-{name}")
}

fn signal_slurm_step(name: &str, signal: Signal) -> Option<()> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--steps", "--format=%i %j", "--jobs"]);
    let steps = squeue.arg(env::var_os("SLURM_JOB_ID")?).output().ok()?;
    let (steps, ending) = (
        String::from_utf8_lossy(&steps.stdout),
        slurm_step_name(name),
    );
    let step = steps.lines().find_map(|it| it.strip_suffix(&ending))?;
    let mut scancel = Command::new("scancel");
    scancel.args([&format!("--signal={}", signal.as_raw()), step.trim()]);
    let status = scancel.stdin(Stdio::null()).status().ok()?;
    status.success().then_some(())
}
