//! The ring in real shared memory. `races` has loom check its orderings.

mod paired;
mod races;

use std::collections::VecDeque;

use mica_framework::SharedMemory;
use mica_framework::btl::Receiver;
use mica_framework::fifo::CREDITS_SIZE;
use mica_framework::fifo::prelude::*;

use crate::ring::layout::{CREDIT, Count};
use crate::{Blocking, BlockingConfig};

type Ends = (
    <Blocking as Fifo>::Writer,
    <Blocking as Fifo>::Reader,
    SharedMemory,
);

#[derive(Default)]
struct Collected(Vec<(Header, Vec<u8>)>);

impl Receiver for Collected {
    fn deliver(&mut self, _: PeerId, header: Header, payload: &[u8]) {
        self.0.push((header, payload.to_vec()));
    }

    fn lost(&mut self, _: PeerId, cause: Error) {
        panic!("a fifo reported {cause}");
    }
}

fn drain(reader: &mut (impl Reader + ?Sized)) -> (Drained, Vec<(Header, Vec<u8>)>) {
    let mut collected = Collected::default();
    let drained = Inbox::with(&mut collected, |inbox| reader.drain(PeerId(0), inbox));
    (drained, collected.0)
}

/// The next entries, if there are any, even where the reader holds off from them at first.
fn next(reader: &mut impl Reader) -> Vec<(Header, Vec<u8>)> {
    loop {
        let entries = drain(reader).1;
        let is_held_off = entries.is_empty() && reader.arm() == Armed::Ready;
        reader.disarm();
        if !is_held_off {
            return entries;
        }
    }
}

fn config() -> BlockingConfig {
    BlockingConfig {
        entries: Capacity::round(16, 0).unwrap(),
        ping_pong_limit: Size(32 << 10),
        ping_pong_hold_off: true,
    }
}

fn ends(size: usize) -> Result<Ends> {
    ends_with(config(), size)
}

fn ends_with(config: BlockingConfig, size: usize) -> Result<Ends> {
    let (memory, _) = SharedMemory::create("test", CREDITS_SIZE + size)?;
    let (entries, credits) = (
        memory.write_region(CREDITS_SIZE, size)?,
        memory.read_region(0, CREDITS_SIZE)?,
    );
    let writer = Blocking::writer(&config, entries, credits)?;
    let (entries, credits) = (
        memory.read_region(CREDITS_SIZE, size)?,
        memory.write_region(0, CREDITS_SIZE)?,
    );
    Ok((writer, Blocking::reader(&config, entries, credits)?, memory))
}

/// Pushes and drains at random. A push into an empty queue must never be refused.
fn churn((mut writer, mut reader, _): Ends, seed: u64, steps: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut in_flight = VecDeque::new();
    for step in 0..steps {
        if random.u8(..3) > 0 {
            let most = [48, writer.max_payload()][random.usize(..2)];
            let mut payload = vec![0; random.usize(..=most)];
            random.fill(&mut payload);
            match writer.push(Header(step, !step), &payload) {
                Pushed::Full => assert!(!in_flight.is_empty(), "seed {seed}"),
                _ => in_flight.push_back((Header(step, !step), payload)),
            }
        } else {
            let entries = drain(&mut reader).1;
            assert_eq!(entries.is_empty(), in_flight.is_empty(), "seed {seed}");
            assert!(in_flight.drain(..entries.len()).eq(entries), "seed {seed}");
        }
    }
}

#[test]
fn every_region_size_works_or_is_refused() {
    for size in 0..3000 {
        match ends(size) {
            Ok(ends) => churn(ends, size as u64, 100),
            Err(error) => assert!(
                size < 640 && error.to_string().contains("640"),
                "{size}: {error}"
            ),
        }
    }
}

#[test]
fn every_payload_length_arrives() {
    let (mut writer, mut reader, _) = ends(20 << 10).unwrap();
    for len in 0..=writer.max_payload() {
        let payload: Vec<u8> = (0..len).map(|place| (place + len) as u8).collect();
        assert_eq!(writer.push(Header(1, 2), &payload), Pushed::Yes);
        assert_eq!(drain(&mut reader).1, [(Header(1, 2), payload)]);
    }
}

#[test]
fn counts_wrap_around() {
    for seed in 0..20 {
        let (mut writer, mut reader, memory) = ends(4096).unwrap();
        let near_end = Count {
            cells: u32::MAX - 100,
            bulk: u32::MAX - 5000,
        };
        (
            writer.ring.at.count,
            writer.ring.credit,
            reader.ring.at.count,
            reader.ring.credited,
        ) = (near_end, near_end, near_end, near_end);
        memory
            .write_region(0, CREDITS_SIZE)
            .unwrap()
            .store(CREDIT, near_end.to_word());
        churn((writer, reader, memory), seed, 2000);
    }
}

#[test]
fn a_length_that_no_writer_wrote_is_reported() {
    let (_, mut reader, memory) = ends(4096).unwrap();
    memory
        .write_region(CREDITS_SIZE, 4096)
        .unwrap()
        .store(128, 1 << 32 | 1 << 20);
    let (drained, entries) = drain(&mut reader);
    assert!(drained.corrupt && entries.is_empty());
}

#[test]
fn one_arming_asks_for_one_wake_up() {
    let (mut writer, mut reader, _) = ends(4096).unwrap();
    assert_eq!(reader.arm(), Armed::Doorbell);
    assert_eq!(writer.push(Header(0, 0), &[]), Pushed::WakePeer);
    assert_eq!(writer.push(Header(0, 0), &[]), Pushed::Yes);
    assert_eq!(reader.arm(), Armed::Ready);
    reader.disarm();
    assert_eq!(writer.push(Header(0, 0), &[]), Pushed::Yes);
}
