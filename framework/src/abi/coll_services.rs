//! What a host does for a coll's call, across the ABI: its transfers and its operation.

use std::future::poll_fn;
use std::task::Poll;

use abi_stable::sabi_trait;
use abi_stable::std_types::{ROption, RResult, RSlice, RSliceMut};

use super::edge::caught;
use crate::coll::Services;
use crate::{Error, Result};

#[sabi_trait]
pub trait RawServices: Send + Sync {
    fn send(&self, to: usize, bytes: RSlice<'_, u8>) -> RResult<u64, Error>;
    fn receive(&self, from: usize, len: usize) -> RResult<u64, Error>;
    fn finish(&self, transfer: u64, into: RSliceMut<'_, u8>) -> ROption<RResult<(), Error>>;
    fn item_size(&self) -> usize;
    #[sabi(last_prefix_field)]
    fn combine(&self, left: RSlice<'_, u8>, right: RSliceMut<'_, u8>) -> RResult<(), Error>;
}

/// The host's side. A panic there, as in a user's operation, must not unwind into the plugin.
impl<T: Services + Send> RawServices for T {
    fn send(&self, to: usize, bytes: RSlice<'_, u8>) -> RResult<u64, Error> {
        caught(|| Services::send(self, to, &bytes)).into()
    }

    fn receive(&self, from: usize, len: usize) -> RResult<u64, Error> {
        caught(|| Services::receive(self, from, len)).into()
    }

    fn finish(&self, transfer: u64, into: RSliceMut<'_, u8>) -> ROption<RResult<(), Error>> {
        let outcome = caught(|| Services::finish(self, transfer, into.into()).transpose());
        outcome.transpose().map(RResult::from).into()
    }

    fn item_size(&self) -> usize {
        Services::item_size(self)
    }

    fn combine(&self, left: RSlice<'_, u8>, right: RSliceMut<'_, u8>) -> RResult<(), Error> {
        caught(|| Services::combine(self, &left, right.into())).into()
    }
}

/// The sends and receives of one call. No other call sees its messages, and those between two ranks
/// meet their receives in the order in which both were started.
///
/// A transfer starts when it is made, so several can be under way before any is awaited. A send
/// may not end until its receive has started.
#[derive(Clone, Copy)]
pub struct Comm<'a> {
    pub(super) services: &'a dyn RawServices,
    pub(super) ranks: usize,
}

impl<'a> Comm<'a> {
    /// Sends `bytes` to a rank. They are copied, unless they lie in the call's input.
    pub fn send(
        &self,
        to: usize,
        bytes: &[u8],
    ) -> impl Future<Output = Result<()>> + Send + use<'a> {
        let started = (self.check(to)).and_then(|()| self.services.send(to, bytes.into()).into());
        self.finish(started, &mut [])
    }

    /// Receives a rank's next message, which must be as long as `into`.
    pub fn receive<'b>(
        &self,
        from: usize,
        into: &'b mut [u8],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, 'b> {
        let started =
            (self.check(from)).and_then(|()| self.services.receive(from, into.len()).into());
        self.finish(started, into)
    }

    fn finish<'b>(
        &self,
        started: Result<u64>,
        into: &'b mut [u8],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, 'b> {
        let services = self.services;
        poll_fn(
            move |_| match services.finish(started.clone()?, (&mut *into).into()) {
                ROption::RSome(outcome) => Poll::Ready(outcome.into()),
                ROption::RNone => Poll::Pending,
            },
        )
    }

    fn check(&self, rank: usize) -> Result<()> {
        match rank < self.ranks {
            true => Ok(()),
            false => Err(Error::invalid(format_args!(
                "there is no rank {rank} among {}",
                self.ranks
            ))),
        }
    }
}

/// The operation of a reduction. It is associative, and commutes if the call's shape says so.
#[derive(Clone, Copy)]
pub struct Op<'a>(pub(super) &'a dyn RawServices);

impl Op<'_> {
    /// The bytes in one item. Data may be cut only between items.
    pub fn item_size(&self) -> usize {
        self.0.item_size()
    }

    /// Stores `left[i] ∘ right[i]` in `right[i]`. The left operand is that of the lower ranks.
    pub fn combine(&self, left: &[u8], right: &mut [u8]) -> Result<()> {
        let (item, len) = (self.item_size(), left.len());
        if len != right.len() || !len.is_multiple_of(item) {
            return Err(Error::invalid(format_args!(
                "operands of {len} and {} bytes are not the same number of items of {item} bytes",
                right.len()
            )));
        }
        self.0.combine(left.into(), right.into()).into()
    }
}
