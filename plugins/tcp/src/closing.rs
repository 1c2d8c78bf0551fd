//! Closing a module, so that its peers get all that it sent and then learn that it is gone.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use mica_framework::btl::Header;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::connection::{Connection, Stage};
use crate::module::Tcp;
use crate::wire::Kind;

/// How long a closing module waits for its sockets to take the last bytes.
const LINGER: Duration = Duration::from_secs(1);

impl Tcp {
    /// Writes what is unsent and a goodbye, if the socket takes them by `deadline`.
    fn say_goodbye(&mut self, key: usize, deadline: Instant) {
        let goodbye = (Kind::Goodbye, Header::default());
        let mut is_said = self.connections[key].stage == Stage::Moved;
        loop {
            self.flush(key);
            is_said = is_said || self.write(key, goodbye, &[]);
            let Connection { socket, writer, .. } = &self.connections[key];
            let left = deadline.checked_duration_since(Instant::now());
            let Some(Ok(left)) = left.filter(|_| writer.is_blocked()).map(Timespec::try_from)
            else {
                break;
            };
            poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&left)).ok();
        }
        // Closing on unread bytes would reset the connection, and discard those not yet sent.
        let socket = &self.connections[key].socket;
        io::copy(&mut socket.take(64 << 20), &mut io::sink()).ok();
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.end_bursts();
        let deadline = Instant::now() + LINGER;
        let keys: Vec<_> = self.connections.iter().map(|(key, _)| key).collect();
        for key in keys {
            self.say_goodbye(key, deadline);
        }
    }
}
