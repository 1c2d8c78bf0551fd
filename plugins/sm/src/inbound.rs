//! The fifos that this rank reads. Only the busy ones are polled.

use std::os::fd::{AsFd, OwnedFd};

use mica_framework::SharedMemory;
use mica_framework::btl::prelude::*;
use mica_framework::fifo::{Armed, ReaderModule};
use mica_framework::kit::fd_passing::{Link, Notice};
use slab::Slab;

use crate::board::{self, Board};
use crate::memory;
use crate::sockets::{Socket, Sockets};

/// A fifo comes to rest after this many looks at the sockets with no entry: a few milliseconds.
const LOOKS_UNTIL_REST: u32 = 32;

/// How often a waiter looks in each round. A round takes far longer than a look, and half of it would
/// be added to every message's latency.
const LOOKS_AT_ONLY_FIFO: u32 = 6;

/// An accepted link. Its index is its slot on the board.
struct Channel {
    link: Link,
    /// `None` until its offer has come.
    peer: Option<PeerId>,
    /// The fifo, while it is armed and not polled.
    resting: Option<Source>,
}

struct Source {
    reader: ReaderModule,
    peer: PeerId,
    slot: usize,
    idle_looks: u32,
    /// Until it is paired: its memory, and the name of its writer.
    unpaired: Option<(SharedMemory, u64)>,
}

pub struct Inbound {
    host: Host,
    board: Board,
    board_fd: OwnedFd,
    channels: Slab<Channel>,
    busy: Vec<Source>,
    /// A peer whose fifo cannot be read any further.
    pub corrupt: Option<PeerId>,
    /// Peers whose fifo is new, for the module to pair.
    pub opened: Vec<PeerId>,
}

impl Inbound {
    pub fn new(host: &Host) -> Result<Self> {
        let (board, board_fd) = Board::create()?;
        Ok(Self {
            host: host.clone(),
            board,
            board_fd,
            channels: Slab::new(),
            busy: Vec::new(),
            corrupt: None,
            opened: Vec::new(),
        })
    }

    /// Delivers from the busy fifos, and returns how many entries that was.
    #[inline(always)]
    pub fn poll(&mut self, inbox: &mut Inbox<'_>) -> usize {
        self.look(1, inbox)
    }

    /// Like [`poll`](Self::poll), for a caller that waits.
    #[inline(always)]
    pub fn spin(&mut self, inbox: &mut Inbox<'_>) -> usize {
        self.look(LOOKS_AT_ONLY_FIFO, inbox)
    }

    #[inline(always)]
    fn look(&mut self, looks_at_only: u32, inbox: &mut Inbox<'_>) -> usize {
        if self.board.has_marks(self.channels.capacity()) {
            self.rouse_marked();
        }
        let looks = if self.busy.len() == 1 {
            looks_at_only
        } else {
            1
        };
        let mut entries = 0;
        for source in &mut self.busy {
            let mut drains = (0..looks).map(|look| {
                if look > 0 {
                    // Loads that pile up on a line delay the writer that wants it.
                    std::hint::spin_loop();
                }
                source.reader.drain(source.peer, inbox)
            });
            if let Some(drained) = drains.find(|drained| drained.entries > 0 || drained.corrupt) {
                entries += drained.entries as usize;
                source.idle_looks = 0;

                if drained.wake_peer {
                    self.channels[source.slot].link.ring();
                }
                if drained.corrupt {
                    self.corrupt = Some(source.peer);
                }
            }
        }
        entries
    }

    #[cold]
    fn rouse_marked(&mut self) {
        let (channels, busy) = (&mut self.channels, &mut self.busy);
        self.board
            .take_marks(channels.capacity(), |slot| rouse(channels, busy, slot));
    }

    /// Takes the links that wait. `gone` gains the peers whose link has closed.
    pub fn accept(&mut self, sockets: &Sockets, gone: &mut Vec<(PeerId, Error)>) -> Result<()> {
        while let Some(link) = sockets.listener.accept()? {
            sockets.watch(&link, Socket::Inbound(self.channels.vacant_key() as u32))?;
            self.channels.insert(Channel {
                link,
                peer: None,
                resting: None,
            });
        }
        let unknown = self
            .channels
            .iter()
            .filter(|(_, channel)| channel.peer.is_none());
        let unknown: Vec<_> = unknown.map(|(slot, _)| slot).collect();
        unknown
            .into_iter()
            .try_for_each(|slot| self.read_link(slot, sockets, gone))
    }

