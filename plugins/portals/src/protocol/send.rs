//! The sender's side.

use std::collections::VecDeque;

use mica_framework::Span;
use mica_framework::mtl::prelude::*;
use mica_plugin_support::{FlatSend, Remains};

use super::{Protocol, Request};
use crate::network::{Entry, Network, Source, Token};
use crate::wire::{Form, Signal};

pub const PROTOCOL_NAMES: [&str; 3] = ["copy_block", "user_buffer", "get"];
const COPY_BLOCK: usize = 0;
const USER_BUFFER: usize = 1;
const GET: usize = 2;

/// Puts that may be under way to one peer.
const WINDOW: usize = 64;

pub struct Send {
    pub to: Envelope,
    len: usize,
    /// `None` once it has completed, which a copied send does at once.
    pub flat: Option<FlatSend>,
    way: Way,
    is_accepted: bool,
}

#[derive(Clone, Copy)]
enum Way {
    Block(usize),
    UserBuffer,
    /// A long message, in the order of its steps.
    Unexposed,
    Exposing(u16, Entry),
    Exposed(u16, Entry),
    Fetched,
}

/// How many puts may be under way.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Pace {
    #[default]
    One,
    /// Told `Go`. A put that is still under way may have been refused before that.
    Starting,
    Stream,
    Stopping,
}

/// The sends to one peer that it has not accepted.
#[derive(Default)]
pub struct Lane {
    queue: VecDeque<Token>,
    /// Puts that are under way or were refused, oldest first.
    put: VecDeque<Token>,
    refused: usize,
    pace: Pace,
    /// It was refused, and waits for [`Protocol::resume`].
    is_paused: bool,
}

impl Lane {
    fn may_put(&self) -> bool {
        let window = match self.pace {
            Pace::Stream => WINDOW,
            Pace::One => 1,
            Pace::Starting | Pace::Stopping => 0,
        };
        self.put.len() < window && self.refused == 0 && !self.is_paused
    }
}

impl Send {
    fn span(&self) -> Span {
        let bytes = self.flat.as_ref().map_or(&[][..], FlatSend::message);
        // SAFETY: the request keeps these bytes until the interface has let go of them.
        unsafe { Span::new(bytes.as_ptr(), bytes.len()) }
    }
}

impl<N: Network> Protocol<N> {
    /// Sends a short message by way of a block, if one is free.
    pub fn try_send(&mut self, to: &Envelope, message: &[u8]) -> Result<bool> {
        self.copy_and_send(to, message.len(), |block| block.copy_from_slice(message))
    }

