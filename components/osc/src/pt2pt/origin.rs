//! The origin's side: queues operations in batches, and waits for them.
//!
//! A write in an active-target epoch waits for the call that ends the epoch. Anything else leaves at
//! once if the link is idle, and otherwise with the next batch. Under a lazy lock, everything waits.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use mica_datatype::{Error, Rank, Result, error};
use mica_engine::{Lock, biased_lock};

use super::channel::Channel;
use super::completion::Completion;
use super::link::{Awaited, Link};
use super::long;
use super::transfer::Transfer;
use super::wire::{self, Class, Request, WindowId};
use crate::component::Pt2ptParams;
use crate::operation::Operation;

/// What a record may take beside its data, and still be inline.
const RECORD_ALLOWANCE: usize = 64;

/// The circumstances of an operation.
#[derive(Clone, Copy)]
pub struct Issue {
    /// It is in a passive-target epoch.
    pub is_passive: bool,
    /// The caller wants to hear when it is complete.
    pub has_request: bool,
}

/// An operation that is in its link's batch.
pub struct Queued {
    pub completion: Option<Completion>,
    /// The link takes no more before its batch is sent, or some replies have come.
    pub is_full: bool,
}

pub struct Origin {
    pub channel: Arc<Channel>,
    pub inline_limit: usize,
    pub piece_size: usize,
    batch_size: usize,
    max_outstanding: usize,
    /// Only the target knows whether an operation is in range, as in a dynamic window.
    may_refuse: bool,
    is_revocable: bool,
    links: Lock<BTreeMap<Rank, Link>>,
    /// The first loss of any member.
    loss: OnceLock<Error>,
    /// The loss of all of them.
    closure: OnceLock<Error>,
}

impl Origin {
    pub fn new(
        channel: Arc<Channel>,
        params: &Pt2ptParams,
        may_refuse: bool,
        is_revocable: bool,
    ) -> Self {
        Self {
            channel,
            inline_limit: params.inline_limit.0,
            piece_size: params.piece_size.0,
            batch_size: params.batch_size.0,
            max_outstanding: params.max_outstanding as usize,
            may_refuse,
            is_revocable,
            links: biased_lock(Default::default()),
            loss: OnceLock::new(),
            closure: OnceLock::new(),
        }
    }

    /// `change` must not make progress, as the dispatcher takes the same lock.
    #[inline]
    pub fn link<R>(&self, target: Rank, change: impl FnOnce(&mut Link) -> R) -> R {
        let new = || Link::new(target, self.is_revocable, self.closure.get().cloned());
        change(self.links.lock().entry(target).or_insert_with(new))
    }

    /// `target` is lost, or with `None`, every member.
    pub fn fail(&self, target: Option<Rank>, cause: &Error) {
        self.loss.get_or_init(|| cause.clone());
        match target {
            Some(target) => self.link(target, |link| link.fail(cause)),
            None => {
                self.closure.get_or_init(|| cause.clone());
                self.links
                    .lock()
                    .values_mut()
                    .for_each(|link| link.fail(cause));
            }
        }
    }

    /// Fails once any member is lost.
    pub fn check_members(&self) -> Result<()> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits for something that may depend on any member.
    pub fn wait_for_members(&self, mut condition: impl FnMut() -> bool) -> Result<()> {
        let mut holds = false;
        self.channel.engine().wait_until(|| {
            holds = condition();
            holds || self.loss.get().is_some()
        });
        if holds { Ok(()) } else { self.check_members() }
    }

    /// Puts an operation in the link's batch, unless it is too long.
    pub fn queue(
        &self,
        link: &mut Link,
        operation: &Operation,
        issue: Issue,
    ) -> Result<Option<Queued>> {
        link.loss.clone().map_or(Ok(()), Err)?;
        if operation.length() > self.inline_limit {
            return Ok(None);
        }
        let (start, operand) = (link.batch.len(), operation.operand);
        wire::emit(&request(operation, None), &mut link.batch);
        let end = link.batch.len();
        if end - start + operand.size() > self.inline_limit + RECORD_ALLOWANCE {
            link.batch.truncate(start);
            return Ok(None);
        }
        link.batch.resize(end + operand.size(), 0);
        operand.read(0, &mut link.batch[end..]);
        self.note_write(link, operation);
        let mut completion = None;
        if let Some(result) = operation.result {
            let completer;
            (completion, completer) = issue.has_request.then(Completion::new).unzip();
            let awaited = Awaited::Data((*result).into(), operation.length(), completer);
            link.awaited.push_back(awaited);
        }
        if issue.is_passive || operation.result.is_some() || link.revocable.is_on() {
            link.send_when_idle(&self.channel);
        }
        let is_full =
            link.batch.len() >= self.batch_size || link.outstanding() > self.max_outstanding;
        Ok(Some(Queued {
            completion,
            is_full,
        }))
    }