    pub fn read_link(
        &mut self,
        slot: usize,
        sockets: &Sockets,
        gone: &mut Vec<(PeerId, Error)>,
    ) -> Result<()> {
        while let Some(channel) = self.channels.get(slot) {
            match (channel.link.notice(&self.host)?, channel.peer) {
                (None, _) => break,
                (Some(Notice::Ring), _) => rouse(&mut self.channels, &mut self.busy, slot),
                (
                    Some(Notice::Offer {
                        from, name, memory, ..
                    }),
                    None,
                ) => {
                    if let Err(cause) = self.attach(slot, from, name, memory) {
                        sockets.unwatch(self.channels.remove(slot).link);
                        gone.push((from, cause));
                    }
                }
                (Some(_), Some(peer)) => {
                    gone.push((peer, ended()));
                    break;
                }
                (Some(Notice::Closed), None) => sockets.unwatch(self.channels.remove(slot).link),
            }
        }
        Ok(())
    }

    fn attach(&mut self, slot: usize, peer: PeerId, name: u64, memory: OwnedFd) -> Result<()> {
        let memory = SharedMemory::attach(memory)?;
        let reader = memory::reader(&self.host, &memory)?;
        tracing::debug!("accepted a fifo from peer {}", peer.0);
        self.opened.push(peer);
        self.busy.push(Source {
            reader,
            peer,
            slot,
            idle_looks: 0,
            unpaired: Some((memory, name)),
        });
        let channel = &mut self.channels[slot];
        channel.peer = Some(peer);
        if slot < board::SLOTS {
            // A writer that never gets the board rings the doorbell instead.
            let _ = channel
                .link
                .offer(&self.host, name, slot as u64, self.board_fd.as_fd());
        }
        Ok(())
    }

    /// The reader from a peer, its memory and the peer's name. It gives them only once.
    pub fn take_unpaired(
        &mut self,
        peer: PeerId,
    ) -> Option<(&mut ReaderModule, SharedMemory, u64)> {
        let resting = self
            .channels
            .iter_mut()
            .filter_map(|(_, it)| it.resting.as_mut());
        let source = self
            .busy
            .iter_mut()
            .chain(resting)
            .find(|it| it.peer == peer)?;
        let (memory, name) = source.unpaired.take()?;
        Some((&mut source.reader, memory, name))
    }

    /// Stops polling the fifos that have been idle for long.
    pub fn rest_idle_fifos(&mut self) {
        self.busy
            .iter_mut()
            .for_each(|source| source.idle_looks = source.idle_looks.saturating_add(1));
        self.rest(LOOKS_UNTIL_REST, |_| ());
    }

    pub fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.rest(0, |armed| {
            if armed == Armed::Ready {
                wait.ready()
            } else {
                wait.poll()
            }
        });
        if !self.board.fall_asleep(self.channels.capacity()) {
            wait.ready();
        }
    }

    pub fn after_sleep(&self) {
        self.board.wake_up();
    }

    /// Arms the fifos that have been idle for `looks`, and tells `stays` of each that cannot rest.
    fn rest(&mut self, looks: u32, mut stays: impl FnMut(Armed)) {
        let comes_to_rest = |source: &mut Source| {
            source.idle_looks >= looks
                && match source.reader.arm() {
                    Armed::Doorbell | Armed::Closed => true,
                    armed @ (Armed::Ready | Armed::Polled) => {
                        source.reader.disarm();
                        stays(armed);
                        false
                    }
                }
        };
        for source in self.busy.extract_if(.., comes_to_rest) {
            let slot = source.slot;
            self.channels[slot].resting = Some(source);
        }
    }

    /// Delivers what a peer that has gone left in its fifo, and forgets that.
    pub fn forget(&mut self, peer: PeerId, sockets: &Sockets, inbox: &mut Inbox<'_>) {
        let Some((slot, _)) = self
            .channels
            .iter()
            .find(|(_, channel)| channel.peer == Some(peer))
        else {
            return;
        };
        rouse(&mut self.channels, &mut self.busy, slot);
        for mut source in self.busy.extract_if(.., |source| source.slot == slot) {
            loop {
                let drained = source.reader.drain(peer, inbox);
                // A reader may hold off from an entry for a moment, which only `arm` reveals.
                if drained.corrupt || drained.entries == 0 && source.reader.arm() != Armed::Ready {
                    break;
                }
            }
        }
        sockets.unwatch(self.channels.remove(slot).link);
    }
}

pub fn ended() -> Error {
    Error::peer_lost("it has ended")
}

#[cold]
fn rouse(channels: &mut Slab<Channel>, busy: &mut Vec<Source>, slot: usize) {
    if let Some(mut source) = channels
        .get_mut(slot)
        .and_then(|channel| channel.resting.take())
    {
        source.reader.disarm();
        busy.push(Source {
            idle_looks: 0,
            ..source
        });
    }
}
