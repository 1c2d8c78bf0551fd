//! osc `rdma` within a host, where the mtl's put and get are cross-memory attach.
//!
//! An origin can do any operation by itself: an accumulate is a get and a put under the target's
//! accumulate lock, which lies in the control block. But each step is a system call, and costs more
//! than a round trip to a target that is inside Mica. So short operations are first *offered* in a
//! message. If the target has not claimed its ticket when a flush has waited about as long as the
//! system calls would take, the origin claims it and does them. So the wait at most doubles their cost.
//! Longer gets are offered too, in [`long`](super::long).

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mica_datatype::raw::Buffer;
use mica_datatype::{Rank, Result, lock};
use mica_engine::PeerId;

use super::memory::RemoteMemory;
use super::regions::Regions;
use super::remote::{Calls, Remote};
use crate::accumulate;
use crate::component::RdmaParams;
use crate::operation::{Action, Operation};
use crate::pt2pt::completion::Completion;
use crate::pt2pt::link::{Awaited, Link};
use crate::pt2pt::module::Module;
use crate::pt2pt::origin::Issue;
use crate::pt2pt::wire::{self, Request};
use crate::sm::SharedControl;

pub struct OneHost {
    pub messages: Arc<Module>,
    remotes: Arc<[Remote]>,
    pub control: Arc<SharedControl>,
    pub peers: Arc<[PeerId]>,
    pub regions: Option<Regions>,
    /// Zero if nothing is offered.
    pub target_wait: Duration,
    direct_runs: u32,
    max_revoked: u32,
    /// Held by the thread that uses this rank's bounce buffer.
    pub bouncing: Mutex<()>,
}

impl OneHost {
    pub fn new(
        messages: Arc<Module>,
        remotes: Arc<[Remote]>,
        control: Arc<SharedControl>,
        regions: Option<usize>,
        params: &RdmaParams,
    ) -> Self {
        let channel = messages.channel();
        let peers: Arc<[_]> = channel.members.iter().map(|it| it.peer).collect();
        let regions = regions.map(|capacity| Regions {
            control: control.clone(),
            engine: channel.engine().clone(),
            peers: peers.clone(),
            rank: channel.rank as usize,
            capacity,
            keys: Default::default(),
        });
        Self {
            messages,
            remotes,
            control,
            peers,
            regions,
            target_wait: Duration::from_micros(params.target_wait.into()),
            direct_runs: params.direct_runs,
            max_revoked: params.max_revoked,
            bouncing: Mutex::default(),
        }
    }

    /// Like [`Module::access`].
    pub fn access(
        &self,
        target: Rank,
        operation: &Operation,
        issue: Issue,
    ) -> Result<Option<Completion>> {
        let (origin, remote) = (&self.messages.origin, &self.remotes[target as usize]);
        let calls = &mut *lock(&remote.turn);
        let is_short = operation.length() <= origin.inline_limit;
        let runs = if is_short { runs_of(operation) } else { 1 };
        let is_cheap = calls.offered == 0 && calls.made.saturating_add(runs) <= self.direct_runs;
        let offered = origin.link(target, |link| {
            if link.revocable.is_pinned && !link.is_busy() {
                link.revocable.is_pinned = remote.is_refused();
            }
            // With more ranks than cores, a target is seldom running.
            let is_away = link.revocable.unnoticed > 0
                || calls.absence.lasts()
                || origin.channel.engine().is_oversubscribed();
            let is_gone =
                link.revocable.unnoticed >= self.max_revoked || self.target_wait.is_zero();
            if !link.revocable.is_on() || is_gone || is_away && is_cheap {
                return Ok(None);
            }
            origin.queue(
                link,
                operation,
                Issue {
                    has_request: false,
                    ..issue
                },
            )
        })?;
        let count = if offered.is_some() {
            &mut calls.offered
        } else {
            &mut calls.made
        };
        *count = count.saturating_add(runs);
        match offered {
            // Nothing would take the offer back for a request that is only waited for.
            Some(it) if it.is_full || issue.has_request && operation.result.is_some() => {
                self.settle(target, calls)
                    .and_then(|()| match issue.has_request {
                        true => self.messages.flush(&[target], false),
                        false => Ok(()),
                    })?;
                Ok(None)
            }
            Some(_) => Ok(None),
            None => {
                self.settle(target, calls)?;
                match !is_short && matches!(operation.action, Action::Get) {
                    true => self.get_long(target, operation, issue, &mut calls.absence),
                    false => self.execute_or_send(target, operation, issue),
                }
            }
        }
    }

    pub fn flush(&self, target: Rank, is_remote: bool) -> Result<()> {
        let mut calls = lock(&self.remotes[target as usize].turn);
        let settled = self.settle(target, &mut calls);
        let has_made_calls = std::mem::take(&mut calls.made) > 0;
        let is_busy = self.messages.origin.link(target, |link| {
            // Whatever is left goes by messages, as does all that other threads add meanwhile.
            let is_busy = link.is_busy();
            link.revocable.is_pinned |= is_busy;
            is_busy
        });
        if is_busy {
            let flushed = self.messages.flush(&[target], is_remote);
            return settled.and(flushed);
        }
        drop(calls);
        // Nothing has been waited for, and the program may be polling.
        if has_made_calls {
            self.messages.channel().engine().progress();
        }
        settled
    }

