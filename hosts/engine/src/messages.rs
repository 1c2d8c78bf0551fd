//! Sends, receives and probes: each takes the lock and calls the mtl.

use std::sync::Arc;

use mica_framework::mtl::{Atomic, Module};

use crate::error::finalized;
use crate::requeue::Requeued;
use crate::{Buffer, Drive, Engine, Envelope, Error, InFlight, Operation, Probed};
use crate::{Result, SendMode, Span};

impl Engine {
    /// Sends a small standard-mode message at once, if there is room. After `false`, start a send.
    #[inline(always)]
    pub fn try_send(&self, to: Envelope, message: &[u8]) -> bool {
        self.with_mtl(|mtl| mtl.try_send(&to, message))
            .unwrap_or(false)
    }

    /// Starts a send. Its errors come in the operation's outcome.
    ///
    /// # Safety
    /// See [`Operation::start_send`].
    #[inline]
    pub unsafe fn start_send(
        &self,
        operation: &Operation,
        to: Envelope,
        buffer: Buffer,
        mode: SendMode,
    ) {
        // SAFETY: passed on to the caller.
        let send = unsafe { operation.start_send(to, buffer, mode) };
        self.with_mtl(|mtl| mtl.send(send));
    }

    /// Starts a receive. Its errors come in the operation's outcome.
    ///
    /// # Safety
    /// See [`Operation::start_receive`].
    #[inline(always)]
    pub unsafe fn start_receive(&self, operation: &Operation, from: Envelope, buffer: Buffer) {
        // SAFETY: passed on to the caller.
        let receive = unsafe { operation.start_receive(from, buffer) };
        self.with_queues(|mtl, requeued| requeued.receive(mtl, receive));
    }

    /// Starts the receive of a message that [`probe`](Self::probe) claimed.
    ///
    /// # Safety
    /// See [`Operation::start_receive`].
    #[inline(always)]
    pub unsafe fn start_receive_claimed(
        &self,
        operation: &Operation,
        message: Probed,
        buffer: Buffer,
    ) {
        crate::heap::note_buffer(message.found.len);
        // SAFETY: passed on to the caller.
        let receive = unsafe { operation.start_receive(message.found.envelope, buffer) };
        self.with_queues(|mtl, requeued| requeued.deliver(mtl, message, receive));
    }

    /// Sends, and waits until the buffer is free.
    ///
    /// # Safety
    /// The buffer must be valid for reading.
    #[inline]
    pub unsafe fn send(&self, to: Envelope, buffer: Buffer, mode: SendMode) -> Result<()> {
        if let (SendMode::Standard, Some(start)) = (mode, buffer.start()) {
            // SAFETY: the caller vouches for the buffer.
            if self.try_send(to, unsafe {
                std::slice::from_raw_parts(start, buffer.len())
            }) {
                return Ok(());
            }
        }
        let operation = Operation::new();
        // SAFETY: the operation stays on this stack until it is done.
        unsafe { self.start_send(&operation, to, buffer, mode) };
        self.wait(&operation).map(drop)
    }

    /// Receives, and returns when the operation is done.
    ///
    /// # Safety
    /// The operation must be done and unshared, and the buffer valid for writing.
    #[inline(always)]
    pub unsafe fn receive(&self, operation: &Operation, from: Envelope, buffer: Buffer) {
        // SAFETY: the operation is borrowed until it is done.
        let receive = unsafe { operation.start_receive(from, buffer) };
        // This thread stays to make progress, so the service thread is not asked for.
        let mut guard = self.0.core.lock();
        let core = &mut *guard;
        match &mut core.mtl {
            Some(mtl) => core.requeued.receive(mtl, receive),
            None => drop(receive),
        }
        self.changed(core);
        if operation.is_done() {
            self.engage_service(core);
        }
        drop(guard);
        self.wait_until(|| operation.is_done());
    }

    /// Sends a small message as [`try_send`](Self::try_send) does and starts a receive, for a caller
    /// that then waits for it. Says whether it sent, and whether it started the receive.
    ///
    /// A send that is refused goes before the receive, which may copy a long message at once. But a
    /// message to this process comes second, so that it is expected and is copied only once.
    ///
    /// # Safety
    /// See [`Operation::start_receive`].
    #[inline(always)]
    pub unsafe fn try_send_and_receive(
        &self,
        (to, message): (Envelope, &[u8]),
        operation: &Operation,
        (from, buffer): (Envelope, Buffer),
    ) -> (bool, bool) {
        let core = &mut *self.0.core.lock();
        let Some(mtl) = &mut core.mtl else {
            return (false, false);
        };
        let is_to_self = to.peer == self.0.job.me;
        if !is_to_self && !mtl.try_send(&to, message) {
            return (false, false);
        }
        // SAFETY: passed on to the caller.
        (core.requeued).receive(mtl, unsafe { operation.start_receive(from, buffer) });
        let has_sent = !is_to_self || mtl.try_send(&to, message);
        self.changed(core);
        if operation.is_done() {
            self.engage_service(core);
        }
        (has_sent, true)
    }

