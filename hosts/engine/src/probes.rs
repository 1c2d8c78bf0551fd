//! Futures that wait for a message without a receive.
//!
//! No operation completes for them. So after a change the engine sets the unexpected messages
//! beside their patterns, and wakes those that have a match.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use mica_framework::mtl::Module;

use crate::messages::finalized;
use crate::requeue::Requeued;
use crate::wakeup::{Wakeup, is_spinning};
use crate::{ANY_TAG, Engine, Envelope, PeerId, Probed, Result};

/// A pattern's context, peer and tag, and a serial number.
type Key = (u32, u32, i32, u64);

#[derive(Default)]
pub struct Probes {
    awaited: BTreeMap<Key, Wakeup>,
    serial: u64,
    /// The engine's count of changes when they were last set beside the messages.
    checked_at: u64,
}

impl Probes {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Wakes those that would find a message, at a cost of the shorter of the two lists.
    /// `is_listed` says whether the mtl lists its unexpected messages.
    pub fn wake_matched(
        &mut self,
        changes: u64,
        mtl: &mut Module,
        requeued: &mut Requeued,
        is_listed: bool,
    ) {
        if std::mem::replace(&mut self.checked_at, changes) == changes {
            return;
        }
        let is_listed = is_listed && !requeued.is_in_use();
        let unexpected = is_listed.then(|| mtl.unmatched(self.awaited.len()));
        let Some(unexpected) = unexpected.filter(|it| it.len() < self.awaited.len()) else {
            return self.probe_each(mtl, requeued);
        };
        for Envelope { context, peer, tag } in unexpected.into_iter().map(|it| it.envelope) {
            for (PeerId(peer), tag) in [peer, PeerId::ANY]
                .into_iter()
                .flat_map(|peer| [(peer, tag), (peer, ANY_TAG)])
            {
                let alike = (context, peer, tag, 0)..=(context, peer, tag, u64::MAX);
                let matched = self.awaited.extract_if(alike, |_, _| true);
                matched.for_each(|(_, wakeup)| wakeup.queue());
            }
        }
    }

    /// Wakes those that would find a message or an error.
    pub fn probe_each(&mut self, mtl: &mut Module, requeued: &mut Requeued) {
        let is_over = |&(context, peer, tag, _): &Key, _: &mut Wakeup| {
            let peer = PeerId(peer);
            let found = requeued.probe(mtl, Envelope { context, peer, tag }, false);
            !matches!(found, Ok(None))
        };
        let over = self.awaited.extract_if(.., is_over);
        over.for_each(|(_, wakeup)| wakeup.queue());
    }

    pub fn wake_all(&mut self) {
        let awaited = std::mem::take(&mut self.awaited);
        awaited.values().for_each(Wakeup::queue);
    }
}

/// The future of [`Engine::probed`].
pub struct Probing<'e> {
    engine: &'e Engine,
    pattern: Envelope,
    claim: bool,
    key: Option<Key>,
}

impl Future for Probing<'_> {
    type Output = Result<Probed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let found = match is_spinning(context.waker()) {
            true => this.engine.probe(this.pattern, this.claim),
            false => this.probe_or_register(this.engine.0.tasks.wakeup(context.waker())),
        };
        found.transpose().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Probing<'_> {
    fn probe_or_register(&mut self, wakeup: Wakeup) -> Result<Option<Probed>> {
        // Like `wakeup`, it is dropped after the lock.
        let _last;
        let core = &mut *self.engine.0.core.lock();
        let mtl = core.mtl.as_mut().ok_or_else(finalized)?;
        let found = core.requeued.probe(mtl, self.pattern, self.claim)?;
        if found.is_none() {
            let Envelope { context, peer, tag } = self.pattern;
            core.probes.serial += 1;
            let key = (self.key).get_or_insert((context, peer.0, tag, core.probes.serial));
            _last = core.probes.awaited.insert(*key, wakeup);
        }
        Ok(found)
    }
}

impl Drop for Probing<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let wakeup = self.engine.0.core.lock().probes.awaited.remove(&key);
            drop(wakeup);
        }
    }
}

impl Engine {
    /// Wakes the futures whose probes fail now, as after the loss of a peer.
    pub(crate) fn probe_for_each_future(&self) {
        let mut guard = self.0.core.lock();
        let core = &mut *guard;
        if let Some(mtl) = &mut core.mtl {
            core.probes.probe_each(mtl, &mut core.requeued);
        }
        drop(guard);
        self.notify();
    }

    /// Ends with the message that [`probe`](Self::probe) finds, once there is one.
    #[inline]
    pub fn probed(&self, pattern: Envelope, claim: bool) -> Probing<'_> {
        Probing {
            engine: self,
            pattern,
            claim,
            key: None,
        }
    }
}
