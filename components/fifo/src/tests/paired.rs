//! Two paired fifos, one each way.

use std::collections::VecDeque;

use mica_framework::SharedMemory;
use mica_framework::fifo::prelude::*;
use mica_framework::fifo::{CREDITS_SIZE, PAIRING_SIZE};

use super::{Ends, drain, ends};
use crate::layout::{self, INLINE, ON_PALLET};
use crate::{pallet, tray};

const PALLETS: usize = 3;
/// Its longest payload fits no pallet.
const FIFO_SIZE: usize = 160 << 10;

/// The fifos that sides 0 and 1 write.
fn paired() -> [Ends; 2] {
    let extra = PALLETS * pallet::MAX_PAYLOAD;
    let (memory, _) = SharedMemory::create("test", PAIRING_SIZE + extra).unwrap();
    [true, false].map(|is_first| {
        let mut fifo = ends(FIFO_SIZE).unwrap();
        fifo.0.pair(Pairing::new(&memory, extra, is_first).unwrap());
        fifo.1
            .pair(Pairing::new(&memory, extra, !is_first).unwrap());
        fifo
    })
}

#[test]
fn answers_of_every_length_need_no_cell() {
    let mut fifos = paired();
    for len in 0..=tray::MAX_PAYLOAD {
        for (writer, reader, _) in &mut fifos {
            let payload: Vec<u8> = (0..len).map(|place| (place + len) as u8).collect();
            assert_eq!(writer.push(Header(1, 2), &payload), Pushed::Yes);
            assert_eq!(drain(reader).1, [(Header(1, 2), payload)]);
        }
    }
    assert!(fifos.iter().all(|fifo| fifo.0.at.count.cells == 0));
}

#[test]
fn long_answers_need_no_bulk_ring() {
    let mut fifos = paired();
    let lengths = (tray::MAX_PAYLOAD + 1..pallet::MAX_PAYLOAD).step_by(331);
    for len in lengths.chain([pallet::MAX_PAYLOAD]) {
        for (writer, reader, _) in &mut fifos {
            let payload: Vec<u8> = (0..len).map(|place| (place + len) as u8).collect();
            assert_eq!(writer.push(Header(1, 2), &payload), Pushed::Yes);
            assert_eq!(drain(reader).1, [(Header(1, 2), payload)]);
        }
    }
    assert!(fifos.iter().all(|fifo| fifo.0.at.count.bulk == 0));
}

#[test]
fn trays_pallets_and_cells_keep_one_order() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut fifos, mut in_flight) = (paired(), [VecDeque::new(), VecDeque::new()]);
        for step in 0..2000 {
            let side = random.usize(..2);
            let ((writer, reader, _), in_flight) = (&mut fifos[side], &mut in_flight[side]);
            if random.bool() {
                let most = [48, tray::MAX_PAYLOAD, writer.max_payload()][random.usize(..3)];
                let payload = vec![random.u8(..); random.usize(..=most)];
                if writer.push(Header(step, 0), &payload) != Pushed::Full {
                    in_flight.push_back((Header(step, 0), payload));
                }
            } else {
                let entries = drain(reader).1;
                assert_eq!(entries.is_empty(), in_flight.is_empty(), "seed {seed}");
                assert!(in_flight.drain(..entries.len()).eq(entries), "seed {seed}");
            }
        }
        let used_both = |fifo: &Ends| fifo.0.at.trays > 0 && fifo.0.at.count.bulk > 0;
        assert!(fifos.iter().all(used_both), "seed {seed}");
    }
}

#[test]
fn an_entry_in_a_tray_wakes_the_reader_and_keeps_it_awake() {
    let [(mut writer, mut reader, _), _] = paired();
    assert_eq!(reader.arm(), Armed::Doorbell);
    assert_eq!(writer.push(Header(0, 0), &[]), Pushed::WakePeer);
    assert_eq!((writer.at.trays, reader.arm()), (1, Armed::Ready));
}

#[test]
fn an_entry_on_a_pallet_wakes_the_reader_and_keeps_it_awake() {
    let [(mut writer, mut reader, _), _] = paired();
    assert_eq!(reader.arm(), Armed::Doorbell);
    let payload = [0; pallet::MAX_PAYLOAD];
    assert_eq!(writer.push(Header(0, 0), &payload), Pushed::WakePeer);
    assert_eq!((writer.at.count.bulk, reader.arm()), (0, Armed::Ready));
}

#[test]
fn a_pallet_or_a_length_that_no_writer_wrote_is_reported() {
    for (number, len) in [
        (PALLETS as u64, 1),
        (u64::MAX, 1),
        (0, pallet::MAX_PAYLOAD + 1),
    ] {
        let [(writer, mut reader, memory), _] = paired();
        let mut entries = memory.write_region(CREDITS_SIZE, FIFO_SIZE).unwrap();
        entries.store(layout::FIRST_CELL + INLINE, number);
        entries.store(layout::FIRST_CELL, layout::stamp(writer.at, ON_PALLET, len));
        let (drained, delivered) = drain(&mut reader);
        assert!(drained.corrupt && delivered.is_empty(), "{number}, {len}");
    }
}
