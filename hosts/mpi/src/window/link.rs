//! What an origin has in flight to each target.

use std::cell::UnsafeCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use mica_engine::{ErrorKind, SendMode};

use super::wire::{self, Request};
use crate::collective::data::Data;
use crate::error::error;
use crate::raw::{Buffer, Slot};
use crate::{Communicator, Error, Rank, Result, Tag};

/// Past this many flights to one target, an access waits for the oldest.
pub(super) const MOST_FLIGHTS: usize = 1024;

/// One message, put or get that the engine is working on.
pub(super) struct Flight {
    slot: Slot,
    /// The message, unless it is in the program's memory.
    bytes: UnsafeCell<Vec<u8>>,
    expects: Expects,
}

// SAFETY: the engine has the bytes until the operation is done; after that they are only read.
unsafe impl Sync for Flight {}

#[derive(Clone, Copy)]
enum Expects {
    Nothing,
    Data(usize),
    Confirmation,
}

impl Flight {
    fn new(bytes: Vec<u8>, expects: Expects) -> Arc<Self> {
        Arc::new(Self {
            slot: Slot::new(),
            bytes: bytes.into(),
            expects,
        })
    }

    /// The flight's own bytes, before it has started.
    fn own_buffer(&self) -> Buffer<'static> {
        // SAFETY: nothing else refers to the bytes yet.
        let bytes = unsafe { &mut *self.bytes.get() };
        Buffer::bytes(bytes.as_mut_ptr(), bytes.len())
    }

    pub fn is_done(&self) -> bool {
        self.slot.operation.is_done()
    }

    /// How a flight that is done ended.
    pub fn outcome(&self, target: Rank) -> Result<()> {
        let length = self.slot.operation.outcome()?.len;
        let refused = match self.expects {
            Expects::Nothing => false,
            Expects::Data(expected) => length != expected,
            // SAFETY: the operation is done.
            Expects::Confirmation => unsafe { (&*self.bytes.get())[0] != 0 },
        };
        match refused {
            true => Err(error!(
                RmaRange,
                "an access reached memory that rank {target} has not attached to the window"
            )),
            false => Ok(()),
        }
    }
}

#[derive(Default)]
pub(super) struct Links {
    by_rank: BTreeMap<Rank, Link>,
    /// Where requests are put together, so that a small one allocates nothing.
    message: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Link {
    flights: VecDeque<Arc<Flight>>,
    /// How many flights have left the queue.
    landed: usize,
    /// Whether the target may still have to apply a write that is complete here.
    pub is_unconfirmed: bool,
    /// Whether the mtl has said that it cannot put or get there.
    lacks_rdma: bool,
    /// The first failure that the program has not been told of.
    error: Option<Error>,
}

impl Links {
    pub fn to<'l>(&'l mut self, comm: &'l Communicator, target: Rank) -> Sender<'l> {
        let link = self.by_rank.entry(target).or_default();
        Sender {
            comm,
            target,
            link,
            message: &mut self.message,
        }
    }

    /// The targets with something to wait for or to report.
    pub fn busy(&self) -> Vec<Rank> {
        let is_busy =
            |link: &Link| link.is_unconfirmed || !link.flights.is_empty() || link.error.is_some();
        self.by_rank
            .iter()
            .filter(|(_, link)| is_busy(link))
            .map(|(&rank, _)| rank)
            .collect()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // The engine still points at those of a window that was not freed.
        self.flights
            .drain(..)
            .filter(|flight| !flight.is_done())
            .for_each(std::mem::forget);
    }
}

/// The link to one target, while the origin's lock is held.
pub(super) struct Sender<'l> {
    comm: &'l Communicator,
    target: Rank,
    pub link: &'l mut Link,
    message: &'l mut Vec<u8>,
}