    /// Sends an operation whose data or description is too long for a batch.
    /// The link must have no lazy lock.
    pub fn send_long(
        &self,
        link: &mut Link,
        operation: &Operation,
        issue: Issue,
    ) -> Result<Completion> {
        let (channel, mut record) = (&self.channel, Vec::new());
        wire::emit(&request(operation, Some(self.piece_size)), &mut record);
        if record.len() > wire::LONGEST_DESCRIPTION {
            return Err(error!(
                Type,
                "target_datatype takes more than 1 GiB to describe"
            ));
        }
        let is_long = record.len() > self.inline_limit;
        match is_long {
            true => wire::emit(&Request::Long(record.len()), &mut link.batch),
            false => link.batch.append(&mut record),
        }
        self.note_write(link, operation);
        link.revocable.is_pinned = true;
        match issue.is_passive {
            true => link.send_confirmed(channel),
            false => link.send(channel),
        }
        if is_long {
            let to = channel.envelope(link.target, WindowId::payload_tag);
            let engine = channel.engine().clone();
            let send = Transfer::owning(record).send(&engine, to);
            link.add_transfer(
                channel.spawn(async move { Ok(send.wait(&engine).await.map(drop)?) }),
            );
        }
        let completion = long::start(channel, link.target, operation, self.piece_size);
        link.add_transfer(completion.clone());
        Ok(completion)
    }

    /// Offers a get whose data goes through the bounce buffer, and gives its ticket.
    pub fn offer_bounced(&self, link: &mut Link, operation: &Operation) -> u64 {
        link.revocable.ticket += 1;
        let ticket = link.revocable.ticket;
        let request = request(operation, None);
        link.send_copy(&self.channel, Class::Bounced(ticket), Some(&request));
        ticket
    }

    /// Fetched data confirms every earlier request, but does not tell whether one was refused.
    fn note_write(&self, link: &mut Link, operation: &Operation) {
        link.is_unconfirmed = match operation.result {
            Some(_) => link.is_unconfirmed && self.may_refuse,
            None => true,
        };
    }

    /// Sends the batch, and waits while too much is outstanding.
    pub fn make_room(&self, target: Rank) {
        self.link(target, |link| link.send(&self.channel));
        let has_room = |link: &mut Link| link.outstanding() <= self.max_outstanding;
        self.channel
            .engine()
            .wait_until(|| self.link(target, has_room));
    }

    /// The targets with something to send, to wait for or to report.
    pub fn busy(&self) -> Vec<Rank> {
        let mut links = self.links.lock();
        let busy = links
            .values_mut()
            .filter_map(|it| it.is_busy().then_some(it.target));
        busy.collect()
    }

    /// Waits for all that has been asked of `target`, and reports its first failure. What other
    /// threads ask meanwhile is not waited for.
    pub fn finish(&self, target: Rank) -> Result<()> {
        let (mut mark, mut outcome) = (None, None);
        self.channel.engine().wait_until(|| {
            outcome = self.link(target, |link| {
                let mark = *mark.get_or_insert_with(|| {
                    if link.lazy_lock.is_none() {
                        link.send(&self.channel);
                    }
                    link.mark()
                });
                link.has_reached(mark).then(|| link.take_error())
            });
            outcome.is_some()
        });
        outcome.unwrap_or(Ok(()))
    }

    /// Waits for the transfers to `target` only.
    pub fn finish_transfers(&self, target: Rank) {
        let mark = self.link(target, |link| link.mark());
        let is_done = || self.link(target, |link| link.has_transferred(mark));
        self.channel.engine().wait_until(is_done);
    }
}

fn request<'a>(operation: &'a Operation, piece: Option<usize>) -> Request<'a> {
    Request::Access {
        action: operation.action,
        place: operation.place.clone(),
        operand: operation.operand.size(),
        piece,
    }
}
