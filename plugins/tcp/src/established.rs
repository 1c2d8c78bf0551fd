//! Established connections: which one carries a peer's fragments, and what follows when one ends.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::Instant;

use mica_framework::btl::{Header, Inbox};
use mica_framework::{Error, ErrorKind, PeerId, Result, tracing};
use rustix::event::epoll::EventFlags;
use socket2::Socket;

use crate::burst::Burst;
use crate::connection::{Connection, Origin, Stage, Stall};
use crate::module::Tcp;
use crate::poller::Token;
use crate::reader::Reader;
use crate::remote::{Path, Remote, Standing};
use crate::wire::{Callee, Hello, Kind};
use crate::writer::Writer;

/// After this many connections in a row that come up and soon time out, the link counts as down.
const MOST_STALLS: u32 = 4;

impl Tcp {
    pub fn remote(&mut self, peer: PeerId) -> &mut Remote {
        self.remotes.get_or_insert_with(peer, Remote::default)
    }

    /// Lets a caller in, if its hello is genuine and new.
    pub fn admit(&mut self, socket: Socket, hello: Hello, inbox: &mut Inbox<'_>) -> Result<()> {
        let _span = tracing::debug_span!("accept", module = self.index).entered();
        let (name, module, serial) = (hello.name.get(), hello.module.get(), hello.serial.get());
        let me = Callee {
            name: self.host.job().name,
            module: self.index,
        };
        let is_genuine = hello.is_genuine(&self.host, me);
        let peer = is_genuine.then(|| self.host.identify(name)).flatten();
        let Some(peer) = peer.filter(|&peer| self.remote(peer).take_serial(module, serial)) else {
            tracing::info!("dropped a connection that is not from this job");
            return Ok(());
        };
        self.remote(peer).name = name;
        self.learn_path(peer, &socket, &hello)?;
        // A module dials again only when it has given up its last connection.
        let superseded = self.find(peer, |c| c.module == module && c.origin == Origin::Accepted);
        let crossed = self.find(peer, |c| c.module == module && c.origin != Origin::Accepted);

        let key = self.add_connection(peer, module, socket, Origin::Accepted)?;
        self.write(key, (Kind::Welcome, hello.answer(&self.host, me)), &[]);
        if let Some(old) = superseded {
            self.broke(old, io::ErrorKind::ConnectionReset.into(), inbox)?;
        }
        if let Some(own) = crossed.filter(|_| me.name > name)
            && self.connections[own].stage == Stage::Open
        {
            self.connections[own].stage = Stage::Moving;
            self.moving.push(own);
        }
        self.read(key, inbox).map(drop)
    }

    /// Notes that the caller listens where it says. That also tells when a peer has ended that
    /// this side never sent to.
    fn learn_path(&mut self, peer: PeerId, socket: &Socket, hello: &Hello) -> Result<()> {
        let ends = [socket.local_addr(), socket.peer_addr()].map(|at| at.ok()?.as_socket());
        let ([Some(here), Some(mut there)], 1..) = (ends, hello.port.get()) else {
            return Ok(());
        };
        there.set_port(hello.port.get());
        let stored = mica_framework::kit::ip::wire::store(there);
        if self.remote(peer).dialer.paths.is_empty() {
            let path = Path {
                target: self.av.insert(&stored)?,
                source: None,
                module: hello.module.get(),
                is_internal: here.ip() == there.ip(),
                is_proven: true,
            };
            return self.set_paths(peer, vec![path]);
        }
        let paths = self.remotes.get_mut(peer).map(|r| &mut r.dialer.paths);
        for path in paths.into_iter().flatten() {
            path.is_proven |= self.av.address(path.target) == Some(&stored);
        }
        Ok(())
    }

    fn find(&self, peer: PeerId, wanted: impl Fn(&Connection) -> bool) -> Option<usize> {
        let mut keys = self.remotes.get(peer)?.connections.iter().copied();
        keys.find(|&key| wanted(&self.connections[key]))
    }

    pub fn add_connection(
        &mut self,
        peer: PeerId,
        module: u16,
        socket: Socket,
        origin: Origin,
    ) -> Result<usize> {
        let key = self.connections.vacant_key();
        self.poller
            .add(&socket, Token::Connection(key), EventFlags::IN)?;
        let awaited = match origin {
            Origin::Dialed { welcome, .. } => Some(welcome),
            Origin::Accepted => None,
        };
        let is_dialed = awaited.is_some();
        tracing::debug!(
            peer = peer.0,
            is_dialed,
            "connected on {}",
            self.interface().name
        );
        self.connections.insert(Connection {
            socket,
            reader: Reader::new(peer, awaited),
            writer: Writer::default(),
            burst: Burst::default(),
            stage: Stage::Open,
            stall: Stall::default(),
            opened: Instant::now(),
            peer,
            module,
            origin,
            awaits_room: false,
        });
        // An attempt that has not written its hello means nothing to the peer yet.
        self.stop_dialing(peer);
        let remote = self.remote(peer);
        remote.connections.push(key);
        remote.sending.get_or_insert(key);
        remote.dialer.rests_until = None;
        if origin == Origin::Accepted {
            remote.dialer.succeeded();
            if matches!(&remote.standing, Standing::Leaving(why) if why.kind() != ErrorKind::PeerLost)
            {
                remote.standing = Standing::Present;
            }
        }
        self.pace.stir();
        Ok(key)
    }

