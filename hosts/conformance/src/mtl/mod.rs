//! The checks of an mtl. Both processes run each function, mostly sending to each other.

mod end;
mod matching;
mod peers;
mod queues;

use mica_framework::mtl::SendMode;
use mica_framework::{ErrorKind, Span};

pub(crate) use self::end::packing;
use self::end::{End, Layout, Pending};
use crate::driver::{Driver, LULL};
use crate::outcome::{Checked, Rule, Stop};
use crate::rig::{Rig, leaves_no_descriptor};
use crate::watchdog::watched;
use crate::{Check, pattern};

pub(crate) const SUITE: &[Check] = &[
    Check::new(
        "sizes",
        "0 bytes to 2 MiB, from memory and from cursors",
        sizes,
    ),
    Check::new(
        "order",
        "wildcards, with receives posted early and late",
        matching::order,
    ),
    Check::new(
        "envelopes",
        "sources, contexts and tags up to the limits",
        matching::envelopes,
    ),
    Check::new(
        "truncation",
        "a message longer than its buffer",
        matching::truncation,
    ),
    Check::new(
        "synchronous",
        "a synchronous send waits for its receive",
        matching::synchronous,
    ),
    Check::new("probe", "probing and claiming", matching::probe),
    Check::new("cancel", "cancelling a receive", matching::cancel),
    Check::new(
        "listing",
        "what it says of its queues and its traffic",
        queues::listing,
    ),
    Check::new(
        "tracking",
        "what a tracked receive has matched",
        queues::tracking,
    ),
    Check::new(
        "parked",
        "sends to a peer whose address is on its way",
        peers::parked,
    ),
    Check::new("full", "sends pile up while the peer makes no call", full),
    Check::new(
        "wake",
        "a sleeper wakes for a message and for a completion",
        wake,
    ),
    Check::new("rest", "an idle module sleeps", rest),
    Check::new("direct", "put and get", direct),
    Check::new("atomics", "fetch and add, and compare and swap", atomics),
    Check::new(
        "removal",
        "a peer is removed, and added again",
        peers::removal,
    ),
    Check::new(
        "outsider",
        "a peer of another job comes, is killed, and is forgotten",
        peers::outsider,
    ),
    Check::new("lost", "a peer is killed", lost),
    Check::new(
        "close",
        "flushed sends outlive their module; no descriptor is left",
        close,
    ),
];

fn sizes(rig: &Rig) -> Checked {
    let mut end = End::open(rig)?;
    let (envelope, layouts) = (end.other(0), [Layout::Contiguous, Layout::Packed]);
    for (index, len) in pattern::lengths(2 << 20).into_iter().enumerate() {
        let (from, into) = (layouts[index % 2], layouts[index / 2 % 2]);
        let receive = end.post(Pending::incoming(envelope, len, into));
        let send = end.start(Pending::outgoing(
            envelope,
            index,
            len,
            from,
            SendMode::Standard,
        ));
        end.expect(receive, envelope, index, len)?;
        end.finish(send)?;
    }
    end.meet(())
}

fn full(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    let (envelope, lengths) = (end.other(0), pattern::mixed_lengths(2000, 16 << 10));
    let mut sends = Vec::new();
    for (index, &len) in lengths.iter().enumerate().filter(|_| rig.sends()) {
        // As a host does, so that the short way is seen not to overtake what has queued up.
        if !watched("try_send", || {
            end.module.try_send(&envelope, &pattern::bytes(index, len))
        }) {
            sends.push(end.send(envelope, index, len));
        }
    }
    rig.exchange(())?;
    for (index, &len) in lengths.iter().enumerate().filter(|_| rig.receives()) {
        let receive = end.receive(envelope, 16 << 10);
        end.expect(receive, envelope, index, len)?;
    }
    end.finish_all(sends)?;
    end.meet(())
}

