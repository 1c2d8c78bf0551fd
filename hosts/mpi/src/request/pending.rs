//! Operations that own their buffers, so that any executor can await them.

use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, ready};

use mica_engine::Drive;

use crate::raw::{self, Engine};
use crate::{Error, Result, Status};

/// A send or receive that has started, and that gives its buffer back when awaited.
///
/// It works on any executor, and costs nothing while it waits: Mica's service thread sleeps until a
/// message comes, and then wakes the task.
///
/// Dropping it lets a send go on, and cancels a receive; a message that had already matched is lost.
/// The buffer is freed once Mica is done with it. Leaking it leaks the buffer.
#[must_use = "dropping it cancels a receive, and hides the error of a send"]
pub struct Pending<B: Send + 'static> {
    engine: Engine,
    flight: Option<Flight<B>>,
    /// Why the operation could not start.
    refusal: Option<Error>,
    cancel_on_drop: bool,
}

/// A request and its buffer on the heap. It is not a `Box`, since the engine points there too.
struct Flight<B>(NonNull<(raw::Request, B)>);

// SAFETY: it owns what it points to.
unsafe impl<B: Send> Send for Flight<B> {}

impl<B> Unpin for Flight<B> {}

impl<B> Flight<B> {
    fn request(&self) -> &raw::Request {
        // SAFETY: the pair is there until `into_buffer` consumes `self`.
        unsafe { &(*self.0.as_ptr()).0 }
    }

    fn into_buffer(self) -> B {
        assert!(self.request().is_done());
        // SAFETY: the pair came from a `Box`, and the engine has let go of it.
        unsafe { Box::from_raw(self.0.as_ptr()) }.1
    }
}

impl<B: Send + 'static> Pending<B> {
    /// Lets `start` begin an operation of `engine` on an inactive request. The request and the buffer
    /// stay in place, and out of everyone's reach, until it is done.
    pub(crate) fn start(
        engine: &Engine,
        buffer: B,
        cancel_on_drop: bool,
        start: impl FnOnce(&raw::Request, &mut B) -> Result<()>,
    ) -> Self {
        let flight = Flight(Box::leak(Box::new((raw::Request::new(), buffer))).into());
        // SAFETY: nothing else refers to the buffer yet.
        let refusal = start(flight.request(), unsafe { &mut (*flight.0.as_ptr()).1 }).err();
        Self {
            engine: engine.clone(),
            flight: Some(flight),
            refusal,
            cancel_on_drop,
        }
    }
}

impl<B: Send + 'static> Future for Pending<B> {
    type Output = Result<(B, Status)>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let is_done = |flight: &mut Flight<B>| flight.request().is_done();
        assert!(
            this.flight.is_some(),
            "a Pending was polled after it had ended"
        );
        let flight = ready!(poll_engine(&this.engine, context, || this
            .flight
            .take_if(is_done)));
        let outcome = this
            .refusal
            .take()
            .map_or_else(|| flight.request().finish(), Err);
        let buffer = flight.into_buffer();
        Poll::Ready(outcome.map(|status| (buffer, status)))
    }
}

impl<B: Send + 'static> Drop for Pending<B> {
    fn drop(&mut self) {
        let Some(flight) = self.flight.take() else {
            return;
        };
        if self.cancel_on_drop {
            flight.request().cancel(&self.engine).ok();
        }
        let mut flight = Some(flight);
        let free_when_done = raw::until(move || {
            flight
                .take_if(|flight| flight.request().is_done())
                .map(Flight::into_buffer)
                .is_some()
        });
        self.engine.spawn(free_when_done, Drive::Always);
    }
}

/// Polls for something that the engine's progress brings about, on an executor that needs waking.
pub(crate) fn poll_engine<T>(
    engine: &Engine,
    context: &mut Context<'_>,
    mut look: impl FnMut() -> Option<T>,
) -> Poll<T> {
    let found = look().or_else(|| {
        // In this order, no change falls between the last look and the waker.
        engine.wake_on_change(context.waker());
        engine.progress();
        look()
    });
    found.map_or(Poll::Pending, Poll::Ready)
}
