//! What a module keeps for each authenticated connection.

use std::time::Instant;

use mica_framework::PeerId;
use mica_framework::btl::Header;
use socket2::Socket;

use crate::burst::Burst;
use crate::reader::Reader;
use crate::writer::Writer;

/// Which side made a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Accepted,
    Dialed { path: usize, welcome: Header },
}

/// How far a connection is in making way for another.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Open,
    /// `Moved` is to be written when there is room.
    Moving,
    /// `Moved` is written, and the peer's is awaited.
    Moved,
}

pub struct Connection {
    pub socket: Socket,
    pub reader: Reader,
    pub writer: Writer,
    pub burst: Burst,
    pub stage: Stage,
    pub stall: Stall,
    pub opened: Instant,
    pub peer: PeerId,
    /// The index of the peer's module.
    pub module: u16,
    pub origin: Origin,
    /// Epoll is watching for room to write.
    pub awaits_room: bool,
}

/// What is known of a connection's sending.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stall {
    /// The peer has acknowledged everything.
    #[default]
    Drained,
    /// It has not, or that has not been checked since the last write.
    Sending,
    /// The peer has no room, and the socket has no timeout. With the time from which a probe has
    /// gone unanswered, if one has.
    Closed(Option<Instant>),
}
