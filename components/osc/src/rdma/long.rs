//! The origin's side of long gets within a host, which it offers a [`Bounce`] buffer at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mica_datatype::{Rank, Result};

use super::host::OneHost;
use super::remote::Absence;
use crate::bounce::Bounce;
use crate::operation::Operation;
use crate::pt2pt::completion::Completion;
use crate::pt2pt::link::Link;
use crate::pt2pt::origin::Issue;

/// How long a target that has claimed a get may take for a step, with its page faults.
const STEP_WAIT: Duration = Duration::from_micros(50);

impl OneHost {
    /// Takes a get through the bounce buffer for as long as the target is there to take part.
    pub fn get_long(
        &self,
        target: Rank,
        get: &Operation,
        issue: Issue,
        absence: &mut Absence,
    ) -> Result<Option<Completion>> {
        let (length, capacity) = (get.length(), self.own_bounce().capacity());
        if length <= capacity && self.bounce(target, get, absence) {
            return Ok(None);
        }
        let mut done = 0;
        while (1..length).contains(&capacity)
            && let Some(part) = get.part_of_get(done..length.min(done + capacity))
            && self.bounce(target, &part, absence)
        {
            done += part.length();
            if done == length {
                return Ok(None);
            }
        }
        let rest = get.part_of_get(done..length).filter(|_| done > 0);
        self.execute_or_send(target, rest.as_ref().unwrap_or(get), issue)
    }

    fn own_bounce(&self) -> Bounce<'_> {
        Bounce(self.control.bounce(self.messages.channel().rank as usize))
    }

    /// Does a get through the bounce buffer, if the target claims it at once and keeps up. Nothing
    /// may be on offer. After `false` the get is still to be done.
    fn bounce(&self, target: Rank, get: &Operation, absence: &mut Absence) -> bool {
        let (origin, channel) = (&self.messages.origin, self.messages.channel());
        let (engine, bounce) = (channel.engine(), self.own_bounce());
        let is_suited = get.place.size() <= bounce.capacity()
            && get.place.datatype.predefined().is_some()
            && !self.target_wait.is_zero()
            && !engine.is_oversubscribed()
            && !absence.lasts();
        let bouncing = is_suited.then(|| self.bouncing.try_lock().ok()).flatten();
        let Some((result, _bouncing)) = get.result.zip(bouncing) else {
            return false;
        };
        let offer = |link: &mut Link| {
            let is_present = link.revocable.unnoticed == 0 && link.loss.is_none();
            let is_free = !link.is_busy() && !bounce.is_lent();
            (link.revocable.is_on() && is_present && is_free).then(|| {
                bounce.reset(true);
                origin.offer_bounced(link, get)
            })
        };
        let Some(ticket) = origin.link(target, offer) else {
            return false;
        };
        let last_claim = self.messages.last_claim(channel.rank, target);
        let is_claimed = || last_claim.is_some_and(|it| it.load(Relaxed) >= ticket);
        if !engine.wait_at_most(self.target_wait, is_claimed)
            && origin.link(target, |link| self.revoke(link, ticket))
        {
            bounce.reset(false);
        }
        let wait = |holds: &dyn Fn() -> bool| engine.wait_at_most(STEP_WAIT, holds);
        let is_done = bounce.drain(result, get.length(), wait);
        absence.note(is_done);
        if is_done {
            engine.count_shared("osc rdma", self.peers[target as usize], get.length());
        }
        is_done
    }
}
