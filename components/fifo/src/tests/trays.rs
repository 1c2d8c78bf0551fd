//! Two paired fifos, one each way.

use std::collections::VecDeque;

use mica_framework::SharedMemory;
use mica_framework::fifo::PAIRING_SIZE;
use mica_framework::fifo::prelude::*;

use super::{Ends, drain, ends};
use crate::tray::MAX_PAYLOAD;

/// The fifos that sides 0 and 1 write.
fn paired() -> [Ends; 2] {
    let (memory, _) = SharedMemory::create("test", PAIRING_SIZE).unwrap();
    [true, false].map(|is_first| {
        let mut fifo = ends(24 << 10).unwrap();
        fifo.0.pair(Pairing::new(&memory, is_first).unwrap());
        fifo.1.pair(Pairing::new(&memory, !is_first).unwrap());
        fifo
    })
}

#[test]
fn answers_of_every_length_need_no_cell() {
    let mut fifos = paired();
    for len in 0..=MAX_PAYLOAD {
        for (writer, reader, _) in &mut fifos {
            let payload: Vec<u8> = (0..len).map(|place| (place + len) as u8).collect();
            assert_eq!(writer.push(Header(1, 2), &payload), Pushed::Yes);
            assert_eq!(drain(reader).1, [(Header(1, 2), payload)]);
        }
    }
    assert!(fifos.iter().all(|fifo| fifo.0.at.count.cells == 0));
}

#[test]
fn trays_and_cells_keep_one_order() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut fifos, mut in_flight) = (paired(), [VecDeque::new(), VecDeque::new()]);
        for step in 0..2000 {
            let side = random.usize(..2);
            let ((writer, reader, _), in_flight) = (&mut fifos[side], &mut in_flight[side]);
            if random.bool() {
                let most = [48, writer.max_payload()][random.usize(..2)];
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
        let used_both = |fifo: &Ends| fifo.0.at.trays > 0 && fifo.0.at.count.cells > 0;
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
