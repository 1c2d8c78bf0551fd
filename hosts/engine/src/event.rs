//! A condition variable for futures.

use std::future::poll_fn;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::wakeup::{contain, is_spinning};

/// Wakes the futures that wait for some state of this process to change.
#[derive(Default)]
pub struct Event(Mutex<Vec<Waker>>);

impl Event {
    /// An event that nobody awaits.
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Has each waiting future look again. Call it after the change.
    pub fn notify(&self) {
        let wakers = std::mem::take(&mut *self.wakers());
        for waker in wakers {
            contain(|| waker.wake());
        }
    }

    /// What `look` finds. Without that, the next [`notify`](Self::notify) wakes the caller.
    pub fn poll<T>(
        &self,
        context: &mut Context<'_>,
        mut look: impl FnMut() -> Option<T>,
    ) -> Poll<T> {
        let mut found = look();
        if found.is_none() && !is_spinning(context.waker()) {
            self.register(context.waker().clone());
            // The change may have come just before the waker.
            found = look();
        }
        found.map_or(Poll::Pending, Poll::Ready)
    }

    /// Ends once `condition` holds, which is asked after each [`notify`](Self::notify).
    pub fn until(&self, mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
        poll_fn(move |context| self.poll(context, || condition().then_some(())))
    }

    fn register(&self, waker: Waker) {
        let mut wakers = self.wakers();
        // A future that is polled again and again must not make the list grow.
        if wakers.len() == wakers.capacity() {
            wakers.sort_unstable_by_key(Waker::data);
            wakers.dedup_by(|one, other| one.will_wake(other));
            let distinct = wakers.len();
            wakers.reserve(distinct);
        }
        wakers.push(waker);
    }

    fn wakers(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
