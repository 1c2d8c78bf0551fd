//! The order in which a communicator's nonblocking calls use their one channel.
//!
//! All ranks start them in the same order. Only the oldest looks at shared memory, and the others
//! wait to be woken, so any number of them cost an unrelated message nothing.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use mica_datatype::lock;

#[derive(Default)]
pub struct Queue {
    issued: AtomicU64,
    /// The ticket whose turn it is. It changes under the lock.
    head: AtomicU64,
    /// The later tickets that wait, and with `None` those that have left.
    behind: Mutex<BTreeMap<u64, Option<Waker>>>,
}

/// A call's place in a [`Queue`], which it leaves on drop at the latest.
pub struct Ticket {
    queue: Arc<Queue>,
    number: u64,
    has_left: AtomicBool,
}

impl Queue {
    #[inline]
    pub fn join(self: &Arc<Self>) -> Ticket {
        Ticket {
            queue: self.clone(),
            number: self.issued.fetch_add(1, Relaxed),
            has_left: AtomicBool::new(false),
        }
    }
}

impl Ticket {
    /// Ends once all earlier tickets have left, and says whether they had at first.
    #[inline]
    pub fn turn(&self) -> impl Future<Output = bool> {
        let mut is_at_once = true;
        let is_first = || self.queue.head.load(Acquire) == self.number;
        poll_fn(move |context| {
            if !is_first() {
                let waker = Some(context.waker().clone());
                let mut behind = lock(&self.queue.behind);
                if !is_first() {
                    behind.insert(self.number, waker);
                    is_at_once = false;
                    return Poll::Pending;
                }
            }
            Poll::Ready(is_at_once)
        })
    }

    /// Gives up the turn, or the claim to it.
    pub fn leave(&self) {
        if self.has_left.load(Relaxed) {
            return;
        }
        self.has_left.store(true, Relaxed);
        let mut behind = lock(&self.queue.behind);
        if self.queue.head.load(Relaxed) != self.number {
            behind.insert(self.number, None);
            return;
        }
        let mut head = self.number + 1;
        let waiting = loop {
            match behind.remove(&head) {
                Some(None) => head += 1,
                next => break next.flatten(),
            }
        };
        self.queue.head.store(head, Release);
        drop(behind);
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave();
    }
}
