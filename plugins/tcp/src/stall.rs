//! Telling a peer that does not read from a link that does not carry.
//!
//! `TCP_USER_TIMEOUT` breaks a connection whose bytes go unacknowledged, but also one whose
//! peer advertises no room, though its kernel answers every zero-window probe. That is what a
//! stopped rank looks like, and each new dial would leave a connection in its listener's queue until
//! that is full. So connections with unsent bytes are looked at in time, and while the peer has no
//! room this module watches the probes in place of the kernel.

use std::io;
use std::time::{Duration, Instant};

use mica_framework::Result;
use mica_framework::btl::Inbox;

use crate::connection::Stall;
use crate::module::Tcp;
use crate::socket::{self, Queue};

/// A kernel answers at most two probes a second, so the first few may go unanswered for this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

impl Tcp {
    /// A connection that was drained has been written to.
    #[cold]
    pub fn begin_sending(&mut self, key: usize) {
        self.connections[key].stall = Stall::Sending;
        if self.check_at.is_none() && !self.network.is_loopback() {
            self.check_at = Some(Instant::now() + self.config.check_interval());
        }
    }

    /// Looks at each connection that is not drained.
    pub fn check_stalls(&mut self, inbox: &mut Inbox<'_>) -> Result<()> {
        let (now, limit) = (Instant::now(), self.config.stall_limit());
        let (mut silent, mut is_needed_again) = (Vec::new(), false);
        for (key, connection) in &mut self.connections {
            let (socket, old) = (&connection.socket, connection.stall);
            if old == Stall::Drained {
                continue;
            }
            let new = match (socket::queue(socket)?, old) {
                (Queue::Empty, _) if !connection.writer.is_blocked() => Stall::Drained,
                (Queue::Empty | Queue::Moving, _) => Stall::Sending,
                (Queue::Answered, _) => Stall::Closed(None),
                (Queue::Probing, Stall::Closed(Some(_))) => old,
                (Queue::Probing, _) => Stall::Closed(Some(now)),
            };
            let [was_closed, is_closed] = [old, new].map(|it| matches!(it, Stall::Closed(_)));
            if was_closed != is_closed {
                socket.set_tcp_user_timeout((!is_closed).then_some(limit))?;
            }
            if matches!(new, Stall::Closed(Some(since)) if now - since >= limit.max(LEAST_PATIENCE))
            {
                // As the kernel would: what is unsent must not arrive when the link returns.
                socket.set_linger(Some(Duration::ZERO))?;
                silent.push(key);
            }
            connection.stall = new;
            is_needed_again |= new != Stall::Drained;
        }
        self.check_at = is_needed_again.then(|| now + self.config.check_interval());
        let mut silent = silent.into_iter();
        silent.try_for_each(|key| self.broke(key, io::ErrorKind::TimedOut.into(), inbox))
    }
}
