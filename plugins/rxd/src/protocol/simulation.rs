//! Two channels over a seeded, faulty link, on a clock that jumps to the next event.

use std::collections::BTreeMap;

use mica_framework::btl::Receiver;
use mica_framework::{Error, pool};

use super::*;

const MICROSECOND: Duration = Duration::from_micros(1);
const LARGEST: usize = 6000;

/// What the link does to datagrams. Chances are in percent.
#[derive(Clone, Copy, Default)]
struct Faults {
    loss: u32,
    duplication: u32,
    /// The most microseconds that a datagram is held back, which reorders them.
    jitter: u32,
    /// The link takes one datagram a microsecond, and drops what passes this backlog.
    queue: Option<u32>,
}

fn payload(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let most = LARGEST >> random.u32(..6);
    let mut bytes = vec![0; random.usize(..=most)];
    random.fill(&mut bytes);
    bytes
}

/// Checks each fragment's place and bytes, and gives every other one a landing.
#[derive(Default)]
struct Mailbox {
    received: u64,
    landing: Vec<u8>,
}

impl Receiver for Mailbox {
    fn deliver(&mut self, _: PeerId, header: Header, bytes: &[u8]) {
        assert!(header.0 == self.received && bytes == payload(header.0));
        self.received += 1;
    }
    fn lost(&mut self, _: PeerId, _: Error) {
        unreachable!()
    }
    fn landing(
        &mut self,
        _: PeerId,
        header: Header,
        len: usize,
    ) -> Option<&mut mica_framework::UninitSlice> {
        self.landing.resize(len, 0);
        header
            .0
            .is_multiple_of(2)
            .then(|| self.landing[..].as_mut().into())
    }
    fn landed(&mut self, from: PeerId, header: Header, _: usize) {
        let bytes = std::mem::take(&mut self.landing);
        self.deliver(from, header, &bytes);
    }
}

struct End {
    channel: Channel,
    stores: Stores,
    mailbox: Mailbox,
    sent: u64,
    /// When the link from this end has passed on its backlog.
    link_free: Instant,
}

struct World {
    ends: [End; 2],
    now: Instant,
    faults: Faults,
    random: fastrand::Rng,
    /// By time of arrival and a serial number: the receiver, and the datagram.
    flying: BTreeMap<(Instant, u64), (usize, Control, Vec<u8>)>,
    serial: u64,
    segments: u64,
    dropped: u64,
}

impl World {
    /// `pool` is the most segments in a store.
    fn new(seed: u64, faults: Faults, pool: i32) -> Self {
        let now = Instant::now();
        let limits = Limits {
            segment: 1000,
            credit: 1 << 20,
        };
        let pool = pool::Limits {
            free_list_num: 4,
            free_list_inc: 4,
            free_list_max: pool,
        };
        let end = |_| End {
            channel: Channel::new(PeerId(0), limits, now),
            stores: Stores::new(pool, 7),
            mailbox: Mailbox::default(),
            sent: 0,
            link_free: now,
        };
        Self {
            ends: [0, 1].map(end),
            now,
            faults,
            random: fastrand::Rng::with_seed(seed),
            flying: BTreeMap::new(),
            serial: 0,
            segments: 0,
            dropped: 0,
        }
    }

    fn transmit(&mut self, from: usize) {
        let End {
            channel,
            stores,
            link_free,
            ..
        } = &mut self.ends[from];
        for (control, body) in channel.transmit(stores, self.now) {
            let is_full = |queue| *link_free > self.now + MICROSECOND * queue;
            let is_lost =
                self.random.u32(..100) < self.faults.loss || self.faults.queue.is_some_and(is_full);
            self.segments += u64::from(control.has(DATA));
            if is_lost {
                self.dropped += u64::from(control.has(DATA));
                continue;
            }
            *link_free = self.now.max(*link_free) + MICROSECOND;
            for _ in 0..=u32::from(self.random.u32(..100) < self.faults.duplication) {
                let delay = MICROSECOND * (20 + self.random.u32(..=self.faults.jitter));
                self.serial += 1;
                self.flying.insert(
                    (*link_free + delay, self.serial),
                    (1 - from, control, body.to_vec()),
                );
            }
        }
    }

