//! The events by which a program learns of peers that join and are lost.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use mica_framework::{Error, PeerId};

use crate::threads::lock;

/// A change in the engine's peers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PeerEvent {
    /// A process outside the job has become a peer, at the wish of either side.
    Joined(PeerId),
    /// A peer has ended or gone silent. One that never got as far as joining can be lost too.
    Lost(PeerId, Error),
}

/// The events since [`Engine::peer_events`](crate::Engine::peer_events), oldest first. They are
/// kept until they are taken, or this is dropped.
pub struct PeerEvents(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    events: VecDeque<PeerEvent>,
    waker: Option<Waker>,
    is_closed: bool,
}

impl PeerEvents {
    /// The next event, if there is one yet.
    pub fn try_next(&self) -> Option<PeerEvent> {
        lock(&self.0).events.pop_front()
    }

    /// The next event, or `None` once the engine has closed.
    pub fn poll_next(&self, context: &mut Context<'_>) -> Poll<Option<PeerEvent>> {
        let mut queue = lock(&self.0);
        if queue.events.is_empty() && !queue.is_closed {
            queue.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(queue.events.pop_front())
    }
}

/// The queues that programs hold.
#[derive(Default)]
pub struct Subscribers(Mutex<Vec<Weak<Mutex<Queue>>>>);

impl Subscribers {
    pub fn subscribe(&self) -> PeerEvents {
        let events = PeerEvents(Arc::default());
        lock(&self.0).push(Arc::downgrade(&events.0));
        events
    }

    /// `None` ends the events. This runs programs' wakers, so call it with no lock held.
    pub fn publish(&self, event: Option<&PeerEvent>) {
        let mut wakers = Vec::new();
        let mut deliver = |queue: Arc<Mutex<Queue>>| {
            let mut queue = lock(&queue);
            queue.events.extend(event.cloned());
            queue.is_closed |= event.is_none();
            wakers.extend(queue.waker.take());
        };
        lock(&self.0).retain(|queue| queue.upgrade().map(&mut deliver).is_some());
        wakers.into_iter().for_each(Waker::wake);
    }
}