    /// The message that a receive would match now, without making progress. A claimed one is left
    /// to [`start_receive_claimed`](Self::start_receive_claimed).
    #[inline(always)]
    pub fn probe(&self, pattern: Envelope, claim: bool) -> Result<Option<Probed>> {
        // A probe completes nothing. Counting it as a change would keep its caller from sleeping.
        let core = &mut *self.0.core.lock();
        let mtl = core.mtl.as_mut().ok_or_else(finalized)?;
        let found = core.requeued.probe(mtl, pattern, claim)?;
        core.vain_probe = found
            .is_none()
            .then(|| (pattern.reread(), self.0.visits.get()));
        Ok(found)
    }

    /// Cancels an operation unless it has matched. Either way, it must still be waited for.
    pub fn cancel(&self, operation: &Operation) {
        self.with_queues(|mtl, requeued| {
            if !operation.is_done() {
                requeued.cancel(mtl, operation);
            }
        });
    }

    /// Lets a send go on with nobody waiting for it. Closing an endpoint does, and reports its error,
    /// or the `refusal` for which it never started.
    pub fn detach(&self, send: Arc<dyn InFlight>, refusal: Option<Error>) {
        self.0.core.lock().detached_sends.0 += 1;
        let engine = self.clone();
        let task = async move {
            engine.completion(send.operation()).await;
            let (count, failure) = &mut engine.0.core.lock().detached_sends;
            *count -= 1;
            *failure = failure
                .take()
                .or(refusal)
                .or(send.operation().outcome().err());
        };
        self.spawn(task, Drive::Always);
    }

    /// Opens memory to peers' put and get, and returns the key for them. Many mtls cannot.
    ///
    /// # Safety
    /// The memory stays valid until it is [deregistered](Self::deregister), or the engine has closed.
    pub unsafe fn register(&self, memory: Span) -> Result<Vec<u8>> {
        // SAFETY: passed on to the caller.
        self.with_mtl(|mtl| unsafe { mtl.register(memory) })
            .ok_or_else(finalized)?
    }

    /// Undoes [`register`](Self::register).
    pub fn deregister(&self, key: &[u8]) {
        self.with_mtl(|mtl| mtl.deregister(key));
    }

    /// Lets btls keep their registrations of this memory between messages, or takes that back.
    ///
    /// # Safety
    /// Lasting memory stays mapped until that is taken back, or the engine has closed.
    pub unsafe fn set_lasting(&self, memory: Span, is_lasting: bool) {
        // SAFETY: passed on to the caller.
        self.with_mtl(|mtl| unsafe { mtl.set_lasting(memory, is_lasting) });
    }

    /// Starts a write to memory that `to.peer` has registered; it is done once the bytes are there.
    /// If it fails as unsupported, use messages.
    ///
    /// # Safety
    /// See [`Operation::start_send`]. The key is that of memory which the peer has not deregistered.
    pub unsafe fn start_put(
        &self,
        operation: &Operation,
        to: Envelope,
        buffer: Buffer,
        key: &[u8],
        offset: u64,
    ) {
        // SAFETY: passed on to the caller.
        let send = unsafe { operation.start_send(to, buffer, SendMode::Standard) };
        // SAFETY: the caller vouches for the key.
        self.with_mtl(|mtl| unsafe { mtl.put(send, key, offset) });
    }

    /// Starts a read of registered memory; otherwise like [`start_put`](Self::start_put).
    ///
    /// # Safety
    /// See [`Operation::start_receive`].
    pub unsafe fn start_get(
        &self,
        operation: &Operation,
        from: Envelope,
        buffer: Buffer,
        key: &[u8],
        offset: u64,
    ) {
        // SAFETY: passed on to the caller.
        let receive = unsafe { operation.start_receive(from, buffer) };
        self.with_mtl(|mtl| mtl.get(receive, key, offset));
    }

    /// Starts an atomic on an aligned word of registered memory. `old` has 8 bytes, for what the word
    /// held. If it fails as unsupported, nothing has changed: use messages.
    ///
    /// # Safety
    /// See [`Operation::start_receive`], and [`start_put`](Self::start_put) for the key.
    pub unsafe fn start_atomic(
        &self,
        operation: &Operation,
        target: Envelope,
        old: Buffer,
        key: &[u8],
        offset: u64,
        atomic: Atomic,
    ) {
        // SAFETY: passed on to the caller.
        let old = unsafe { operation.start_receive(target, old) };
        // SAFETY: the caller vouches for the key.
        self.with_mtl(|mtl| unsafe { mtl.atomic(old, key, offset, atomic) });
    }

    /// Calls the mtl on behalf of a program that may leave Mica next. Once finalized this gives
    /// `None`, and an operation that `call` owns fails by being dropped.
    #[inline(always)]
    pub(crate) fn with_mtl<R>(&self, call: impl FnOnce(&mut Module) -> R) -> Option<R> {
        self.with_queues(|mtl, _| call(mtl))
    }

    /// Like [`with_mtl`](Self::with_mtl), for a call that matches.
    #[inline(always)]
    pub(crate) fn with_queues<R>(
        &self,
        call: impl FnOnce(&mut Module, &mut Requeued) -> R,
    ) -> Option<R> {
        let core = &mut *self.0.core.lock();
        let result = call(core.mtl.as_mut()?, &mut core.requeued);
        self.changed(core);
        self.engage_service(core);
        Some(result)
    }
}
