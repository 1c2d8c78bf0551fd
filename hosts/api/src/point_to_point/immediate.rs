//! Nonblocking and persistent sends and receives (MPI 5.0, sections 3.7 and 3.9).

use super::Process;
use crate::{Buffer, BufferMut, Communicator, Request, Result, Scope};

impl<'c, Of> Process<'c, Of> {
    /// Starts a send, in the process's [mode](Self::with_mode).
    #[inline]
    pub fn immediate_send<'scope, B: Buffer + ?Sized>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        buffer: &'scope B,
    ) -> Result<Request<'scope>> {
        // SAFETY: the scope keeps the promise for its request, and ends before the borrow does.
        scope.start(self.comm, |request| unsafe {
            request.start_send(
                self.comm,
                buffer.as_raw(),
                self.rank,
                self.send_tag(),
                self.mode,
            )
        })
    }

    /// Starts a receive.
    #[inline]
    pub fn immediate_receive_into<'scope, B: BufferMut + ?Sized>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        buffer: &'scope mut B,
    ) -> Result<Request<'scope>> {
        // SAFETY: the scope keeps the promise for its request, and ends before the borrow does.
        scope.start(self.comm, |request| unsafe {
            request.start_receive(
                self.comm,
                buffer.as_raw_mut(),
                self.rank,
                self.receive_tag(),
            )
        })
    }

    /// A send of `buffer` that can be started again and again.
    pub fn persistent_send<B: Buffer>(self, buffer: B) -> Persistent<'c, B, Of> {
        Persistent {
            buffer,
            process: self,
            start: |process, scope, buffer| process.immediate_send(scope, buffer),
        }
    }

    /// A receive into `buffer` that can be started again and again.
    pub fn persistent_receive<B: BufferMut>(self, buffer: B) -> Persistent<'c, B, Of> {
        Persistent {
            buffer,
            process: self,
            start: |process, scope, buffer| process.immediate_receive_into(scope, buffer),
        }
    }
}

type Start<'c, B, Of> = for<'scope> fn(
    &Process<'c, Of>,
    &'scope Scope<'scope, '_>,
    &'scope mut B,
) -> Result<Request<'scope>>;

/// A send or receive with its own buffer, which a loop starts in one [`scope`](crate::scope) after another.
pub struct Persistent<'c, B, Of = Communicator> {
    /// What is sent or received. It is out of reach while the operation goes on.
    pub buffer: B,
    process: Process<'c, Of>,
    start: Start<'c, B, Of>,
}

impl<B, Of> Persistent<'_, B, Of> {
    /// Starts the operation once more.
    pub fn start<'scope>(
        &'scope mut self,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<Request<'scope>> {
        (self.start)(&self.process, scope, &mut self.buffer)
    }
}
