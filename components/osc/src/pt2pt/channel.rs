//! How one window sends to its members.

use std::sync::Arc;

use mica_datatype::{Rank, Result};
use mica_engine::{Drive, Engine, Envelope, PeerId};

use super::completion::Completion;
use super::dispatcher::Dispatcher;
use super::transfer::{Transfer, yield_now};
use super::wire::{self, Class, Header, Signal, WindowId};

/// Where a member receives for this window.
#[derive(Clone, Copy)]
pub struct Address {
    pub peer: PeerId,
    pub context: u32,
    pub window: WindowId,
}

pub struct Channel {
    pub dispatcher: Arc<Dispatcher>,
    pub rank: Rank,
    pub members: Box<[Address]>,
}

impl Channel {
    #[inline]
    pub fn engine(&self) -> &Engine {
        &self.dispatcher.engine
    }

    pub fn id(&self) -> WindowId {
        self.members[self.rank as usize].window
    }

    /// Starts a batch for `to` in `message`.
    pub fn begin(&self, to: Rank, class: Class, message: &mut Vec<u8>) {
        let header = Header {
            window: self.members[to as usize].window,
            source: self.rank as u32,
            class,
        };
        message.clear();
        wire::emit(&header, message);
    }

    /// Sends a batch without waiting. If it cannot leave at once, a copy does so later. If that
    /// fails, the peer counts as lost.
    pub fn send(&self, to: Rank, message: &[u8]) -> Option<Completion> {
        let to = self.envelope(to, |_| wire::BATCH);
        if self.engine().try_send(to, message) {
            return None;
        }
        let send = Transfer::owning(message.to_vec()).send(self.engine(), to);
        let dispatcher = self.dispatcher.clone();
        Some(self.spawn(async move {
            if let Err(cause) = send.wait(&dispatcher.engine).await {
                // The sender may still hold its window's lock.
                yield_now().await;
                dispatcher.fail(Some(to.peer), &cause.into());
            }
            Ok(())
        }))
    }

    pub fn signal(&self, to: Rank, signal: Signal) {
        let mut message = Vec::with_capacity(32);
        self.begin(to, Class::Signal, &mut message);
        wire::emit(&signal, &mut message);
        self.send(to, &message);
    }

    /// Runs `work` as part of progress, also while the program computes.
    pub fn spawn(&self, work: impl Future<Output = Result<()>> + Send + 'static) -> Completion {
        let (completion, completer) = Completion::new();
        let task = async move { completer.finish(work.await) };
        self.engine().spawn(task, Drive::Always);
        completion
    }

    /// Of a message to `rank`, with the `tag` of its name for the window.
    pub fn envelope(&self, rank: Rank, tag: fn(WindowId) -> i32) -> Envelope {
        let Address {
            peer,
            context,
            window,
        } = self.members[rank as usize];
        let tag = tag(window);
        Envelope { context, peer, tag }
    }

    /// Of a message from `rank`, with the `tag` of this process's name for the window.
    pub fn pattern(&self, rank: Rank, tag: fn(WindowId) -> i32) -> Envelope {
        Envelope {
            peer: self.members[rank as usize].peer,
            ..self.envelope(self.rank, tag)
        }
    }
}