    /// Writes a whole frame, or none of it.
    #[inline]
    pub fn write(&mut self, key: usize, frame: (Kind, Header), payload: &[u8]) -> bool {
        let Connection { socket, writer, .. } = &mut self.connections[key];
        let is_taken = writer.write(socket, &mut self.outgoing, frame, payload);
        self.watch_room(key);
        is_taken
    }

    /// The socket has room again.
    pub fn flush(&mut self, key: usize) {
        if let Some(Connection { socket, writer, .. }) = self.connections.get_mut(key) {
            writer.flush(socket, &mut self.outgoing);
            self.watch_room(key);
        }
    }

    /// Follows a write. Has epoll watch for room exactly while the writer waits for it.
    #[inline]
    pub fn watch_room(&mut self, key: usize) {
        if matches!(self.connections[key].stall, Stall::Drained) {
            self.begin_sending(key);
        }
        let connection = &self.connections[key];
        if connection.awaits_room == connection.writer.is_blocked() {
            return;
        }
        self.watch_all();
        let connection = &mut self.connections[key];
        connection.awaits_room ^= true;
        let mut interest = EventFlags::IN;
        if connection.awaits_room {
            interest |= EventFlags::OUT;
            self.blocked += 1;
        } else {
            self.blocked -= 1;
        }
        let changed = self
            .poller
            .change(&connection.socket, Token::Connection(key), interest);
        if let Err(error) = changed {
            self.failure = Some(error.into());
        }
    }

    /// Writes `Moved` on the connections that are making way, where there is room.
    pub fn continue_moves(&mut self) {
        let mut moving = std::mem::take(&mut self.moving);
        moving.retain(|&key| {
            let is_written = self.write(key, (Kind::Moved, Header::default()), &[]);
            if is_written {
                self.connections[key].stage = Stage::Moved;
            }
            !is_written
        });
        self.moving = moving;
    }

    /// Delivers what has arrived on a connection, and says whether anything happened.
    #[inline]
    pub fn read(&mut self, key: usize, inbox: &mut Inbox<'_>) -> Result<bool> {
        let Some(Connection { socket, reader, .. }) = self.connections.get_mut(key) else {
            return Ok(false);
        };
        let (was_proven, owed_ack) = (reader.is_proven(), reader.owes_ack);
        let outcome = reader.read(&*socket, &mut self.incoming, inbox);
        if let Ok(0) = outcome {
            return Ok(false);
        }
        let (is_welcomed, last_word) = (reader.is_proven() && !was_proven, reader.last_word);
        if reader.owes_ack {
            self.owe_ack(key, owed_ack);
        }
        self.pace.arrived(key);
        if is_welcomed {
            self.welcomed(key);
        }
        match (last_word, outcome) {
            (Some(Kind::Moved), _) => self.moved(key, inbox)?,
            (Some(_), _) => self.left(key),
            (None, Err(error)) => self.broke(key, error, inbox)?,
            (None, Ok(_)) => {}
        }
        Ok(true)
    }

    fn welcomed(&mut self, key: usize) {
        let Connection { peer, origin, .. } = self.connections[key];
        let dialer = &mut self.remote(peer).dialer;
        dialer.succeeded();
        if let Origin::Dialed { path, .. } = origin
            && let Some(path) = dialer.paths.get_mut(path)
        {
            path.is_proven = true;
        }
    }

    /// The peer has written its last frame here, and goes on elsewhere.
    fn moved(&mut self, key: usize, inbox: &mut Inbox<'_>) -> Result<()> {
        let Connection { peer, stage, .. } = self.connections[key];
        if stage != Stage::Moved {
            if self.remote(peer).sending == Some(key) {
                // The connection that it is moving to has broken on this side.
                return self.broke(key, io::ErrorKind::ConnectionAborted.into(), inbox);
            }
            self.write(key, (Kind::Moved, Header::default()), &[]);
        }
        self.remove(key);
        Ok(())
    }

    fn left(&mut self, key: usize) {
        let peer = self.connections[key].peer;
        self.remove(key);
        self.give_up(peer, Error::peer_lost("it has closed its connections"));
    }

