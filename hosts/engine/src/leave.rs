//! Leaving a job that a launcher started: in good order, or by ending it.
//!
//! A launcher waits for ever for a host that has gone silent, both in a barrier and after a rank
//! has merely exited. So a rank that leaves after such a loss asks it to end the job.
//!
//! News of a barrier's end can reach ranks any time apart. Across hosts they therefore pass two, and
//! close only after the second: a peer that is lost during the first has not just left early.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use mica_launch::monitor;

use crate::join::Ranks;
use crate::{ANY_TAG, Buffer, Engine, Envelope, Error, ErrorKind, Operation, PeerId, Result};

/// How often a rank that waits for the others looks whether it has lost a peer.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The launcher's time to end the job itself, with the better reason, if a lost peer has crashed.
const LAUNCHERS_TURN: Duration = Duration::from_secs(4);
/// The exit status of a job that has lost a host.
const LOST_STATUS: i32 = 1;

impl Engine {
    /// Shows `message` and asks the launcher to end the job. The caller then exits with `code`.
    pub fn abort(&self, code: i32, message: &str) {
        match self.ranks() {
            Some(ranks) if self.0.process == std::process::id() => {
                ranks.launcher().abort(code, message)
            }
            _ => monitor::report_error(message),
        }
    }

    /// For a rank that fails and will not [finalize](Self::finalize): ends the job if a peer on
    /// another host has been lost, and otherwise leaves that to the rank's exit.
    pub fn abort_if_cut_off(&self) {
        if let Some(cause) = self.loss() {
            self.abort(LOST_STATUS, &cause.to_string());
        }
    }

    /// A rank may need this one's help until it has finished too, so progress goes on meanwhile.
    pub(crate) fn leave_job(&self, ranks: &Ranks) -> Result<()> {
        let watch = Operation::new();
        let mut barrier = ranks.launcher().begin_barrier();
        let loss = match barrier {
            // SAFETY: the launcher keeps the descriptor open until it is finalized, and `close`
            // ends the operation before that is dropped.
            Ok(Some(fd)) => unsafe { self.await_barrier(BorrowedFd::borrow_raw(fd), &watch) },
            _ => None,
        };
        if loss.is_none() && self.0.job.spans_hosts() {
            barrier = barrier.and_then(|_| {
                let mut launcher = ranks.launcher();
                launcher.end_barrier()?;
                launcher.begin_barrier()
            });
            if let Ok(Some(fd)) = barrier {
                // SAFETY: as above.
                self.wait_readable(unsafe { BorrowedFd::borrow_raw(fd) }, None);
            }
        }
        self.report_traffic();
        self.close();
        if let Some(cause) = loss {
            self.abort(LOST_STATUS, &format!("while finalizing: {cause}"));
            return Err(cause);
        }
        let mut launcher = ranks.launcher();
        barrier
            .and_then(|_| launcher.end_barrier())
            .and_then(|()| launcher.finalize())
            .map_err(Error::failed)
    }

    /// Waits for the barrier's descriptor, or gives the loss for which it will never be readable.
    ///
    /// # Safety
    /// `watch` must be idle, and outlive the mtl.
    unsafe fn await_barrier(&self, barrier: BorrowedFd<'_>, watch: &Operation) -> Option<Error> {
        let interval = self.0.job.spans_hosts().then_some(LOOK_INTERVAL);
        let mut unwatched = self.0.job.local_rank == 0;
        while !self.wait_readable(barrier, interval) {
            if let Some(cause) = self.loss() {
                return (!self.wait_readable(barrier, Some(LAUNCHERS_TURN))).then_some(cause);
            }
            // An mtl notices the silence of a peer that it awaits, so each host awaits the next.
            if std::mem::take(&mut unwatched)
                && let Some(peer) = self.rank_on_next_host()
            {
                let empty = Buffer::contiguous(std::ptr::dangling(), 0);
                // SAFETY: the caller vouches for the operation, and the buffer is empty.
                unsafe { self.start_receive(watch, self.nothing_from(peer), empty) };
            }
        }
        None
    }

    fn rank_on_next_host(&self) -> Option<PeerId> {
        let job = &self.0.job;
        let next = (job.host_index + 1) % job.hosts;
        let mut ranks = (job.me.0..job.size).chain(0..job.me.0).map(PeerId);
        ranks.find(|&rank| self.node_of(rank) == next)
    }

    /// Why a peer on another host has been lost, if one has.
    fn loss(&self) -> Option<Error> {
        let contacts = self.ranks()?.contacts().clone();
        let mut core = self.0.core.lock();
        let mtl = core.mtl.as_mut()?;
        (contacts.into_iter())
            .filter_map(|rank| mtl.probe(&self.nothing_from(PeerId(rank)), false).err())
            .find(|cause| cause.kind() == ErrorKind::PeerLost)
    }

    /// A pattern that no message fits: communicators leave the last context free.
    pub(crate) fn nothing_from(&self, peer: PeerId) -> Envelope {
        Envelope {
            context: self.0.caps.max_context,
            peer,
            tag: ANY_TAG,
        }
    }
}
