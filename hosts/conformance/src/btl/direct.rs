//! The checks of a btl's put, get and atomics.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use mica_framework::btl::{Access, Module, Started, Transfer};
use mica_framework::{Result, Span};

use super::end::{End, LARGEST};
use crate::driver::Driver;
use crate::outcome::{Checked, Rule, Stop};
use crate::pattern;
use crate::rig::Rig;
use crate::watchdog::watched;

/// Registers `memory`, and returns the transfer between all of it and all of the other side's.
fn register(end: &mut End, memory: Span) -> Checked<Transfer> {
    // SAFETY: both checks give memory that they have leaked.
    let mine = Rule::Claims.call("register", || unsafe {
        end.module().register(memory, Access::ReadWrite)
    })?;
    let (remote_address, remote_key) = end.meet((memory.address() as u64, mine.key))?;
    Ok(Transfer {
        local: memory,
        handle: mine.handle,
        remote_address,
        remote_key,
        token: 0,
    })
}

/// The `index`th stretch of `len` bytes on both sides.
fn part(whole: &Transfer, index: usize, len: usize) -> Transfer {
    Transfer {
        local: whole.local.part(index * len, len),
        remote_address: whole.remote_address + (index * len) as u64,
        token: index as u64,
        ..*whole
    }
}

/// Starts a transfer once there is room, and waits for its end.
fn complete(
    end: &mut End,
    name: &'static str,
    token: u64,
    mut start: impl FnMut(&mut Module) -> Result<Started>,
) -> Checked {
    let mut started = Ok(Started::Full);
    end.until(|end| {
        started = watched(name, || start(end.module()));
        !matches!(started, Ok(Started::Full))
    })?;
    // It may lack the call, or the kernel may forbid it here. An mtl then falls back on fragments.
    if started.map_err(|cause| Stop::skipped(format_args!("`{name}` says: {cause}")))?
        == Started::Done
    {
        return Ok(());
    }
    end.until(|end| end.news.transfers.contains_key(&token))?;
    let never = || Rule::Claims.broken(format_args!("a `{name}` never ended"));
    Rule::Claims.expect(name, end.news.transfers.remove(&token).ok_or_else(never)?)
}

fn least_size(end: &End) -> Checked<usize> {
    match end.caps().direct_from {
        0 => Err(Stop::skipped("it claims neither put nor get")),
        least => Ok(least.min(LARGEST)),
    }
}

/// Rank 0 puts its first half and gets its second.
pub(super) fn put_and_get(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    let len = least_size(&end)? + (1 << 20) + 1;
    let contents = |half| pattern::bytes(2 * rig.me().0 as usize + half, len);
    let memory = [contents(0), contents(1)].concat().leak().as_mut_ptr();
    // SAFETY: the memory is leaked, so it outlives every transfer.
    let whole = register(&mut end, unsafe { Span::new(memory, 2 * len) })?;
    if rig.sends() {
        let (other, [first, second]) = (rig.other(), [0, 1].map(|half| part(&whole, half, len)));
        // SAFETY: both sides have registered memory that is leaked.
        complete(&mut end, "put", 0, |it| unsafe { it.put(other, &first) })?;
        // SAFETY: as for the put.
        complete(&mut end, "get", 1, |it| unsafe { it.get(other, &second) })?;
    }
    end.meet(())?;
    // SAFETY: the transfers have ended, so nothing writes the memory any more.
    let (put, got) = unsafe { std::slice::from_raw_parts(memory, 2 * len) }.split_at(len);
    pattern::verify(0, len, put)?;
    pattern::verify(if rig.is_alone() { 1 } else { 3 }, len, got)?;
    watched("deregister", || end.module().deregister(whole.handle));
    end.meet(())
}

/// Each side works on the other's first word, and gets the old values in its own second.
pub(super) fn atomics(rig: &Rig) -> Checked {
    let mut end = End::linked(rig)?;
    least_size(&end)?;
    let words: &[AtomicU64; 2] = Box::leak(Box::default());
    // SAFETY: the words are leaked, and may be written through a shared reference.
    let whole = register(&mut end, unsafe { Span::new(words.as_ptr().cast(), 16) })?;
    let transfer = Transfer {
        remote_address: whole.remote_address,
        ..part(&whole, 1, 8)
    };
    for (atomic, old) in pattern::atomics() {
        // SAFETY: both sides have registered words that are leaked.
        complete(&mut end, "atomic", 1, |it| unsafe {
            it.atomic(rig.other(), atomic, &transfer)
        })?;
        pattern::verify_atomic(atomic, old, words[1].load(SeqCst))?;
    }
    end.meet(())
}
