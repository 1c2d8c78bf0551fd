//! Finding a path to a peer that works, and giving up when none does.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mica_framework::av::Handle;
use mica_framework::kit::Observation;
use mica_framework::{ErrorKind, PeerId, Result, tracing};
use rustix::event::epoll::EventFlags;
use socket2::Socket;
use zerocopy::IntoBytes;

use crate::connection::Origin;
use crate::module::Tcp;
use crate::poller::Token;
use crate::remote::{Dialer, Path, Standing};
use crate::wire::{Callee, Hello};
use crate::{socket, writer};

/// Long enough for the kernel to repeat a lost SYN once. Later rounds wait longer.
const FIRST_TIMEOUT: Duration = Duration::from_millis(1500);
/// The pause after the first round of failures. It doubles, up to 128 times this.
const FIRST_PAUSE: Duration = Duration::from_millis(5);

impl Tcp {
    /// Starts to dial `peer`, unless that is under way or has no use.
    #[cold]
    pub fn dial(&mut self, peer: PeerId) -> Result<()> {
        let wants_dial = self.remotes.get(peer).is_some_and(|remote| {
            matches!(remote.standing, Standing::Present)
                && remote.dialer.due.is_none()
                && !remote.dialer.paths.is_empty()
        });
        if !wants_dial {
            return Ok(());
        }
        let Some(end) = self.remote(peer).dialer.rests_until else {
            return self.attempt(peer);
        };
        self.set_due(peer, end.saturating_duration_since(Instant::now()));
        Ok(())
    }

    fn attempt(&mut self, peer: PeerId) -> Result<()> {
        let _span = tracing::debug_span!("dial", peer = peer.0).entered();
        let socket = match self.start_connecting(peer) {
            Ok(socket) => socket,
            Err(error) if socket::is_out_of_descriptors(&error) => {
                return match self.acceptor.drop_oldest(&self.poller) {
                    true => self.attempt(peer),
                    false => Err(self.shortage("socket", error)),
                };
            }
            Err(error) => {
                self.dial_failed(peer, &error);
                return Ok(());
            }
        };
        self.poller
            .add(&socket, Token::Dial(peer), EventFlags::OUT)?;
        let most = self.config.stall_limit();
        let dialer = &mut self.remote(peer).dialer;
        dialer.attempt = Some(socket);
        let timeout = (FIRST_TIMEOUT * (1 << dialer.rounds())).min(most);
        self.set_due(peer, timeout);
        // Over loopback the connection is up already.
        self.send_hello(peer)
    }