    /// Runs to the next event and through it. Returns `false` if there is none.
    fn step(&mut self) -> bool {
        (0..2).for_each(|from| self.transmit(from));
        let timers = self.ends.iter().filter_map(|end| end.channel.deadline());
        let arrival = self.flying.first_key_value().map(|(&(at, _), _)| at);
        let Some(next) = timers.chain(arrival).min() else {
            return false;
        };
        self.now = self.now.max(next);
        if arrival == Some(next) {
            let (_, (to, control, body)) = self.flying.pop_first().unwrap();
            let End {
                channel,
                stores,
                mailbox,
                ..
            } = &mut self.ends[to];
            Inbox::with(mailbox, |inbox| {
                channel.receive(stores, (control, &body), self.now, inbox)
            });
        }
        true
    }

    /// Has each end send until it has sent its count, and runs until all is quiet.
    fn exchange(&mut self, counts: [u64; 2]) {
        let mut waiting = [None, None];
        for _ in 0..1_000_000 {
            for ((end, count), waiting) in self.ends.iter_mut().zip(counts).zip(&mut waiting) {
                while end.sent < count {
                    let bytes = waiting.get_or_insert_with(|| payload(end.sent));
                    if !end
                        .channel
                        .send(&mut end.stores, Header(end.sent, 0), bytes)
                    {
                        break;
                    }
                    (end.sent, *waiting) = (end.sent + 1, None);
                }
            }
            if !self.step() {
                let received = [1, 0].map(|end| self.ends[end].mailbox.received);
                assert_eq!(received, counts);
                return assert!(self.ends.iter().all(|end| end.channel.is_flushed()));
            }
        }
        panic!("no end within the step limit");
    }

    fn repeats(&self) -> u64 {
        self.ends.iter().map(|end| end.channel.repeats().0).sum()
    }
}

#[test]
fn every_fragment_arrives_once_and_in_order_whatever_the_link_does() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let faults = Faults {
            loss: [0, 1, 10, 40][random.usize(..4)],
            duplication: [0, 20][random.usize(..2)],
            jitter: [0, 10, 2000][random.usize(..3)],
            queue: random.bool().then_some(8),
        };
        let pool = [1, 30, -1][random.usize(..3)];
        World::new(seed, faults, pool).exchange([150, random.u64(..150)]);
    }
}

#[test]
fn a_clean_link_carries_nothing_twice() {
    let mut world = World::new(1, Faults::default(), -1);
    world.exchange([2000, 100]);
    assert_eq!(world.repeats(), 0);
}

#[test]
fn little_but_what_was_lost_is_sent_again() {
    let faults = Faults {
        loss: 5,
        ..Faults::default()
    };
    let mut world = World::new(1, faults, -1);
    world.exchange([2000, 0]);
    let (repeats, dropped) = (world.repeats(), world.dropped);
    assert!(
        dropped > 100 && repeats < dropped * 5 / 4,
        "{repeats} for {dropped}"
    );
}

#[test]
fn a_bottleneck_is_kept_busy_and_not_flooded() {
    let faults = Faults {
        queue: Some(40),
        ..Faults::default()
    };
    let mut world = World::new(1, faults, -1);
    let start = world.now;
    world.exchange([5000, 0]);
    let (segments, dropped, took) = (world.segments, world.dropped, world.now - start);
    assert!(
        dropped > 0 && dropped * 20 < segments,
        "{dropped} of {segments}"
    );
    assert!(
        took < MICROSECOND * segments as u32 * 3 / 2,
        "{segments} in {took:?}"
    );
}

#[test]
fn silence_is_measured_on_an_idle_link_and_ends_when_it_returns() {
    let mut world = World::new(1, Faults::default(), -1);
    world.exchange([10, 10]);
    world.faults.loss = 100;
    let start = world.now + Duration::from_secs(10);
    world.now = start;
    world.ends[0]
        .channel
        .keep_alive(start, Duration::from_secs(10) / 2);
    while world.ends[0].channel.silence() < Duration::from_secs(40) {
        assert!(world.step());
    }
    assert!((40..=41).contains(&(world.now - start).as_secs()));
    world.faults.loss = 0;
    world.exchange([20, 20]);
    assert_eq!(world.ends[0].channel.silence(), Duration::ZERO);
}

#[test]
fn the_end_of_a_stream_comes_after_all_of_it() {
    let faults = Faults {
        loss: 30,
        jitter: 500,
        ..Faults::default()
    };
    let mut world = World::new(1, faults, -1);
    let End {
        channel, stores, ..
    } = &mut world.ends[0];
    for number in 0..50 {
        assert!(channel.send(stores, Header(number, 0), &payload(number)));
    }
    channel.close(stores);
    while !world.ends[1].channel.has_ended() {
        assert!(world.step());
    }
    assert_eq!(world.ends[1].mailbox.received, 50);
}
