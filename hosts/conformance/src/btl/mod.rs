//! The checks of a btl. Both processes run each function.

mod end;

use std::thread;

use mica_framework::Span;
use mica_framework::btl::{Access, Module, Started, Transfer};
use mica_framework::{PeerId, Result};
use mica_registry::Reach;

use self::end::End;
use crate::driver::{Driver, LULL};
use crate::outcome::{Checked, Rule, Stop};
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
    Check::new("direct", "put and get", direct),
    Check::new(
        "stranger",
        "a process without the job's secret gets nothing in",
        stranger,
    ),
    Check::new("lost", "a peer is killed", lost),
    Check::new("close", "a peer closes; no descriptor is left", close),
];

/// The suite sends no fragment larger than this, whatever a module claims.
const LARGEST: usize = 16 << 20;
/// A queue that takes this much while nobody reads has no bound worth the name.
const BOUNDLESS: usize = 256 << 20;

fn first(rig: &Rig) -> Checked {
    let mut end = End::open(rig)?;
    if rig.sends() {
        end.connect()?;
    }
    one_way(&mut end, rig, &[8])?;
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

fn direct(rig: &Rig) -> Checked {
    type Move = unsafe fn(&mut Module, PeerId, &Transfer) -> Result<Started>;
    let mut end = End::linked(rig)?;
    let len = match end.caps().direct_from {
        0 => return Err(Stop::skipped("it claims neither")),
        least => least.min(LARGEST) + (1 << 20) + 1,
    };
    // Rank 0 puts its first half and gets its second.
    let contents = |rank: PeerId, half| pattern::bytes(2 * rank.0 as usize + half, len);
    let memory = [contents(rig.me(), 0), contents(rig.me(), 1)]
        .concat()
        .leak()
        .as_mut_ptr();
    // SAFETY: the memory is leaked, so it outlives every transfer.
    let span = unsafe { Span::new(memory, 2 * len) };
    let mine = Rule::Claims.call("register", || {
        // SAFETY: as above.
        unsafe { end.module().register(span, Access::ReadWrite) }
    })?;
    let (remote_address, remote_key) = end.meet((span.address() as u64, mine.key))?;

    let moves: [(&str, Move); 2] = [("put", Module::put), ("get", Module::get)];
    for (half, (name, start)) in moves.into_iter().enumerate().filter(|_| rig.sends()) {
        let transfer = Transfer {
            local: span.part(half * len, len),
            handle: mine.handle,
            remote_address: remote_address + (half * len) as u64,
            remote_key,
            token: half as u64,
        };
        let mut started = Ok(Started::Full);
        end.until(|end| {
            // SAFETY: both sides have registered memory that is leaked.
            started = watched(name, || unsafe {
                start(end.module(), rig.other(), &transfer)
            });
            !matches!(started, Ok(Started::Full))
        })?;
        // The kernel may forbid it here, and an mtl then falls back on fragments.
        let started =
            started.map_err(|cause| Stop::skipped(format_args!("`{name}` says: {cause}")))?;
        if started != Started::Done {
            end.until(|end| end.news.transfers.contains_key(&transfer.token))?;
            let outcome = end.news.transfers.remove(&transfer.token);
            let never = || Rule::Claims.broken(format_args!("a {name} never ended"));
            Rule::Claims.expect(name, outcome.ok_or_else(never)?)?;
        }
    }
    end.meet(())?;
    // SAFETY: the transfers have ended, so nothing writes the memory any more.
    let (put, got) = unsafe { std::slice::from_raw_parts(memory, 2 * len) }.split_at(len);
    pattern::verify(0, len, put)?;
    pattern::verify(if rig.is_alone() { 1 } else { 3 }, len, got)?;
    watched("deregister", || end.module().deregister(mine.handle));
    end.meet(())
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
    Rule::LostPeer.demand(end.notices_loss()?, evidence)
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