    fn start_connecting(&mut self, peer: PeerId) -> io::Result<Socket> {
        let target = self.target(peer);
        let dialer = &self.remote(peer).dialer;
        let Path {
            source,
            is_internal,
            ..
        } = dialer.paths[dialer.current];
        let socket = socket::open(target, &self.config, is_internal)?;
        if let Some(source) = source {
            socket.bind(&self.interface().socket_address(source, 0).into())?;
        }
        match rustix::net::connect(&socket, &target) {
            Ok(()) | Err(rustix::io::Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes the hello, if the attempt has got that far.
    pub fn send_hello(&mut self, peer: PeerId) -> Result<()> {
        let Some(remote) = self.remotes.get(peer) else {
            return Ok(());
        };
        let Some(socket) = &remote.dialer.attempt else {
            return Ok(());
        };
        let path = remote.dialer.current;
        let callee = Callee {
            name: remote.name,
            module: remote.dialer.paths[path].module,
        };
        self.serial += 1;
        let port = self.port_for(socket);
        let hello = Hello::new(&self.host, callee, self.index, port, self.serial);
        // An empty socket takes so few bytes whole, and one that is not up yet takes none.
        match writer::send(socket, hello.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => self.dial_failed(peer, &error),
            Ok(_) => {
                let welcome = hello.answer(&self.host, callee);
                if let Some(socket) = self.stop_dialing(peer) {
                    let origin = Origin::Dialed { path, welcome };
                    self.add_connection(peer, callee.module, socket, origin)?;
                }
            }
        }
        Ok(())
    }

    /// The port on which this module can be called back at the address that `socket` comes from.
    fn port_for(&self, socket: &Socket) -> u16 {
        let source = socket.local_addr().ok().and_then(|at| at.as_socket());
        let is_source = |at: &SocketAddr| source.is_some_and(|source| source.ip() == at.ip());
        self.acceptor
            .addresses()
            .find(is_source)
            .map_or(0, |at| at.port())
    }

    /// Ends the search, and returns the socket of the attempt that was under way.
    pub fn stop_dialing(&mut self, peer: PeerId) -> Option<Socket> {
        self.dialing.retain(|&other| other != peer);
        let dialer = &mut self.remote(peer).dialer;
        dialer.due = None;
        let socket = dialer.attempt.take()?;
        self.poller.remove(&socket);
        Some(socket)
    }

    /// Tells the detector of a failed attempt. Unless that gives the peer up, moves on to the next
    /// path, after a pause if all have failed.
    pub fn dial_failed(&mut self, peer: PeerId, error: &io::Error) {
        self.stop_dialing(peer);
        let (target, detector) = (self.target(peer), self.config.detector());
        let attempt = format!(
            "connecting from {} to {target}: {error}",
            self.interface().name
        );
        tracing::debug!(peer = peer.0, "{attempt}");
        let dialer = &mut self.remote(peer).dialer;
        let (failures, paths) = (&mut dialer.failures, dialer.paths.len());
        let is_refusal = error.kind() == io::ErrorKind::ConnectionRefused;
        failures.count += 1;
        failures.refusals_in_a_row = if is_refusal {
            failures.refusals_in_a_row + 1
        } else {
            0
        };
        let refused = is_refusal.then_some(Observation::Refused {
            address: &target,
            has_listened: dialer.paths[dialer.current].is_proven,
            is_last: failures.refusals_in_a_row >= paths,
        });
        let mut observations = refused
            .into_iter()
            .chain([Observation::Unanswered(&attempt)]);
        let now = Instant::now();
        let verdict =
            observations.find_map(|it| detector.observe(&mut failures.suspicion, it, now));
        let (count, is_resting) = (failures.count, dialer.rests_until.is_some());
        dialer.current = (dialer.current + 1) % paths;
        match verdict {
            // The loss of a peer that is resting has been reported, so only its end is news.
            Some(cause) if !is_resting || cause.kind() == ErrorKind::PeerLost => {
                self.give_up(peer, cause)
            }
            _ if is_resting && (verdict.is_some() || count >= paths) => {
                dialer.rest(detector.interval())
            }
            _ if is_resting || count % paths != 0 => self.set_due(peer, Duration::ZERO),
            _ => {
                let pause = FIRST_PAUSE * (1 << dialer.rounds());
                self.set_due(peer, pause);
            }
        }
    }

    fn set_due(&mut self, peer: PeerId, delay: Duration) {
        let detector = self.config.detector();
        let dialer = &mut self.remote(peer).dialer;
        let due = Instant::now() + delay.min(detector.time_left(&dialer.failures.suspicion));
        if dialer.due.replace(due).is_none() {
            self.dialing.push(peer);
        }
        self.pace.stir();
    }

    /// The dial that needs attention first, and when.
    pub fn next_dial(&self) -> Option<(Instant, PeerId)> {
        let due = |&peer| Some((self.remotes.get(peer)?.dialer.due?, peer));
        self.dialing.iter().filter_map(due).min()
    }

    /// The time that [`next_dial`](Self::next_dial) gave has come.
    pub fn dial_is_due(&mut self, peer: PeerId) -> Result<()> {
        if self.remote(peer).dialer.attempt.is_none() {
            return self.attempt(peer);
        }
        // This process may have been stopped while the connection came up.
        self.send_hello(peer)?;
        if self.remote(peer).dialer.attempt.is_some() {
            self.dial_failed(peer, &io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }

    /// The address of the path that is being tried.
    fn target(&mut self, peer: PeerId) -> SocketAddr {
        let dialer = &self.remote(peer).dialer;
        let handle = dialer.paths[dialer.current].target;
        self.address_of(handle)
    }

    pub fn address_of(&self, handle: Handle) -> SocketAddr {
        let address = self
            .av
            .address(handle)
            .and_then(mica_framework::kit::ip::wire::load);
        address.expect("a path's address stays in the av")
    }

    /// Replaces the paths to `peer`.
    pub fn set_paths(&mut self, peer: PeerId, paths: Vec<Path>) -> Result<()> {
        self.stop_dialing(peer);
        let dialer = Dialer {
            paths,
            ..Dialer::default()
        };
        let old = std::mem::replace(&mut self.remote(peer).dialer, dialer).paths;
        old.iter().try_for_each(|path| self.av.remove(path.target))
    }
}
