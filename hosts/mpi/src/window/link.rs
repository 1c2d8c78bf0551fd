//! What an origin has in flight to each target.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};

use super::flight::{Errand, Flight, Rdma};
use super::wire::{self, Action, Place, Request};
use crate::collective::data::Data;
use crate::error::error;
use crate::{Communicator, Error, Rank, Result, Tag};

/// Past this many flights to one target, an access waits for the oldest.
pub(super) const MOST_FLIGHTS: usize = 1024;

#[derive(Default)]
pub(super) struct Links {
    by_rank: BTreeMap<Rank, Link>,
    /// Where requests are put together, so that a small one allocates nothing.
    message: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Link {
    /// Each with the number of flights before it, or that of the flight which it stands in for.
    flights: VecDeque<(usize, Arc<Flight>)>,
    /// How many flights have ever started.
    pub started: usize,
    /// Whether the target may still have to apply a write that is complete here.
    pub is_unconfirmed: bool,
    /// Whether the mtl has said that it cannot put or get there.
    pub lacks_rdma: bool,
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
            .filter(|(_, flight)| !flight.is_done())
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
    /// Whether the first `started` flights are all done.
    pub fn have_landed(&mut self, started: usize) -> bool {
        while let Some((number, flight)) = self
            .link
            .flights
            .pop_front_if(|(_, flight)| flight.is_done())
        {
            let outcome = match flight.returned() {
                Some(rdma) => self.redo(number, rdma),
                None => flight.outcome(self.target),
            };
            self.link.error = self.link.error.take().or(outcome.err());
        }
        self.link
            .flights
            .front()
            .is_none_or(|(number, _)| *number >= started)
    }

    /// Has a task woken when the last of the first `started` flights is done.
    pub fn wake_on_landing<T>(&self, started: usize, context: &mut Context<'_>) -> Poll<T> {
        let (engine, flights) = (self.comm.engine(), &self.link.flights);
        let before = flights.partition_point(|(number, _)| *number < started);
        let last = before
            .checked_sub(1)
            .map(|index| flights[index].1.operation());
        if last.is_none_or(|it| engine.poll_operation(it, context).is_ready()) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Does by messages what the mtl could not. They take the place in line of flight `number`, so
    /// that whoever waits for that waits for them.
    #[cold]
    fn redo(
        &mut self,
        number: usize,
        Rdma {
            puts,
            bytes,
            offset,
        }: Rdma,
    ) -> Result<()> {
        self.link.lacks_rdma = true;
        let later = std::mem::take(&mut self.link.flights);
        let (count, datatype) = (bytes.count, bytes.datatype.clone());
        let place = |payload| Place {
            offset,
            count,
            datatype,
            payload,
        };
        let resend = || {
            if puts {
                self.request(&Request::Access(Action::Put, place(count)), &[])?;
                // SAFETY: the buffer is valid until flight `number` has landed.
                unsafe { self.start(Errand::Send(bytes), wire::PAYLOAD) }?;
                self.confirm(&Request::Confirm)
            } else {
                self.request(&Request::Access(Action::Get, place(0)), &[])?;
                // SAFETY: as above.
                unsafe { self.start(Errand::Receive(bytes, count), wire::REPLY) }
            }
        };
        let result = resend();
        self.link
            .flights
            .iter_mut()
            .for_each(|flight| flight.0 = number);
        self.link.flights.extend(later);
        result
    }

    /// Waits until at most `most` flights are left. Those need nothing of this process's other threads.
    pub fn limit(&mut self, most: usize) {
        let goal = self.link.started.saturating_sub(most);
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
        // SAFETY: it has no buffer.
        unsafe { self.start(Errand::Confirmation, wire::REPLY) }
    }

    /// Expects an empty message.
    pub fn expect_signal(&mut self, tag: Tag) -> Result<()> {
        // SAFETY: there are no bytes.
        unsafe { self.start(Errand::Receive(*Data::nothing(), 0), tag) }
    }

    pub fn send_owned(&mut self, bytes: Vec<u8>, tag: Tag) -> Result<()> {
        // SAFETY: the bytes are the flight's own.
        unsafe { self.start(Errand::SendOwned(bytes), tag) }
    }

    /// # Safety
    /// The errand's buffer stays valid until the flight has landed.
    pub unsafe fn start(&mut self, errand: Errand, tag: Tag) -> Result<()> {
        let envelope = match errand {
            Errand::Receive(..) | Errand::Confirmation => self.comm.envelope_from(self.target, tag),
            _ => self.comm.envelope_to(self.target, tag),
        }?;
        // SAFETY: the queue keeps the flight until it is done.
        let flight = unsafe { Flight::start(self.comm.engine(), envelope, errand) };
        self.link.flights.push_back((self.link.started, flight));
        self.link.started += 1;
        Ok(())
    }

    /// Whether the target shares this process's host.
    pub fn is_near(&self) -> bool {
        let node_of = |rank| {
            self.comm
                .engine()
                .node_of(mica_engine::PeerId(self.comm.group().peer(rank)))
        };
        node_of(self.target) == node_of(self.comm.rank())
    }
}
