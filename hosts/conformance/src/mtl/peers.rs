//! The checks of peers that are not known yet, are removed, or belong to another job.

use mica_framework::{ErrorKind, Job};

use super::end::End;
use crate::driver::{Driver, LULL};
use crate::outcome::{Checked, Rule, Stop};
use crate::rig::Rig;
use crate::watchdog::watched;

pub(super) fn parked(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::open(rig)?;
    if !end.module.caps().parks_sends {
        return Err(Stop::skipped("it needs every address at the start"));
    }
    rig.job.withhold_address(true);
    let envelope = end.other(0);
    let lengths = [8, 300_000, 0];
    let sends: Vec<_> = (0..3)
        .map(|index| end.send(envelope, index, lengths[index]))
        .collect();
    end.pass(LULL)?;
    let is_flushed = watched("flush", || end.module.flush());
    let are_pending = sends.iter().all(|send| !send.is_done());
    Rule::Closing.demand(
        are_pending || !is_flushed,
        "`flush` is true while sends are parked",
    )?;
    end.meet(())?;
    rig.job.withhold_address(false);
    watched("resolved", || end.module.resolved(rig.other()));
    for (index, len) in lengths.into_iter().enumerate() {
        let receive = end.receive(envelope, 300_000);
        end.expect(receive, envelope, index, len)?;
    }
    end.finish_all(sends)?;
    end.meet(())
}

pub(super) fn removal(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::open(rig)?;
    Rule::Opening.call("add_peer", || end.module.add_peer(rig.other()))?;
    end.greet()?;
    let receive = end.receive(end.other(1), 8);
    watched("remove_peer", || end.module.remove_peer(rig.other()));
    end.pass(LULL)?;
    end.meet(())?;
    if !receive.is_done() {
        return Err(Stop::skipped(
            "it keeps a removed peer, so no endpoint can use it",
        ));
    }
    Rule::LostPeer.expect_refusal("a receive from a removed peer", receive.operation.outcome())?;
    Rule::Opening.call("add_peer", || end.module.add_peer(rig.other()))?;
    // Each side's sends fail until it has heard that the other has added it again.
    end.meet(())?;
    let has_returned = end.until(|end| {
        let receive = end.receive(end.other(3), 0);
        !receive.is_done()
    })?;
    Rule::Delivery.demand(has_returned, "a peer that was added again is still refused")?;
    end.greet()
}

/// The other process is in another job here, so its id is none of this job's ranks.
pub(super) fn outsider(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::open(rig)?;
    match watched("extend", || end.module.extend(&rig.host().for_other_jobs())) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(Stop::skipped(error)),
        outcome => Rule::Opening.expect("extend", outcome)?,
    }
    let address = rig.exchange(watched("address", || end.module.address()))?;
    rig.job.make_outsider(address);
    let other = rig.other();
    Rule::Opening.call("add_peer", || end.module.add_peer(other))?;
    end.greet()?;

    rig.kill_receiver()?;
    let is_reported = end.until(|_| rig.job.loss_of(other).is_some())?;
    Rule::LostPeer.demand(
        is_reported,
        "an added peer was killed, and `report_lost` was not called",
    )?;
    rig.job.forget_other();
    watched("forget", || end.module.forget(other));
    let receive = end.receive(end.other(0), 8);
    let has_failed = end.until(|_| receive.is_done())? && receive.operation.outcome().is_err();
    Rule::LostPeer.demand(has_failed, "a receive from a forgotten peer did not fail")
}
