//! The host monitor, which ends a job when one of its hosts has gone silent.
//!
//! A launcher ends the job when a rank dies, but waits for ever for a silent host, and so would a
//! rank that waits for any source or for a live rank that waits in turn. So the hosts' first ranks
//! watch their neighbours in a ring, and a thread asks the launcher to end the job when one is lost.
//!
//! Hosts that never talk need no path between them, so an mtl does not report a neighbour that has
//! never answered. The ring is therefore made while the job joins, when every host is known to be up.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use mica_framework::{Job, JobInfo};

use crate::peers::Peers;
use crate::threads::{self, lock};
use crate::{Engine, PeerId};

/// How long joining waits for the neighbours to answer. A later answer counts too.
const FIRST_ANSWER: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The time that the program and the launcher get to end the job themselves, with a better reason.
pub const GRACE: Duration = Duration::from_secs(4);
/// The exit status of a job that has lost a host.
pub const LOST_STATUS: i32 = 1;

pub struct HostMonitor {
    /// Dropped to end the thread.
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Engine {
    /// Starts the monitor, in the ranks that need one. A transport notices the silence only of a
    /// peer that it has a link to, so this makes the links.
    pub(crate) fn monitor_hosts(&self) {
        let peers = &self.0.peers;
        if peers.info.hosts == 1 || peers.info.local_rank != 0 {
            return;
        }
        for rank in neighbours(peers) {
            tracing::debug!("watching rank {}, for its host", rank.0);
            let add = |_| self.with_mtl(|mtl| mtl.add_peer(rank)).unwrap_or(Ok(()));
            if let Err(cause) = peers.resolve(rank).and_then(add) {
                tracing::info!("the host of rank {} cannot be watched: {cause}", rank.0);
            }
        }
        let have_answered = || self.0.core.lock().mtl.as_mut().is_none_or(|it| it.flush());
        self.wait_at_most(FIRST_ANSWER, have_answered);
        *lock(&self.0.host_monitor) = HostMonitor::start(peers);
    }
}

/// The first ranks of the hosts before and after this one. Each pair waits for each other, so
/// neither has left for its program before it has answered.
fn neighbours(peers: &Peers) -> impl Iterator<Item = PeerId> {
    let JobInfo {
        size,
        hosts,
        host_index,
        ..
    } = peers.info;
    let previous = (hosts > 2).then_some(host_index + hosts - 1);
    let first_rank = move |host| (0..size).find(|&rank| peers.nodes.node_of(rank) == host % hosts);
    previous
        .into_iter()
        .chain([host_index + 1])
        .filter_map(first_rank)
        .map(PeerId)
}

impl HostMonitor {
    fn start(peers: &Arc<Peers>) -> Option<Self> {
        let ((stop, stopped), watched) = (mpsc::channel(), peers.clone());
        let sleep = move |time| {
            (stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout)).then_some(())
        };
        let thread = threads::spawn("mica-hosts", move || _ = watch(&watched, sleep));
        let warn = |cause: &_| peers.warn(&format!("a silent host may go unnoticed: {cause}"));
        let thread = thread.inspect_err(warn).ok()?;
        Some(Self { stop, thread })
    }

    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().ok();
    }
}

/// `sleep` gives `None` when the thread is to end.
fn watch(peers: &Peers, sleep: impl Fn(Duration) -> Option<()>) -> Option<()> {
    loop {
        sleep(LOOK_INTERVAL)?;
        if peers.losses() > 0
            && let Some(cause) = peers.remote_loss(|_| true)
        {
            sleep(GRACE)?;
            peers.modex.abort(LOST_STATUS, &cause.to_string());
            return Some(());
        }
    }
}
