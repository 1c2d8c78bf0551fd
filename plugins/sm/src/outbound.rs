//! The fifos that this rank writes.

use std::os::fd::AsFd;
use std::time::Duration;

use mica_framework::SharedMemory;
use mica_framework::btl::prelude::*;
use mica_framework::fifo::{Armed, Pushed, WriterModule};
use mica_framework::kit::fd_passing::{Link, Notice};

use crate::board::Board;
use crate::memory;
use crate::sockets::{Socket, Sockets};

const RETRY_OFFER: Duration = Duration::from_millis(1);

/// A fifo that its reader has been offered.
struct Channel {
    writer: WriterModule,
    memory: SharedMemory,
    link: Link,
    /// The reader's board and this fifo's slot on it, once the reader has answered.
    board: Option<(Board, usize)>,
    is_listed_as_full: bool,
}

impl Channel {
    #[cold]
    fn wake_reader(&self) {
        if self
            .board
            .as_ref()
            .is_none_or(|(board, slot)| board.mark(*slot))
        {
            self.link.ring();
        }
    }
}

pub struct Outbound {
    host: Host,
    fifo_size: usize,
    channels: PeerMap<Channel>,
    /// Peers whose fifo has refused a fragment.
    full: Vec<PeerId>,
    /// Peers to which the kernel would not carry an offer yet, with their names and addresses.
    postponed: Vec<(PeerId, u64, Vec<u8>)>,
    /// Peers whose fifo is new, for the module to pair.
    pub opened: Vec<PeerId>,
}

impl Outbound {
    pub fn new(host: &Host, fifo_size: usize) -> Self {
        let (channels, full, postponed) = Default::default();
        Self {
            host: host.clone(),
            fifo_size,
            channels,
            full,
            postponed,
            opened: Vec::new(),
        }
    }

    pub fn connect(&mut self, peer: &Peer, address: &[u8], sockets: &Sockets) -> Result<()> {
        self.offer(peer.id, peer.name, address, sockets)
    }

    /// Makes a fifo and passes it to the peer, or postpones that.
    fn offer(&mut self, peer: PeerId, name: u64, address: &[u8], sockets: &Sockets) -> Result<()> {
        if let Some(link) = Link::dial(&sockets.listener, address)? {
            let (memory, fd) = memory::create(self.fifo_size)?;
            let writer = memory::writer(&self.host, &memory)?;
            if link.offer(&self.host, name, 0, fd.as_fd())? {
                sockets.watch(&link, Socket::Outbound(peer))?;
                self.channels.insert(
                    peer,
                    Channel {
                        writer,
                        memory,
                        link,
                        board: None,
                        is_listed_as_full: false,
                    },
                );
                self.opened.push(peer);
                tracing::debug!("passed a fifo to peer {}", peer.0);
                return Ok(());
            }
        }
        self.postponed.push((peer, name, address.to_vec()));
        Ok(())
    }

    /// Returns how many offers have been settled.
    pub fn retry_offers(&mut self, sockets: &Sockets, inbox: &mut Inbox<'_>) -> usize {
        let postponed = std::mem::take(&mut self.postponed);
        for (peer, name, address) in &postponed {
            if let Err(cause) = self.offer(*peer, *name, address, sockets) {
                inbox.lost(*peer, cause);
            }
        }
        postponed.len() - self.postponed.len()
    }

    /// Lets `push` write to the peer's fifo. `None` if it declines.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: PeerId,
        push: impl FnOnce(&mut WriterModule) -> Option<Pushed>,
    ) -> Option<Sent> {
        let Some(channel) = self.channels.get_mut(to) else {
            return Some(Sent::Connecting);
        };
        Some(match push(&mut channel.writer)? {
            Pushed::Yes => Sent::Yes,
            Pushed::WakePeer => {
                channel.wake_reader();
                Sent::Yes
            }
            Pushed::Full | Pushed::Closed => {
                if !std::mem::replace(&mut channel.is_listed_as_full, true) {
                    self.full.push(to);
                }
                Sent::Full
            }
        })
    }

    /// The writer to a peer, and its memory.
    pub fn end(&mut self, to: PeerId) -> Option<(&mut WriterModule, &SharedMemory)> {
        let channel = self.channels.get_mut(to)?;
        Some((&mut channel.writer, &channel.memory))
    }

    /// Reads what the peer has sent back on the link. False if it has closed.
    pub fn read_link(&mut self, peer: PeerId) -> Result<bool> {
        let Some(channel) = self.channels.get_mut(peer) else {
            return Ok(true);
        };
        while let Some(notice) = channel.link.notice(&self.host)? {
            match notice {
                Notice::Offer { note, memory, .. } => {
                    let slot = note as usize;
                    channel.board = Board::attach(memory, slot).ok().map(|board| (board, slot));
                }
                Notice::Ring => {}
                Notice::Closed => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Arms the fifos that are full. The reader rings the link when it has made room.
    pub fn before_sleep(&mut self, wait: &mut WaitSet) {
        if !self.postponed.is_empty() {
            wait.within(RETRY_OFFER);
        }
        self.full.retain(|&peer| {
            let Some(channel) = self.channels.get_mut(peer) else {
                return false;
            };
            match channel.writer.arm() {
                Armed::Ready => {
                    channel.writer.disarm();
                    channel.is_listed_as_full = false;
                    wait.ready();
                }
                Armed::Polled => wait.poll(),
                Armed::Doorbell | Armed::Closed => {}
            }
            channel.is_listed_as_full
        });
    }

    pub fn link(&self, peer: PeerId) -> Option<&Link> {
        self.channels.get(peer).map(|channel| &channel.link)
    }

    pub fn forget(&mut self, peer: PeerId, sockets: &Sockets) {
        self.postponed.retain(|it| it.0 != peer);
        if let Some(channel) = self.channels.remove(peer) {
            sockets.unwatch(&channel.link);
        }
    }
}
