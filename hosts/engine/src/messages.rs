//! Sends, receives and probes: each takes the lock and calls the mtl.

use mica_framework::mtl::Module;

use crate::{Buffer, Engine, Envelope, Error, Found, Operation, Result, SendMode, Span};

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
        self.with_mtl(|mtl| mtl.receive(receive));
    }

    /// Starts the receive of a message that [`probe`](Self::probe) claimed.
    ///
    /// # Safety
    /// See [`Operation::start_receive`].
    pub unsafe fn start_receive_claimed(
        &self,
        operation: &Operation,
        message: Found,
        buffer: Buffer,
    ) {
        // SAFETY: passed on to the caller.
        let receive = unsafe { operation.start_receive(message.envelope, buffer) };
        self.with_mtl(|mtl| mtl.receive_claimed(message.claim, receive));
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
        let mut core = self.0.core.lock();
        match &mut core.mtl {
            Some(mtl) => mtl.receive(receive),
            None => drop(receive),
        }
        self.changed(&mut core);
        if operation.is_done() {
            self.engage_service(&mut core);
        }
        drop(core);
        self.wait_until(|| operation.is_done());
    }

    /// The message that a receive would match now, without making progress. A claimed one is left
    /// to [`start_receive_claimed`](Self::start_receive_claimed).
    pub fn probe(&self, pattern: Envelope, claim: bool) -> Result<Option<Found>> {
        // A probe completes nothing. Counting it as a change would keep its caller from sleeping.
        let mut core = self.0.core.lock();
        let found = core
            .mtl
            .as_mut()
            .ok_or_else(finalized)?
            .probe(&pattern, claim)?;
        core.vain_probe = found.is_none().then(|| (pattern, self.0.visits.get()));
        Ok(found)
    }

    /// Cancels an operation unless it has matched. Either way, it must still be waited for.
    pub fn cancel(&self, operation: &Operation) {
        self.with_mtl(|mtl| {
            if !operation.is_done() {
                mtl.cancel(operation.id(), &operation.envelope());
            }
        });
    }

    /// Opens memory to peers' put and get, and returns the key for them. Many mtls cannot.
    pub fn expose(&self, memory: Span) -> Result<Vec<u8>> {
        self.with_mtl(|mtl| mtl.expose(memory))
            .ok_or_else(finalized)?
    }

    /// Undoes [`expose`](Self::expose).
    pub fn conceal(&self, key: &[u8]) {
        self.with_mtl(|mtl| mtl.conceal(key));
    }

    /// Starts a write to memory that `to.peer` has exposed; it is done once the bytes are there.
    /// If it fails as unsupported, use messages.
    ///
    /// # Safety
    /// See [`Operation::start_send`].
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
        self.with_mtl(|mtl| mtl.put(send, key, offset));
    }

    /// Starts a read of exposed memory; otherwise like [`start_put`](Self::start_put).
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

    /// Calls the mtl on behalf of a program that may leave Mica next. Once finalized this gives
    /// `None`, and an operation that `call` owns fails by being dropped.
    #[inline(always)]
    pub(crate) fn with_mtl<R>(&self, call: impl FnOnce(&mut Module) -> R) -> Option<R> {
        let mut core = self.0.core.lock();
        let result = call(core.mtl.as_mut()?);
        self.changed(&mut core);
        self.engage_service(&mut core);
        Some(result)
    }
}

pub(crate) fn finalized() -> Error {
    Error::failed("Mica has been finalized")
}