impl Sender<'_> {
    /// How many flights have ever started.
    pub fn started(&self) -> usize {
        self.link.landed + self.link.flights.len()
    }

    /// The flights that are still queued, of those after the first `started`.
    pub fn since(&self, started: usize) -> Vec<Arc<Flight>> {
        let skipped = started.saturating_sub(self.link.landed);
        self.link.flights.range(skipped..).cloned().collect()
    }

    /// Whether the first `started` flights are all done.
    pub fn have_landed(&mut self, started: usize) -> bool {
        while let Some(flight) = self.link.flights.pop_front_if(|flight| flight.is_done()) {
            self.link.landed += 1;
            self.link.error = self.link.error.take().or(flight.outcome(self.target).err());
        }
        self.link.landed >= started
    }

    /// Waits until at most `most` flights are left. Those need nothing of this process's other threads.
    pub fn limit(&mut self, most: usize) {
        let goal = self.started().saturating_sub(most);
        self.comm.engine().wait_until(|| self.have_landed(goal));
    }

    /// Reports a failure once.
    pub fn take_error(&mut self) -> Result<()> {
        self.link.error.take().map_or(Ok(()), Err)
    }

    /// Sends a request, with the parts of its `payload` if they fit. Says whether they did.
    pub fn request(&mut self, request: &Request, payload: &[Data]) -> Result<bool> {
        let mut message = std::mem::take(self.message);
        request.emit(&mut message);
        let length = payload
            .iter()
            .fold(message.len(), |sum, part| sum.saturating_add(part.size()));
        let fits = length <= wire::INBOX_BYTES;
        if message.len() > wire::DESCRIPTION_BYTES {
            return Err(error!(
                Type,
                "target_datatype takes more than 1 GiB to describe"
            ));
        }
        if message.len() > wire::INBOX_BYTES {
            self.request(&Request::Long(message.len()), &[])?;
            return self.send_owned(message, wire::PAYLOAD).map(|()| false);
        }
        for part in payload.iter().filter(|_| fits) {
            let start = message.len();
            message.resize(start + part.size(), 0);
            part.read(0, &mut message[start..]);
        }
        let envelope = self.comm.envelope_to(self.target, wire::REQUEST)?;
        if !self.comm.engine().try_send(envelope, &message) {
            self.send_owned(message.clone(), wire::REQUEST)?;
        }
        *self.message = message;
        Ok(fits)
    }

    /// Sends a request that is answered by a confirmation of all before it.
    pub fn confirm(&mut self, request: &Request) -> Result<()> {
        self.request(request, &[])?;
        self.link.is_unconfirmed = false;
        let flight = Flight::new(vec![0], Expects::Confirmation);
        // SAFETY: the bytes are the flight's own.
        unsafe { self.start_receive(flight.own_buffer(), flight, wire::REPLY) }
    }

    /// Expects an empty message.
    pub fn expect_signal(&mut self, tag: Tag) -> Result<()> {
        // SAFETY: there are no bytes.
        unsafe {
            self.start_receive(
                *Data::nothing(),
                Flight::new(Vec::new(), Expects::Nothing),
                tag,
            )
        }
    }

    pub fn send_owned(&mut self, bytes: Vec<u8>, tag: Tag) -> Result<()> {
        let flight = Flight::new(bytes, Expects::Nothing);
        // SAFETY: the bytes are the flight's own.
        unsafe { self.start_send(flight.own_buffer(), flight, tag) }
    }

    /// # Safety
    /// `payload` stays valid until the flight is done.
    pub unsafe fn send_payload(&mut self, payload: Buffer) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            self.start_send(
                payload,
                Flight::new(Vec::new(), Expects::Nothing),
                wire::PAYLOAD,
            )
        }
    }

    /// Expects a reply of `size` bytes.
    ///
    /// # Safety
    /// `result` stays valid until the flight is done.
    pub unsafe fn expect_reply(&mut self, result: Buffer, size: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            self.start_receive(
                result,
                Flight::new(Vec::new(), Expects::Data(size)),
                wire::REPLY,
            )
        }
    }

    /// Has the mtl put, or else get, the contiguous `bytes`. Says whether it can.
    ///
    /// # Safety
    /// `bytes` stays valid until the flight is done.
    pub unsafe fn rdma(
        &mut self,
        puts: bool,
        bytes: Buffer,
        key: &[u8],
        offset: u64,
    ) -> Result<bool> {
        if self.link.lacks_rdma {
            return Ok(false);
        }
        let (engine, envelope) = (
            self.comm.engine(),
            self.comm.envelope_to(self.target, wire::PAYLOAD)?,
        );
        let flight = Flight::new(Vec::new(), Expects::Nothing);
        let operation = &flight.slot.operation;
        // SAFETY: the slot is new, and the queue keeps it until it is done.
        unsafe {
            match puts {
                true => engine.start_put(operation, envelope, flight.slot.lend(bytes), key, offset),
                false => {
                    engine.start_get(operation, envelope, flight.slot.lend(bytes), key, offset)
                }
            }
        }
        self.link.lacks_rdma = flight.is_done()
            && operation
                .outcome()
                .is_err_and(|error| error.kind() == ErrorKind::Unsupported);
        if !self.link.lacks_rdma {
            self.link.flights.push_back(flight);
        }
        Ok(!self.link.lacks_rdma)
    }

    unsafe fn start_send(&mut self, buffer: Buffer, flight: Arc<Flight>, tag: Tag) -> Result<()> {
        let (slot, to) = (&flight.slot, self.comm.envelope_to(self.target, tag)?);
        // SAFETY: the slot is new, and the queue keeps it until it is done.
        unsafe {
            self.comm.engine().start_send(
                &slot.operation,
                to,
                slot.lend(buffer),
                SendMode::Standard,
            )
        };
        self.link.flights.push_back(flight);
        Ok(())
    }

    unsafe fn start_receive(
        &mut self,
        buffer: Buffer,
        flight: Arc<Flight>,
        tag: Tag,
    ) -> Result<()> {
        let (slot, from) = (&flight.slot, self.comm.envelope_from(self.target, tag)?);
        // SAFETY: as for a send.
        unsafe {
            self.comm
                .engine()
                .start_receive(&slot.operation, from, slot.lend(buffer))
        };
        self.link.flights.push_back(flight);
        Ok(())
    }
}