    /// Sees to it that every revocable operation to `target` is done, by one side or the other.
    fn settle(&self, target: Rank, calls: &mut Calls) -> Result<()> {
        let limit = self
            .target_wait
            .saturating_mul(std::mem::take(&mut calls.offered));
        let (origin, channel) = (&self.messages.origin, self.messages.channel());
        let unanswered =
            |link: &mut Link| (!link.revocable.batch.is_empty()).then_some(link.revocable.ticket);
        let mut offer = origin.link(target, unanswered);
        while let Some(ticket) = offer {
            let mut is_answered = || {
                offer = origin.link(target, unanswered);
                offer != Some(ticket)
            };
            if channel.engine().wait_at_most(limit, &mut is_answered) {
                calls.absence.note(true);
                continue;
            }
            let revoked = origin.link(target, |link| {
                let is_ours = unanswered(link) == Some(ticket) && self.revoke(link, ticket);
                is_ours.then(|| link.take_back())
            });
            calls.absence.note(revoked.is_none());
            match revoked {
                Some((requests, awaited)) => return self.replay(target, &requests, awaited),
                None => channel.engine().wait_until(is_answered),
            }
        }
        Ok(())
    }

    /// Takes an offer back, unless the target has claimed it.
    pub fn revoke(&self, link: &mut Link, ticket: u64) -> bool {
        let is_ours = (self.messages).claim(self.messages.channel().rank, link.target, ticket);
        link.revocable.unnoticed += u32::from(is_ours);
        is_ours
    }

    /// Does the requests that were taken back.
    fn replay(
        &self,
        target: Rank,
        mut requests: &[u8],
        mut awaited: VecDeque<Awaited>,
    ) -> Result<()> {
        awaited.retain(|it| matches!(it, Awaited::Data(..)));
        while !requests.is_empty() {
            let Request::Access {
                action,
                place,
                operand,
                ..
            } = wire::parse(&mut requests)?
            else {
                continue;
            };
            let operand = wire::take_data(&mut requests, operand)?;
            let result = match awaited.pop_front_if(|_| action.fetches()) {
                Some(Awaited::Data(result, ..)) => Some(result),
                _ => None,
            };
            let issue = Issue {
                is_passive: true,
                has_request: false,
            };
            let operand = Buffer::bytes(operand.as_ptr(), operand.len());
            let result = result.as_ref().map(|it| it.buffer());
            // SAFETY: the result was awaited until now, and the operand was inline.
            let operation = unsafe { Operation::again(action, place, operand, result) };
            self.execute_or_send(target, &operation, issue)?;
        }
        Ok(())
    }

    /// Nothing may be on offer.
    pub fn execute_or_send(
        &self,
        target: Rank,
        operation: &Operation,
        issue: Issue,
    ) -> Result<Option<Completion>> {
        let origin = &self.messages.origin;
        // Each run of bytes takes a system call, and accumulates must not overtake messages.
        let is_suited = (operation.place.datatype.is_contiguous()
            || operation.length() <= origin.inline_limit)
            && !(operation.action.is_atomic() && origin.link(target, |link| link.is_busy()))
            && !self.remotes[target as usize].is_refused();
        if is_suited && self.execute(target, operation)? {
            return Ok(None);
        }
        self.messages.access(target, operation, issue)
    }

    /// Does an operation by put and get. After `false` nothing has happened, as there is no key.
    fn execute(&self, target: Rank, operation: &Operation) -> Result<bool> {
        let (remote, channel) = (&self.remotes[target as usize], self.messages.channel());
        let Operation {
            action, ref place, ..
        } = *operation;
        let region = match &self.regions {
            Some(regions) => regions.find(target as usize, place.span())?,
            None => None,
        };
        let (key, base) = match &region {
            Some(region) => (region.key(), region.start),
            None if remote.key.is_empty() => return Ok(false),
            None => (&*remote.key, 0),
        };
        let messages = &*self.messages;
        let memory = RemoteMemory {
            messages,
            target,
            remote,
            key,
            base,
            place,
        };
        let is_in_place = operation
            .result
            .unwrap_or(operation.operand)
            .contiguous()
            .is_some();
        let piece = match action.is_atomic() || !is_in_place {
            true => self.messages.origin.piece_size,
            false => usize::MAX,
        };
        operation.for_each_piece(piece, |start, operand, result| match action {
            Action::Put => memory.write(start, operand),
            Action::Get => memory.read(start, result),
            _ => {
                let lock = self.control.accumulate_lock(target as usize);
                let _guard = accumulate::acquire(
                    &lock,
                    channel.engine(),
                    &self.peers,
                    channel.rank as usize,
                )?;
                memory.accumulate(action, start, operand, result)
            }
        })?;
        Ok(true)
    }
}

/// How many runs of the target's bytes an operation reaches.
fn runs_of(operation: &Operation) -> u32 {
    let (datatype, mut runs) = (&operation.place.datatype, 0);
    match datatype.is_contiguous() {
        true => runs = 1,
        false => datatype.walk(0..operation.length(), &mut |it| runs += it.count as u32),
    }
    runs
}