fn wake(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::open(rig)?;
    let envelope = end.other(0);
    for len in [8, 8, 4 << 20] {
        if rig.sends() {
            end.pass(LULL)?;
            let send = end.send(envelope, 0, len);
            end.sleep_until("a send's completion", |_| send.is_done())?;
        } else {
            let receive = end.receive(envelope, len);
            end.sleep_until("a message", |_| receive.is_done())?;
            end.expect(receive, envelope, 0, len)?;
        }
        end.meet(())?;
    }
    Ok(())
}

fn rest(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    end.receive(end.other(0), 8);
    end.rests()?;
    end.meet(())
}

fn unless_unsupported<T>(call: &str, outcome: mica_framework::Result<T>) -> Checked<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Unsupported => Err(Stop::skipped(error)),
        outcome => Rule::Claims.expect(call, outcome),
    }
}

/// Registers `len` zero bytes, aligned to a word. Returns their key and the other side's.
fn register(end: &mut End, len: usize) -> Checked<(Vec<u8>, Vec<u8>)> {
    let memory = vec![0_u64; len.div_ceil(8)].leak().as_mut_ptr();
    // SAFETY: the memory is leaked, and only the mtl touches it.
    let key = watched("expose", || unsafe {
        end.module.register(Span::new(memory.cast(), len))
    });
    let key = unless_unsupported("expose", key)?;
    Ok((key.clone(), end.meet(key)?))
}

fn atomics(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    let (_, key) = register(&mut end, 16)?;
    for (atomic, old) in pattern::atomics() {
        let (fetch, receive) = Pending::incoming(end.other(0), 8, Layout::Contiguous);
        // SAFETY: the key is the other side's, which never deregisters it.
        watched("atomic", || unsafe {
            end.module.atomic(receive, &key, 8, atomic)
        });
        unless_unsupported("atomic", end.wait(fetch)?)?;
        pattern::verify_atomic(atomic, old, fetch.word())?;
    }
    end.meet(())
}

fn direct(rig: &Rig) -> Checked {
    const LEN: usize = 100_001;
    let mut end = End::linked(rig)?;
    let (my_key, key) = register(&mut end, LEN + 7)?;
    let (put, send) =
        Pending::outgoing(end.other(0), 0, LEN, Layout::Contiguous, SendMode::Standard);
    // SAFETY: the key is the other side's, which deregisters it after the last meeting.
    watched("put", || unsafe { end.module.put(send, &key, 7) });
    unless_unsupported("put", end.wait(put)?.map(drop))?;
    let (get, receive) = Pending::incoming(end.other(0), LEN, Layout::Contiguous);
    watched("get", || end.module.get(receive, &key, 7));
    unless_unsupported("get", end.wait(get)?.map(drop))?;
    get.holds(0, LEN)?;
    end.meet(())?;
    watched("conceal", || end.module.deregister(&my_key));
    Ok(())
}

fn lost(rig: &Rig) -> Checked {
    rig.needs_two()?;
    let mut end = End::linked(rig)?;
    rig.kill_receiver()?;
    let send = end.send_synchronously(end.other(0));
    let has_failed = end.until(|_| send.is_done())? && send.operation.outcome().is_err();
    Rule::LostPeer.demand(
        has_failed,
        "a synchronous send to a killed peer did not fail",
    )?;
    // The loss of one peer leaves the module at work.
    end.progress().map(drop)
}

fn close(rig: &Rig) -> Checked {
    rig.needs_two()?;
    leaves_no_descriptor(|| {
        let mut end = End::linked(rig)?;
        let envelope = end.other(0);
        let never_matched = end.receive(end.other(1), 8);
        if rig.sends() {
            let send = end.send(envelope, 0, 100_000);
            end.finish(send)?;
            let is_flushed = end.until(|end| watched("flush", || end.module.flush()))?;
            Rule::Closing.demand(is_flushed, "`flush` never says that all is sent")?;
            end.close();
            rig.exchange(())?;
        } else {
            let receive = end.receive(envelope, 100_000);
            end.expect(receive, envelope, 0, 100_000)?;
            end.meet(())?;
            end.close();
        }
        Rule::Closing.demand(never_matched.is_done(), "a receive outlived its module")?;
        rig.exchange(())
    })
}
