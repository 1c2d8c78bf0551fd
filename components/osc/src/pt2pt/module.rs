//! One window's use of messages: its operations and its synchronisation calls.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use mica_datatype::{Error, Rank, Result, lock};
use mica_engine::PeerId;

use super::channel::Channel;
use super::completion::Completion;
use super::dispatcher::Handler;
use super::link::Link;
use super::locking::Locker;
use super::origin::{Issue, Origin};
use super::target::Server;
use super::wire::{self, Class, Header, Request, Signal};
use crate::bounce::Bounce;
use crate::component::Pt2ptParams;
use crate::exposure::Exposure;
use crate::operation::{LockKind, Operation, Place};

thread_local! {
    /// This thread's last lazy lock. It is settled before the next lock, on any window, so that
    /// locks are acquired in the order in which the program asks for them.
    static LAST_LAZY: Cell<Option<(Weak<Module>, Rank)>> = const { Cell::new(None) };
}

/// Spares locks in shared memory the look at [`LAST_LAZY`].
static HAS_BEEN_LAZY: AtomicBool = AtomicBool::new(false);

/// The short cuts that a window allows.
#[derive(Clone, Copy)]
pub struct Options {
    pub has_lazy_locks: bool,
    /// A fence is one message to each rank. Every access must then go by messages, and be in range.
    pub has_direct_fence: bool,
    /// Origins are told the atomic span, for the mtl's atomics.
    pub announces_span: bool,
}

pub struct Module {
    pub origin: Arc<Origin>,
    server: Arc<Server>,
    locker: Locker,
    exposure: Arc<Exposure>,
    options: Options,
    /// How many direct fences, and how many barriers, this process has begun.
    fences: AtomicU64,
    barriers: AtomicU64,
}

impl Module {
    /// Starts to serve the other members. With a control block, batches are revocable.
    pub fn open(
        channel: Channel,
        exposure: Arc<Exposure>,
        params: &Pt2ptParams,
        options: Options,
    ) -> Arc<Self> {
        let channel = Arc::new(channel);
        let (may_refuse, is_revocable) = (exposure.attached.is_some(), exposure.control.is_some());
        let origin = Arc::new(Origin::new(
            channel.clone(),
            params,
            may_refuse,
            is_revocable,
        ));
        let period = Duration::from_millis(params.overtake_after.into());
        let module = Arc::new(Self {
            server: Server::new(
                channel.clone(),
                exposure.clone(),
                params.batch_size.0,
                options.announces_span,
            ),
            locker: Locker::new(origin.clone(), period),
            origin,
            exposure,
            options,
            fences: 0.into(),
            barriers: 0.into(),
        });
        channel.dispatcher.open(channel.id(), module.clone());
        // The dispatcher passes on only the losses from now on.
        let engine = channel.engine();
        for member in channel.members.iter().filter(|_| engine.losses() > 0) {
            if let Some(cause) = engine.loss_of(member.peer) {
                module.fail(Some(member.peer), &cause.into());
            }
        }
        module
    }

    /// Stops serving, once every member has finished its operations.
    pub fn close(&self) {
        // The last of a long operation's messages may be about to end.
        let is_idle = || self.server.counts(|it| it.working == 0);
        drop(self.origin.wait_for_members(is_idle));
        self.channel().dispatcher.remove(self.channel().id());
    }

    #[inline]
    pub fn channel(&self) -> &Channel {
        &self.origin.channel
    }

    /// Starts an operation. The result tells when it is complete here, unless it is already or
    /// nobody has asked.
    pub fn access(
        &self,
        target: Rank,
        operation: &Operation,
        issue: Issue,
    ) -> Result<Option<Completion>> {
        let origin = &self.origin;
        let queue = |link: &mut Link| {
            link.revocable.is_pinned = true;
            (
                origin.queue(link, operation, issue),
                link.lazy_lock.is_some(),
            )
        };
        let (queued, is_lazy) = origin.link(target, queue);
        let queued = queued?;
        if is_lazy
            && queued
                .as_ref()
                .is_none_or(|it| it.is_full || it.completion.is_some())
        {
            self.settle(target)?;
        }
        let (completion, is_full) = match queued {
            Some(queued) => (queued.completion, queued.is_full),
            None => {
                let send = |link: &mut Link| origin.send_long(link, operation, issue);
                (Some(origin.link(target, send)?), true)
            }
        };
        if is_full {
            origin.make_room(target);
        }
        Ok(completion)
    }

