//! The checks of a btl. Both processes run each function.

mod direct;
mod end;

use std::thread;

use mica_framework::PeerId;
use mica_registry::Reach;

use self::end::{End, LARGEST, Way};
use crate::driver::{Driver, LULL};
use crate::outcome::{Checked, Rule, Stop, is_one_line};
use crate::rig::{Rig, leaves_no_descriptor};
use crate::watchdog::watched;
use crate::{Check, pattern};

pub(crate) const SUITE: &[Check] = &[
    Check::new(
        "first",
        "a fragment to a peer that has not connected",
        first,
    ),
    Check::new("sizes", "payloads from 0 bytes to the limit", sizes),
    Check::new("order", "mixed sizes, both ways at once", order),
    Check::new(
        "copies",
        "zero-copy and packed sends, in order with plain ones",
        copies,
    ),
    Check::new("full", "a full queue recovers and loses nothing", full),
    Check::new(
        "wake",
        "a sleeper wakes for a new peer, a fragment and room",
        wake,
    ),
    Check::new("rest", "an idle module sleeps", rest),
    Check::new(
        "unattended",
        "a fragment arrives with no further call by its sender",
        unattended,
    ),
    Check::new("direct", "put and get", direct::put_and_get),
    Check::new(
        "atomics",
        "fetch and add, and compare and swap",
        direct::atomics,
    ),
    Check::new(
        "stranger",
        "a process without the job's secret gets nothing in",
        stranger,
    ),
    Check::new("lost", "a peer is killed, and then forgotten", lost),
    Check::new("close", "a peer closes; no descriptor is left", close),
];

/// A queue that takes this much while nobody reads has no bound worth the name.
const BOUNDLESS: usize = 256 << 20;

fn first(rig: &Rig) -> Checked {
    let mut end = End::open(rig)?;
    if rig.sends() {
        end.connect()?;
    }
    one_way(&mut end, rig, &[8])?;
    is_one_line(&watched("describe", || end.module().describe()))?;
    let counters = watched("counters", || end.module().counters());
    let are_its_own = counters.iter().all(|one| one.peer == PeerId::ANY);
    Rule::Claims.demand(
        are_its_own,
        "its counters name a peer, which only the mtl's may",
    )
}

fn sizes(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    let lengths = pattern::lengths(end.caps().max_payload.min(LARGEST));
    one_way(&mut end, rig, &lengths)
}

fn one_way(end: &mut End, rig: &Rig, lengths: &[usize]) -> Checked {
    if rig.sends() {
        end.send_all(lengths)?;
    }
    if rig.receives() {
        end.expect(lengths)?;
    }
    end.meet(())
}

fn order(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    let lengths = pattern::mixed_lengths(3000, end.caps().max_payload.min(64 << 10));
    end.send_all(&lengths)?;
    end.expect(&lengths)?;
    end.meet(())
}

fn copies(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    end.ways = &[Way::ZeroCopy, Way::Plain, Way::Packed];
    let lengths = pattern::mixed_lengths(600, end.caps().max_payload.min(256 << 10));
    one_way(&mut end, rig, &lengths)
}

fn full(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::linked(rig)?;
    for _ in 0..3 {
        let lengths = fill(&mut end, rig)?;
        if rig.sends() {
            let has_room = end.until(|end| end.offer(lengths.len() - 1, lengths[0]))?;
            Rule::Room.demand(
                has_room,
                "`send` still says Full after the peer has read everything",
            )?;
        } else {
            end.expect(&lengths)?;
        }
        end.meet(())?;
    }
    Ok(())
}

/// Sends while the receiver makes no call. Returns the lengths offered; the last was refused.
fn fill(end: &mut End, rig: &Rig) -> Checked<Vec<usize>> {
    let len = end.caps().max_payload.min(64 << 10);
    let mut taken = 0;
    rig.exchange(())?;
    while rig.sends() && end.offer(taken, len) {
        taken += 1;
        let evidence = format_args!("`send` took {taken} fragments while the peer read none");
        Rule::Room.demand(taken * len < BOUNDLESS, evidence)?;
    }
    Ok(vec![len; taken + rig.exchange(taken)? + 1])
}

fn wake(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::open(rig)?;
    for (round, awaited) in ["a new peer's fragment", "a fragment", "a fragment"]
        .iter()
        .enumerate()
    {
        if rig.sends() {
            end.pass(LULL)?;
            if round == 0 {
                end.connect()?;
            }
            end.send_all(&[8])?;
        } else {
            end.sleep_until(awaited, |end| !end.news.arrived.is_empty())?;
            end.expect(&[8])?;
        }
        end.meet(())?;
    }
    let lengths = fill(&mut end, rig)?;
    if rig.sends() {
        let mut is_sent = false;
        end.sleep_until("room to send", |end| {
            is_sent = is_sent || end.offer(lengths.len() - 1, lengths[0]);
            is_sent
        })?;
    } else {
        thread::sleep(LULL);
        // The sender notices first if it is not woken, and knows the cause.
        while !end.until(|end| end.news.arrived.len() == lengths.len() || rig.has_news())? {}
        end.expect(&lengths)?;
    }
    end.meet(())
}

fn rest(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    end.rests()?;
    end.meet(())
}

fn unattended(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::linked(rig)?;
    if end.caps().background {
        return Err(Stop::skipped("it asks for progress in the background"));
    }
    if rig.sends() {
        end.send_all(&[8])?;
    } else {
        let has_arrived = end.until(|end| !end.news.arrived.is_empty())?;
        let evidence = "a fragment waits for the sender's `progress`, so set `Caps::background`";
        Rule::Claims.demand(has_arrived, evidence)?;
    }
    rig.exchange(())
}

fn stranger(rig: &Rig) -> Checked {
    if rig.manifest.reach != Reach::Network {
        return Err(Stop::skipped("it does not claim to reach a network"));
    }
    let mut end = End::open(rig)?;
    if rig.sends() {
        rig.job.set_secret([0; 32]);
        end.connect()?;
        for _ in 0..4 {
            if end.news.lost.is_none() {
                end.offer(0, 8);
            }
            end.pass(LULL)?;
        }
    }
    end.meet(())?;
    Rule::Secret.demand(
        end.news.arrived.is_empty(),
        "it delivered a stranger's fragment",
    )
}

fn lost(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::linked(rig)?;
    rig.kill_receiver()?;
    let evidence = format_args!(
        "{:?} after its peer was killed, it has not said so",
        rig.patience
    );
    Rule::LostPeer.demand(end.notices_loss()?, evidence)?;
    rig.job.forget_other();
    watched("forget", || end.module().forget(rig.other()));
    end.news.lost = None;
    end.rests()?;
    Rule::LostPeer.demand(
        end.news.lost.is_none(),
        "it named a peer that it was told to forget",
    )
}

fn close(rig: &Rig) -> Checked {
    leaves_no_descriptor(|| {
        let mut end = End::linked(rig)?;
        rig.exchange(())?;
        if !rig.receives() {
            let evidence = "a peer whose module was dropped is not reported lost";
            Rule::Closing.demand(end.notices_loss()?, evidence)?;
        }
        end.close();
        rig.exchange(())
    })
}