    fn copy_and_send(
        &mut self,
        to: &Envelope,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool> {
        if len > self.config.eager_limit.0 || self.losses.get(to.peer).is_some() {
            return Ok(false);
        }
        let Some(block) = self.free_blocks.pop() else {
            return Ok(false);
        };
        fill(&mut self.network.block(block)[..len]);
        self.traffic.count(to.peer, COPY_BLOCK, len);
        let way = Way::Block(block);
        self.enqueue(Send {
            to: *to,
            len,
            flat: None,
            way,
            is_accepted: false,
        })?;
        Ok(true)
    }

    pub fn send(&mut self, handle: Outgoing) -> Result<()> {
        let (to, len, longest) = (
            handle.envelope(),
            handle.size(),
            self.longest.min(Form::LONGEST),
        );
        let is_short = handle.mode() == SendMode::Standard && len <= self.config.eager_limit.0;
        if let Some(loss) = self.losses.get(to.peer) {
            handle.fail(loss.clone());
        } else if len > longest {
            handle.fail(Error::invalid(format_args!(
                "a message of {len} bytes is longer than the {longest} that this Portals interface carries"
            )));
        } else if is_short && self.copy_and_send(&to, len, |block| handle.read(0, block))? {
            handle.complete();
        } else {
            let (way, protocol) = if is_short {
                (Way::UserBuffer, USER_BUFFER)
            } else {
                (Way::Unexposed, GET)
            };
            self.traffic.count(to.peer, protocol, len);
            self.enqueue(Send {
                to,
                len,
                flat: Some(FlatSend::new(handle)),
                way,
                is_accepted: false,
            })?;
        }
        Ok(())
    }

    fn enqueue(&mut self, send: Send) -> Result<()> {
        let peer = send.to.peer;
        let token = self.requests.insert(Request::Send(send));
        self.lanes
            .get_or_insert_with(peer, Lane::default)
            .queue
            .push_back(token);
        self.start_puts(peer)?;
        self.note_queue(peer);
        Ok(())
    }

    fn note_queue(&mut self, peer: PeerId) {
        if self
            .lanes
            .get(peer)
            .is_some_and(|lane| !lane.queue.is_empty())
            && !self.queued.contains(&peer)
        {
            self.queued.push(peer);
        }
    }

    /// Returns how many puts have started.
    pub(super) fn start_queued_sends(&mut self) -> Result<usize> {
        let before = self.puts;
        for index in 0..self.queued.len() {
            self.start_puts(self.queued[index])?;
        }
        self.queued.retain(|&peer| {
            self.lanes
                .get(peer)
                .is_some_and(|lane| !lane.queue.is_empty())
        });
        Ok(self.puts - before)
    }

    fn start_puts(&mut self, peer: PeerId) -> Result<()> {
        let Some(lane) = self.lanes.get_mut(peer) else {
            return Ok(());
        };
        while let Some(&token) = lane.queue.front()
            && let Request::Send(send) = &mut self.requests[token]
            && lane.may_put()
            && self.puts < self.config.depth
        {
            let (form, source) = match send.way {
                Way::Block(block) => (Form::Short, Source::Block(block, send.len)),
                Way::UserBuffer => (Form::Short, Source::Memory(send.span())),
                Way::Exposed(key, _) => (
                    Form::Long { len: send.len, key },
                    Source::Memory(send.span().part(0, 0)),
                ),
                Way::Unexposed if self.keys.len() < self.config.depth => {
                    let key = self.keys.vacant_key() as u16;
                    // SAFETY: the request keeps its bytes until they are fetched or unlinked.
                    let exposed = unsafe { self.network.expose(peer, key, send.span(), token)? };
                    if let Some(entry) = exposed {
                        self.keys.insert(());
                        send.way = Way::Exposing(key, entry);
                    }
                    break;
                }
                Way::Unexposed | Way::Exposing(..) | Way::Fetched => break,
            };
            // SAFETY: the request keeps its bytes until the put has been accepted.
            if !unsafe { self.network.put(&send.to, form, source, token)? } {
                break;
            }
            lane.queue.pop_front();
            lane.put.push_back(token);
            self.puts += 1;
        }
        Ok(())
    }

    /// Lets refused puts be made again. The caller's clock sets the pace of retries.
    pub fn resume(&mut self) {
        for &peer in &self.queued {
            self.lanes
                .get_mut(peer)
                .into_iter()
                .for_each(|lane| lane.is_paused = false);
        }
    }

    pub(super) fn on_answer(&mut self, token: Token, is_accepted: bool) {
        let Some(Request::Send(send)) = self.requests.get_mut(token) else {
            return;
        };
        let peer = send.to.peer;
        let Some(lane) = self.lanes.get_mut(peer) else {
            return;
        };
        if is_accepted {
            lane.put.retain(|&put| put != token);
            self.puts -= 1;
            send.is_accepted = true;
            self.complete_if_done(token);
        } else {
            lane.refused += 1;
            self.repeats += 1;
        }
        self.settle(peer);
    }

    pub(super) fn on_pace_signal(&mut self, from: PeerId, signal: Signal) {
        let lane = self.lanes.get_or_insert_with(from, Lane::default);
        match signal {
            Signal::Go => lane.pace = Pace::Starting,
            Signal::Stop => lane.pace = Pace::Stopping,
            Signal::Ping | Signal::Stopped => {}
        }
        self.settle(from);
    }

    /// Takes the steps that wait until no put is under way.
    fn settle(&mut self, peer: PeerId) {
        let Some(lane) = self
            .lanes
            .get_mut(peer)
            .filter(|lane| lane.put.len() == lane.refused)
        else {
            return;
        };
        lane.is_paused |= lane.refused > 0;
        self.puts -= std::mem::take(&mut lane.refused);
        while let Some(token) = lane.put.pop_back() {
            lane.queue.push_front(token);
        }
        match lane.pace {
            Pace::Starting => lane.pace = Pace::Stream,
            Pace::Stopping => {
                lane.pace = Pace::One;
                self.signals.push_back((peer, Signal::Stopped));
            }
            Pace::One | Pace::Stream => {}
        }
        self.note_queue(peer);
    }

    pub(super) fn on_exposed(&mut self, token: Token) {
        if let Some(Request::Send(send)) = self.requests.get_mut(token)
            && let Way::Exposing(key, entry) = send.way
        {
            send.way = Way::Exposed(key, entry);
        }
    }

    pub(super) fn on_fetched(&mut self, token: Token) {
        if let Some(Request::Send(send)) = self.requests.get_mut(token)
            && let Way::Exposed(key, _) = send.way
        {
            self.keys.remove(key.into());
            send.way = Way::Fetched;
            self.complete_if_done(token);
        }
    }

    fn complete_if_done(&mut self, token: Token) {
        if let Request::Send(Send {
            is_accepted: true,
            way: Way::Block(_) | Way::UserBuffer | Way::Fetched,
            ..
        }) = self.requests[token]
            && let Request::Send(send) = self.requests.remove(token)
        {
            if let Way::Block(block) = send.way {
                self.free_blocks.push(block);
            }
            if let Some(flat) = send.flat {
                flat.into_handle().complete();
            }
        }
    }

    /// Only a send that the interface does not have can be cancelled.
    pub(super) fn cancel_send(&mut self, token: Token) {
        if let Request::Send(Send {
            to,
            way: Way::UserBuffer | Way::Unexposed,
            ..
        }) = self.requests[token]
            && let Some(lane) = self.lanes.get_mut(to.peer)
            && let Some(position) = lane.queue.iter().position(|&queued| queued == token)
            && let Request::Send(send) = self.requests.remove(token)
        {
            lane.queue.remove(position);
            lane.is_paused = false;
            if let Some(flat) = send.flat {
                flat.into_handle().cancelled();
            }
        }
    }

    pub(super) fn fail_sends(&mut self, peer: PeerId, loss: &Error) {
        self.puts -= self.lanes.remove(peer).map_or(0, |lane| lane.put.len());
        for (_, request) in &mut self.requests {
            let Request::Send(send) = request else {
                continue;
            };
            if send.to.peer != peer {
                continue;
            }
            match send.way {
                Way::Block(block) => self.free_blocks.push(block),
                Way::Exposing(key, entry) | Way::Exposed(key, entry) => {
                    self.network.unlink(entry);
                    self.keys.remove(key.into());
                }
                Way::UserBuffer | Way::Unexposed | Way::Fetched => {}
            }
            let remains = send.flat.take().map(|flat| flat.abandon(loss.clone()));
            *request = Request::Abandoned {
                _remains: remains.unwrap_or(Remains::NONE),
            };
        }
    }
}