    /// Gets the lazy lock on `target`, if there is one.
    pub fn settle(&self, target: Rank) -> Result<()> {
        self.locker.settle(target, None).map(drop)
    }

    /// Completes the operations to `targets` here, and if `is_remote`, there too.
    pub fn flush(&self, targets: &[Rank], is_remote: bool) -> Result<()> {
        let mut result = Ok(());
        for &target in targets {
            let is_lazy = self.origin.link(target, |link| {
                match link.lazy_lock {
                    Some(_) => return true,
                    None if is_remote => link.send_confirmed(self.channel()),
                    None => link.send(self.channel()),
                }
                false
            });
            if is_lazy {
                result = result.and(self.settle(target));
            }
        }
        let finish = |result: Result<()>, &target| result.and(self.origin.finish(target));
        targets.iter().fold(result, finish)
    }

    pub fn lock(self: &Arc<Self>, kind: LockKind, target: Rank) -> Result<()> {
        Self::settle_last()?;
        // A process may load and store its own memory as soon as the call returns.
        if !self.options.has_lazy_locks || target == self.channel().rank {
            return self.locker.lock(kind, target);
        }
        self.origin.link(target, |link| link.lazy_lock = Some(kind));
        HAS_BEEN_LAZY.store(true, Relaxed);
        match LAST_LAZY.try_with(|last| last.set(Some((Arc::downgrade(self), target)))) {
            Ok(()) => Ok(()),
            Err(_) => self.settle(target),
        }
    }

    /// Gets the lock that this thread last asked for, if that is still lazy.
    #[inline(always)]
    pub fn settle_last() -> Result<()> {
        #[inline(never)]
        fn settle() -> Result<()> {
            match LAST_LAZY.try_with(Cell::take).ok().flatten() {
                Some((module, target)) => module.upgrade().map_or(Ok(()), |it| it.settle(target)),
                None => Ok(()),
            }
        }
        if HAS_BEEN_LAZY.load(Relaxed) {
            settle()
        } else {
            Ok(())
        }
    }

    /// Completes the operations to `target` there, and gives its lock up.
    pub fn unlock(&self, kind: LockKind, target: Rank) -> Result<()> {
        let _ = LAST_LAZY.try_with(|last| {
            let is_other =
                |it: &(Weak<Self>, Rank)| !std::ptr::eq(it.0.as_ptr(), self) || it.1 != target;
            last.set(last.take().filter(is_other));
        });
        if !self.locker.settle(target, Some(&Request::Unlock))? {
            self.origin
                .link(target, |link| link.confirm(&Request::Unlock));
        }
        let result = self.origin.finish(target);
        if kind == LockKind::Exclusive {
            self.locker.leave_exclusive();
        }
        result
    }

    pub fn lock_all(&self) -> Result<()> {
        self.locker.enter_global(LockKind::Shared)
    }

    pub fn unlock_all(&self) {
        self.locker.leave_global();
    }

    pub fn has_direct_fence(&self) -> bool {
        self.options.has_direct_fence
    }

    /// A fence whose one message to each rank carries the last operations, and needs no answer.
    pub fn direct_fence(&self) -> Result<()> {
        let (rank, size) = (self.channel().rank, self.channel().members.len() as Rank);
        let others = (1..size).map(|step| (rank + step) % size);
        others
            .clone()
            .for_each(|target| self.end_epoch(target, &Request::Fence));
        let total = (self.fences.fetch_add(1, Relaxed) + 1) * (size as u64 - 1);
        let have_arrived = || self.server.counts(|it| it.fences >= total);
        let result = self.origin.wait_for_members(have_arrived);
        others.fold(result, |result, target| {
            result.and(self.origin.finish(target))
        })
    }

    /// The target waits for `last`, so it needs no confirmation.
    fn end_epoch(&self, target: Rank, last: &Request) {
        self.origin.link(target, |link| {
            wire::emit(last, &mut link.batch);
            link.is_unconfirmed = false;
            link.send(self.channel());
        });
    }