    pub fn broke(&mut self, key: usize, error: io::Error, inbox: &mut Inbox<'_>) -> Result<()> {
        let Connection {
            peer,
            ref reader,
            opened,
            ..
        } = self.connections[key];
        let was_brief = opened.elapsed() < 2 * self.config.stall_limit();
        let was_proven = reader.is_proven();
        let was_sending = self.remote(peer).sending == Some(key);
        // A failed write takes the socket's error, and leaves the reader a plain end.
        let error = self.remove(key).unwrap_or(error);
        let name = &self.interface().name;
        let cause = Error::failed(match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("the connection on {name} was closed"),
            _ => format!("the connection on {name} broke: {error}"),
        });
        let remote = self.remote(peer);
        if !was_sending || matches!(remote.standing, Standing::Leaving(_) | Standing::Lost) {
            return Ok(());
        }
        tracing::info!("{cause} (peer {})", peer.0);
        inbox.interrupted(peer, cause);
        if remote.sending.is_some() || remote.dialer.paths.is_empty() {
            return Ok(());
        }
        let is_stall = was_brief && error.kind() == io::ErrorKind::TimedOut;
        remote.stalls = if is_stall { remote.stalls + 1 } else { 0 };
        if remote.stalls >= MOST_STALLS {
            let cause = format_args!(
                "connections on {} come up and then carry no data; a switch or tunnel on the way \
                 may have a smaller MTU than the hosts",
                self.interface().name
            );
            self.give_up(peer, Error::unreachable(cause));
            return Ok(());
        }
        // The peer's host did answer the dial, so that is no step toward giving up.
        if was_proven || error.kind() == io::ErrorKind::TimedOut {
            remote.dialer.succeeded();
            return self.dial(peer);
        }
        self.dial_failed(peer, &error);
        Ok(())
    }

    /// Closes a connection, and returns why writing to it failed, if it did.
    fn remove(&mut self, key: usize) -> Option<io::Error> {
        let connection = self.connections.remove(key);
        self.unwatched.take_if(|unwatched| *unwatched == key);
        self.poller.remove(&connection.socket);
        // The peer must see the end even if a forked child holds the socket.
        connection.socket.shutdown(Shutdown::Both).ok();
        self.blocked -= usize::from(connection.awaits_room);
        self.moving.retain(|&other| other != key);
        let remote = self.remote(connection.peer);
        remote.connections.retain(|&other| other != key);
        if remote.sending == Some(key) {
            remote.sending = remote.connections.last().copied();
        }
        connection.writer.close(&mut self.outgoing)
    }

    pub fn give_up(&mut self, peer: PeerId, cause: Error) {
        self.stop_dialing(peer);
        let remote = self.remote(peer);
        if matches!(remote.standing, Standing::Present) {
            tracing::info!(peer = peer.0, "giving up: {cause}");
            remote.standing = Standing::Leaving(cause);
            self.leaving.push(peer);
            self.pace.hurry();
        }
    }

    /// Drops all that is known of a peer.
    pub fn forget_peer(&mut self, peer: PeerId) -> Result<()> {
        while let Some(key) = self.find(peer, |_| true) {
            self.remove(key);
        }
        let released = self.set_paths(peer, Vec::new());
        self.leaving.retain(|&other| other != peer);
        self.remotes.remove(peer);
        released
    }

    /// Reports the peers that were given up and have no connection left, and counts them.
    pub fn report_losses(&mut self, inbox: &mut Inbox<'_>) -> usize {
        let (before, rest) = (self.leaving.len(), self.config.stall_limit());
        self.leaving.retain(|&peer| {
            let remote = self.remotes.get_or_insert_with(peer, Remote::default);
            let Standing::Leaving(cause) = &remote.standing else {
                return false;
            };
            if remote.connections.is_empty() {
                inbox.lost(peer, cause.clone());
                if cause.kind() == ErrorKind::PeerLost {
                    remote.standing = Standing::Lost;
                } else {
                    inbox.interrupted(peer, cause.clone());
                    remote.dialer.rest(rest);
                    remote.standing = Standing::Present;
                }
            }
            !remote.connections.is_empty()
        });
        before - self.leaving.len()
    }

    /// Whether [`report_losses`](Self::report_losses) has something to report.
    pub fn has_losses(&self) -> bool {
        let is_drained = |&peer| self.find(peer, |_| true).is_none();
        self.leaving.iter().any(is_drained)
    }

    /// The addresses of `peer` that are known to be its own.
    pub fn proven_addresses(&self, peer: PeerId) -> Vec<SocketAddr> {
        let paths = self.remotes.get(peer).map_or(&[][..], |r| &r.dialer.paths);
        let proven = paths.iter().filter(|path| path.is_proven);
        proven.map(|path| self.address_of(path.target)).collect()
    }
}
