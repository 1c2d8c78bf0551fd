//! Which frames each kind of message takes, and what the clock decides.

use std::time::Duration;

use mica_framework::mtl::Atomic;
use mica_framework::mtl::prelude::*;

use super::world::{World, envelope, pattern};
use super::{LARGEST, breaking, direct, plain};
use crate::wire::{self, Kind};

/// The kinds of the frames that have gone since this was last asked, without repeats.
fn frames(world: &World) -> Vec<Kind> {
    let headers = std::mem::take(&mut world.port.network().frames);
    let mut kinds: Vec<_> = headers.into_iter().filter_map(wire::kind).collect();
    kinds.dedup();
    kinds
}

fn transfer(world: &mut World, to: u32, len: usize, mode: SendMode) {
    let receive = world.receive(to, envelope(0, 0), len);
    let send = world.send(0, envelope(to, 0), len, mode);
    world.wait(receive).and(world.wait(send)).unwrap();
    assert!(world.calls[receive].bytes() == pattern(len));
}

#[test]
fn a_rendezvous_is_rts_cts_data_and_a_fin_where_links_break() {
    use Kind::*;
    let mut unreliable = breaking(1);
    unreliable.breaks_every = 0;
    for (plan, expected) in [
        (plain(), &[Rts, Cts, Data][..]),
        (unreliable, &[Rts, Cts, Data, Fin]),
    ] {
        let mut world = World::new(plan, 2, 2, 1);
        transfer(&mut world, 1, LARGEST, SendMode::Standard);
        assert_eq!(frames(&world), expected);
    }
}

#[test]
fn a_short_synchronous_send_takes_one_round_trip() {
    let mut world = World::new(plain(), 2, 2, 1);
    for len in [0, 8, 1000] {
        transfer(&mut world, 1, len, SendMode::Synchronous);
        assert_eq!(frames(&world), [Kind::RtsInline, Kind::Fin]);
    }
    let counter = &world.ranks[0].counters()[0];
    assert_eq!(
        (counter.protocol(), counter.messages, counter.bytes),
        ("rendezvous", 3, 1008)
    );
}

#[test]
fn a_message_to_oneself_needs_no_frame() {
    let mut world = World::new(plain(), 1, 1, 1);
    world.is_contiguous = true;
    for (len, mode) in [
        (8, SendMode::Standard),
        (8, SendMode::Synchronous),
        (LARGEST, SendMode::Standard),
    ] {
        transfer(&mut world, 0, len, mode);
    }
    // The receive may also come second.
    for len in [8, LARGEST] {
        let send = world.send(0, envelope(0, 0), len, SendMode::Standard);
        let receive = world.receive(0, envelope(0, 0), len);
        assert!(world.is_done(send) && world.is_done(receive));
        assert!(world.calls[receive].bytes() == pattern(len));
    }
    assert_eq!(frames(&world), []);
}

#[test]
fn a_deferred_send_to_oneself_keeps_the_host_awake_and_then_goes() {
    let mut world = World::new(breaking(1), 1, 1, 1);
    let send = world.send(0, envelope(0, 0), 4096, SendMode::Standard);
    let mut wait = WaitSet::default();
    world.ranks[0].before_sleep(&mut wait);
    assert_eq!(wait.timeout(), Some(Duration::ZERO));
    world.wait(send).unwrap();
}

#[test]
fn a_send_that_waits_for_credit_draws_one_warning_after_five_seconds() {
    let mut world = World::new(plain(), 2, 2, 1);
    for _ in 0..200 {
        world.send(0, envelope(1, 0), 8, SendMode::Standard);
    }
    world.run(5000);
    let mut sleep_for = |seconds| {
        let mut wait = WaitSet::default();
        world.ranks[0].before_sleep(&mut wait);
        *world.now.lock().unwrap() += Duration::from_secs(seconds);
        let timeout = wait.timeout().map(|it| it.as_secs());
        (timeout, world.port.network().warnings.len())
    };
    let seen = [3, 3, 10, 10].map(&mut sleep_for);
    assert_eq!(seen, [(Some(5), 0), (Some(2), 0), (None, 1), (None, 1)]);
    assert!(world.port.network().warnings[0].contains("mtl_soft_unexpected_budget"));
}

#[test]
fn scattered_data_is_packed_into_the_btl_s_own_buffer_where_it_has_one() {
    let mut world = World::new(plain(), 2, 2, 1);
    for len in [100, 2500, LARGEST] {
        let before = world.port.network().packed_in_place;
        (0..40).for_each(|_| transfer(&mut world, 1, len, SendMode::Standard));
        assert!(world.port.network().packed_in_place > before, "{len} bytes");
    }
}

#[test]
fn atomics_fetch_the_old_value_and_one_that_is_unsupported_spoils_no_get() {
    let mut plan = direct();
    plan.denies_every = 0;
    let mut world = World::new(plan, 3, 3, 1);
    world.is_contiguous = true;
    let keys = [
        world.register(0, 0),
        world.register(1, 5),
        world.register(2, 9),
    ];
    let mut fetch = |to: u32, offset, atomic| {
        let call = world.fetch(0, to, (&keys[to as usize], offset), atomic);
        let outcome = world.wait(call).map_err(|cause| cause.kind());
        outcome.map(|_| u64::from_ne_bytes(world.calls[call].bytes().try_into().unwrap()))
    };
    assert_eq!(fetch(1, 0, Some(Atomic::add(2))), Ok(5));
    assert_eq!(fetch(1, 0, Some(Atomic::compare_swap(6, 1))), Ok(7));
    assert_eq!(fetch(1, 0, Some(Atomic::compare_swap(7, 1))), Ok(7));
    assert_eq!(fetch(1, 0, None), Ok(1));
    for offset in [4, 16] {
        assert_eq!(
            fetch(1, offset, Some(Atomic::add(1))),
            Err(ErrorKind::Invalid)
        );
    }
    assert_eq!(
        fetch(2, 0, Some(Atomic::add(1))),
        Err(ErrorKind::Unsupported)
    );
    assert_eq!(fetch(2, 0, None), Ok(9));
}