    /// A dissemination barrier.
    pub fn barrier(&self) -> Result<()> {
        let (rank, size) = (self.channel().rank as usize, self.channel().members.len());
        let total = self.barriers.fetch_add(1, Relaxed) + 1;
        for round in 0..size.next_power_of_two().ilog2() as usize {
            let next = (rank + (1 << round)) % size;
            self.channel()
                .signal(next as Rank, Signal::Barrier(round as u8));
            let has_come = || {
                self.server
                    .counts(|it| it.barriers.get(round) >= Some(&total))
            };
            self.origin.wait_for_members(has_come)?;
        }
        Ok(())
    }

    pub fn post(&self, origin: Rank) {
        self.channel().signal(origin, Signal::Post);
    }

    /// Waits until `target` has posted.
    pub fn start(&self, target: Rank) -> Result<()> {
        let take = |link: &mut Link| link.posts.checked_sub(1).map(|rest| link.posts = rest);
        self.origin
            .wait_for_members(|| self.origin.link(target, take).is_some())
    }

    /// Ends the access epoch at `targets`, and completes its operations here.
    pub fn complete(&self, targets: &[Rank]) -> Result<()> {
        // Only the target of a dynamic window may have something to report.
        let result = match self.exposure.attached {
            Some(_) => self.flush(targets, true),
            None => Ok(()),
        };
        targets
            .iter()
            .for_each(|&target| self.end_epoch(target, &Request::Complete));
        result.and(self.flush(targets, false))
    }

    /// How often origins have ever completed their access to this process.
    pub fn completions(&self) -> u64 {
        self.server.counts(|it| it.completions)
    }

    /// Settles who does the revocable batch from `origin` to `target`: whoever calls this first.
    pub fn claim(&self, origin: Rank, target: Rank, ticket: u64) -> bool {
        (self.last_claim(origin, target)).is_some_and(|it| it.fetch_max(ticket, SeqCst) < ticket)
    }

    /// The last ticket that either side has [claimed](Self::claim).
    pub fn last_claim(&self, origin: Rank, target: Rank) -> Option<&AtomicU64> {
        Some(&self.exposure.control.as_ref()?.extra(target as usize)[origin as usize])
    }

    /// Serves a get through the bounce buffer of `origin`, unless that has taken it back.
    fn bounce(&self, origin: Rank, ticket: u64, place: &Place) {
        let _reading = lock(&self.exposure.reading);
        match &self.exposure.control {
            Some(control) if self.claim(origin, self.channel().rank, ticket) => {
                Bounce(control.bounce(origin as usize)).fill(&self.exposure, place);
            }
            _ => self.server.on_revoked(origin),
        }
    }

    fn dispatch(&self, source: Rank, class: Class, mut records: &[u8]) -> Result<()> {
        let channel = self.channel();
        match class {
            Class::Bounced(ticket) => {
                if let Request::Access { place, .. } = wire::parse(&mut records)? {
                    self.bounce(source, ticket, &place);
                }
            }
            Class::Revocable(ticket) if !self.claim(source, channel.rank, ticket) => {
                self.server.on_revoked(source);
            }
            Class::Requests | Class::Revocable(_) => self.server.on_requests(source, records),
            Class::Replies => self.origin.link(source, |link| match link.loss {
                Some(_) => Ok(()),
                None => link.on_replies(channel, records),
            })?,
            Class::Signal => match wire::parse(&mut records)? {
                Signal::Granted(mode, is_granted) => {
                    self.locker.on_granted(source, mode, is_granted)
                }
                Signal::Recall => self.locker.on_recall(),
                Signal::Post => self.origin.link(source, |link| link.posts += 1),
                signal => self.server.on_signal(source, signal),
            },
        }
        Ok(())
    }
}

impl Handler for Module {
    fn handle(self: Arc<Self>, peer: PeerId, header: Header, records: &[u8]) {
        let member = self.channel().members.get(header.source as usize);
        if member.is_some_and(|it| it.peer == peer)
            && let Err(cause) = self.dispatch(header.source as Rank, header.class, records)
        {
            self.fail(Some(peer), &cause);
        }
    }

    fn fail(&self, peer: Option<PeerId>, cause: &Error) {
        let rank = self
            .channel()
            .members
            .iter()
            .position(|it| Some(it.peer) == peer);
        if peer.is_none() || rank.is_some() {
            self.origin.fail(rank.map(|it| it as Rank), cause);
        }
    }
}
