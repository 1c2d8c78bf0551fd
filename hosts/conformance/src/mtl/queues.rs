//! The checks of what an mtl tells the host about its queues.

use mica_framework::mtl::{ANY_TAG, Arrival};

use super::end::End;
use super::matching::await_message;
use crate::driver::Driver;
use crate::outcome::{Checked, Rule, Stop, is_one_line};
use crate::rig::Rig;
use crate::watchdog::watched;

pub(super) fn listing(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    let (unmatched, awaited) = (end.other(1), end.other(2));
    let (send, receive) = (end.send(unmatched, 0, 8), end.receive(awaited, 24));
    await_message(&mut end, unmatched, false)?;
    let is_busy = watched("is_busy", || end.module.is_busy());
    Rule::Claims.demand(is_busy, "`is_busy` is false while it holds a receive")?;

    let is_whole = watched("lists_queues", || end.module.lists_queues());
    let found = watched("unmatched", || end.module.unmatched(10));
    let listed: Vec<_> = found.iter().map(|it| (it.envelope, it.len)).collect();
    let is_right = listed == [(unmatched, 8)] || (listed.is_empty() && !is_whole);
    Rule::Claims.demand(
        is_right,
        format_args!("`unmatched` gave {found:?} for one message"),
    )?;
    let pending = watched("pending", || end.module.pending(10));
    let receives = pending.iter().filter(|it| !it.is_send);
    let listed: Vec<_> = receives.map(|it| (it.envelope, it.len)).collect();
    let is_right = listed == [(awaited, 24)] || (listed.is_empty() && !is_whole);
    Rule::Claims.demand(
        is_right,
        format_args!("`pending` gave {pending:?} for one receive"),
    )?;
    let keeps_to_limit = end.module.unmatched(0).is_empty() && end.module.pending(0).is_empty();
    Rule::Claims.demand(keeps_to_limit, "it lists more than it was asked for")?;

    let is_wrong = watched("take_posted", || end.module.take_posted(&unmatched)).is_some();
    Rule::Matching.demand(!is_wrong, "`take_posted` gave a receive that does not fit")?;
    if let Some(taken) = watched("take_posted", || end.module.take_posted(&awaited)) {
        let is_it = taken.id() == receive.operation.id();
        Rule::Matching.demand(is_it, "`take_posted` gave another receive")?;
        taken.cancelled();
    }
    let receive = end.receive(unmatched, 8);
    end.expect(receive, unmatched, 0, 8)?;
    end.finish(send)?;
    is_one_line(&watched("describe", || end.module.describe()))?;
    let counters = watched("counters", || end.module.counters());
    let to_peer = counters.iter().filter(|it| it.peer == rig.other());
    let bytes: u64 = to_peer.map(|it| it.bytes).sum();
    let evidence = format_args!("its counters have {bytes} bytes for two messages of 8");
    Rule::Claims.demand(counters.is_empty() || bytes == 16, evidence)?;
    end.meet(())
}

/// The first message matches a tracked receive, and the second waits behind it.
pub(super) fn tracking(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    let (first, second) = (end.other(1), end.other(2));
    let receive = end.receive(end.other(ANY_TAG), 8);
    let id = receive.operation.id();
    watched("track", || end.module.track(id, true));
    let is_early = watched("match_of", || end.module.match_of(id)).is_some();
    Rule::Matching.demand(!is_early, "`match_of` names a message before any was sent")?;
    end.meet(())?;
    let sends = [end.send(first, 0, 8), end.send(second, 1, 8)];
    end.expect(receive, first, 0, 8)?;
    let found = await_message(&mut end, second, false)?;
    let later = watched("order_of", || end.module.order_of(&found));
    let matched = watched("match_of", || end.module.match_of(id));
    watched("track", || end.module.track(id, false));
    let receive = end.receive(second, 8);
    end.expect(receive, second, 1, 8)?;
    end.finish_all(sends)?;
    end.meet(())?;
    let Some(Arrival { envelope, order }) = matched else {
        return Err(Stop::skipped("it does not track receives"));
    };
    Rule::Matching.demand(
        envelope == first,
        format_args!("`match_of` gave {envelope:?}"),
    )?;
    let evidence = format_args!("a message of order {order} came before one of order {later:?}");
    Rule::Order.demand(later.is_some_and(|later| later > order), evidence)
}
