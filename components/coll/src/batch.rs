//! Messages that are in flight together, held in the future that waits for them.

use std::future::poll_fn;
use std::marker::PhantomPinned;
use std::task::{Poll, ready};

use arrayvec::ArrayVec;
use mica_datatype::Result;
use mica_datatype::data::Data;
use mica_engine::{Engine, Operation, SendMode, Status};

use crate::call::wrong_length;
use crate::comm::Comm;

struct Message<'a> {
    operation: Operation,
    data: Data<'a>,
    /// The engine points here, so not even a `&mut` is the only way in.
    _aliased: PhantomPinned,
}

impl Message<'_> {
    /// # Safety
    /// The result starts this message's operation.
    #[inline]
    unsafe fn buffer(&self) -> mica_engine::Buffer {
        // SAFETY: the data is its own cursor, and stays in place until the operation has ended.
        unsafe { self.data.for_mtl(|_| &raw const self.data) }
    }

    #[inline(always)]
    fn outcome(&self, comm: &Comm) -> Result<()> {
        let Some(Status { len: length, .. }) = self.operation.success() else {
            return Ok(self.operation.outcome().map(drop)?);
        };
        let expected = self.data.size();
        match length == expected || comm.allows_short_blocks {
            true => Ok(()),
            false => Err(wrong_length(length, expected)),
        }
    }
}

/// Sends and receives within a communicator. The first `INLINE` that need a request allocate nothing.
///
/// Its methods are always inlined: passing a buffer through memory stalls the CPU for longer than they take.
/// The engine points into a batch, so it is only ever a local variable that is never moved.
pub struct Batch<'a, const INLINE: usize = 16> {
    comm: &'a Comm<'a>,
    inline: ArrayVec<Message<'a>, INLINE>,
    #[expect(clippy::vec_box, reason = "a message stays put while the list grows")]
    more: Vec<Box<Message<'a>>>,
}

impl<'a, const INLINE: usize> Batch<'a, INLINE> {
    #[inline(always)]
    pub fn new(comm: &'a Comm<'a>) -> Self {
        Self {
            comm,
            inline: ArrayVec::new(),
            more: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn send(&mut self, data: Data<'a>, to: usize) {
        let (engine, envelope) = (self.comm.engine, self.comm.envelope_to(to));
        if data
            .as_slice()
            .is_some_and(|bytes| engine.try_send(envelope, bytes))
        {
            return;
        }
        let message = self.add(data);
        // SAFETY: the message stays in place, and its data valid, until the drop has seen it end.
        unsafe {
            engine.start_send(
                &message.operation,
                envelope,
                message.buffer(),
                SendMode::Standard,
            );
        }
    }

    #[inline(always)]
    pub fn receive(&mut self, data: Data<'a>, from: usize) {
        let (engine, envelope) = (self.comm.engine, self.comm.envelope_from(from));
        let message = self.add(data);
        // SAFETY: as for a send.
        unsafe { engine.start_receive(&message.operation, envelope, message.buffer()) };
    }

    /// Waits for every message, and gives the first error.
    #[inline(always)]
    pub fn finish(&self) -> impl Future<Output = Result<()>> + Send {
        let (mut next, mut result) = (0, Ok(()));
        poll_fn(
            #[inline(always)]
            move |context| {
                while let Some(message) = self.get(next) {
                    ready!(self.comm.engine.poll_operation(&message.operation, context));
                    if result.is_ok() {
                        result = message.outcome(self.comm);
                    }
                    next += 1;
                }
                Poll::Ready(std::mem::replace(&mut result, Ok(())))
            },
        )
    }

    #[inline(always)]
    fn add(&mut self, data: Data<'a>) -> &Message<'a> {
        let len = self.inline.len();
        if len == INLINE {
            return self.add_boxed(data);
        }
        // SAFETY: there is room for one more, and both of its fields are written before it is counted.
        unsafe {
            // In place: a message that is built elsewhere and moved stalls the CPU for long.
            let place = self.inline.as_mut_ptr().add(len);
            (&raw mut (*place).operation).write(const { Operation::new() });
            (&raw mut (*place).data).write(data);
            self.inline.set_len(len + 1);
            &*place
        }
    }

    #[cold]
    fn add_boxed(&mut self, data: Data<'a>) -> &Message<'a> {
        let operation = Operation::new();
        self.more.push_mut(Box::new(Message {
            operation,
            data,
            _aliased: PhantomPinned,
        }))
    }

    #[inline]
    fn get(&self, index: usize) -> Option<&Message<'a>> {
        let boxed = || self.more.get(index.checked_sub(INLINE)?).map(Box::as_ref);
        self.inline.get(index).or_else(boxed)
    }
}

/// Messages are still in flight here only after an error, or a panic in a user's operation.
impl<const INLINE: usize> Drop for Batch<'_, INLINE> {
    #[inline]
    fn drop(&mut self) {
        for message in self.inline.iter().chain(self.more.iter().map(Box::as_ref)) {
            if !message.operation.is_done() {
                abandon(self.comm.engine, &message.operation);
            }
        }
    }
}

/// Takes an operation's buffer back from the engine.
#[cold]
pub fn abandon(engine: &Engine, operation: &Operation) {
    engine.cancel(operation);
    if !operation.is_done() {
        engine.wait_until(|| operation.is_done());
    }
}

impl Comm<'_> {
    pub(crate) async fn send(&self, data: Data<'_>, to: usize) -> Result<()> {
        let mut batch = Batch::<1>::new(self);
        batch.send(data, to);
        batch.finish().await
    }

    pub(crate) async fn receive(&self, data: Data<'_>, from: usize) -> Result<()> {
        let mut batch = Batch::<1>::new(self);
        batch.receive(data, from);
        batch.finish().await
    }

    /// Sends and receives at once. The send goes first, as the peer is waiting for it.
    pub(crate) async fn exchange(
        &self,
        (outgoing, to): (Data<'_>, usize),
        (incoming, from): (Data<'_>, usize),
    ) -> Result<()> {
        let mut batch = Batch::<2>::new(self);
        batch.send(outgoing, to);
        batch.receive(incoming, from);
        batch.finish().await
    }
}
