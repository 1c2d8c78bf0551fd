//! The data of an operation that is too long for a batch: the origin's side, and the target's.
//!
//! A put or get is one message straight between the two buffers. An accumulate goes in pieces, each
//! of which the target applies under its accumulate lock.

use std::ops::Range;
use std::sync::Arc;

use mica_datatype::{Error, ErrorClass, Rank, Result, error};

use super::channel::Channel;
use super::completion::Completion;
use super::transfer::{Transfer, yield_now};
use super::wire::WindowId;
use crate::exposure::Exposure;
use crate::operation::{Action, Operation, Place, covered};

pub fn refusal(target: Rank) -> Error {
    error!(
        RmaRange,
        "an access reached memory that rank {target} has not attached to the window"
    )
}

/// The ranges of packed bytes that travel as one message each.
fn messages(
    action: Action,
    place: &Place,
    operand: usize,
    piece: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let length = if action.fetches() {
        place.size()
    } else {
        operand
    };
    place.pieces(
        length,
        if action.is_atomic() {
            piece
        } else {
            usize::MAX
        },
    )
}

/// Starts the origin's sends and receives.
pub fn start(channel: &Channel, target: Rank, operation: &Operation, piece: usize) -> Completion {
    let (engine, operand) = (channel.engine().clone(), operation.operand);
    let to = channel.envelope(target, WindowId::payload_tag);
    let from = channel.pattern(target, WindowId::reply_tag);
    let mut transfers = Vec::new();
    for range in messages(operation.action, &operation.place, operand.size(), piece) {
        let part = covered(&range, operand.size());
        // SAFETY: an operation's buffers are valid until it is complete, which is when these have ended.
        unsafe {
            if let Some(result) = operation.result {
                transfers.push(Transfer::borrowing(result, range).receive(&engine, from));
            }
            if !part.is_empty() {
                transfers.push(Transfer::borrowing(operand, part).send(&engine, to));
            }
        }
    }
    channel.spawn(async move {
        let mut outcome = Ok(());
        for transfer in &transfers {
            let is_reply = transfer.operation().envelope().tag == from.tag;
            outcome = outcome.and(match transfer.wait(&engine).await {
                Ok(status) if is_reply && status.len != transfer.len() => Err(refusal(target)),
                ended => ended.map(drop).map_err(Error::from),
            });
        }
        outcome
    })
}

/// One long operation at its target.
pub struct Serving {
    pub channel: Arc<Channel>,
    pub exposure: Arc<Exposure>,
    pub origin: Rank,
    pub action: Action,
    pub place: Place<'static>,
    pub operand: usize,
    pub piece: usize,
}

impl Serving {
    /// Says whether the origin has yet to hear that it was refused. A refused operation changes
    /// nothing, but takes all its messages.
    pub async fn run(self) -> Result<bool> {
        let engine = self.channel.engine();
        let from = self.channel.pattern(self.origin, WindowId::payload_tag);
        let to = self.channel.envelope(self.origin, WindowId::reply_tag);
        let data = self.exposure.locate(&self.place);
        let data = data.filter(|_| self.place.takes(self.action, self.operand));
        let mut room = Transfer::owning(Vec::new());
        for range in messages(self.action, &self.place, self.operand, self.piece) {
            let part = covered(&range, self.operand);
            let reply = match data {
                None => {
                    if !part.is_empty() {
                        room = room.receive(engine, from);
                        match room.wait(engine).await.map_err(Error::from) {
                            Err(error) if error.class() != ErrorClass::Truncate => {
                                return Err(error);
                            }
                            _ => {}
                        }
                    }
                    Transfer::owning(Vec::new())
                }
                Some(data) if !self.action.is_atomic() => {
                    // SAFETY: freeing the window waits for this task.
                    let transfer = unsafe { Transfer::borrowing(data, range) };
                    if !self.action.fetches() {
                        transfer.receive(engine, from).wait(engine).await?;
                        continue;
                    }
                    transfer
                }
                Some(data) => {
                    if room.len() < part.len() {
                        room = Transfer::owning(vec![0; part.len()]);
                    }
                    if !part.is_empty() {
                        room = room.receive(engine, from);
                        room.wait(engine).await?;
                    }
                    let mut old = vec![
                        0;
                        if self.action.fetches() {
                            range.len()
                        } else {
                            0
                        }
                    ];
                    let guard = loop {
                        match self
                            .exposure
                            .accumulate_lock(self.exposure.rank)
                            .try_lock(self.exposure.rank)
                        {
                            Ok(guard) => break guard,
                            Err(holder) => wait_for_holder(&self.channel, holder).await?,
                        }
                    };
                    let (target, operand) = ((data, range.start), &room.bytes()[..part.len()]);
                    (self.exposure.policy).apply(&guard, self.action, target, operand, &mut old)?;
                    Transfer::owning(old)
                }
            };
            if self.action.fetches() {
                reply.send(engine, to).wait(engine).await?;
            }
        }
        Ok(data.is_none() && !self.action.fetches())
    }
}

/// Lets a round of progress pass while `holder` has the accumulate lock. It fails if that has died.
pub async fn wait_for_holder(channel: &Channel, holder: usize) -> Result<()> {
    yield_now().await;
    let holder = channel.members.get(holder);
    let loss = holder.and_then(|it| channel.engine().loss_of(it.peer));
    loss.map_or(Ok(()), |cause| Err(cause.into()))
}
