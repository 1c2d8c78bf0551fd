//! Times the fifos alone, between two pinned threads: `cargo bench -p mica-fifo [-- SECONDS]`.
//!
//! The cores of a virtual machine move between a shared cache (near) and separate ones (far). So
//! every round is short, a cache line is bounced before and after it to tell the placement, and the
//! least time of each design, case and placement is printed. That also bears with a busy machine.
//! A placement that did not occur shows as NaN.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

use mca_fifo::{Blocking, BlockingConfig, Polled, PolledConfig};
use mica_framework::SharedMemory;
use mica_framework::btl::Receiver;
use mica_framework::fifo::prelude::*;
use mica_framework::fifo::{CREDITS_SIZE, PAIRING_SIZE, ReaderModule, WriterModule};
use mica_framework::mtl::{Buffer, Cursor, Envelope, Operation, SendMode};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// As `sm` has it in a job of two.
const FIFO_SIZE: usize = 2 << 20;
const LARGEST: usize = 32 << 10;
/// One way for a cache line takes longer than this between separate caches.
const FAR_FROM: Duration = Duration::from_nanos(120);
/// About 40 ns: what the layers above do between a message's arrival and its answer.
const WORK: u32 = 40;

/// Each with the blocking fifo's ping-pong limit and whether it holds off.
const DESIGNS: [(&str, Option<(usize, bool)>); 5] = [
    ("polled", None),
    ("limit 0", Some((0, false))),
    ("limit 4k", Some((4 << 10, false))),
    ("limit 32k", Some((LARGEST, false))),
    ("+hold-off", Some((LARGEST, true))),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pattern {
    PingPong,
    /// Both sides send at once.
    Exchange,
    Stream,
    /// A ping-pong of every other word, packed into a buffer that is then pushed.
    PackThenPush,
    /// The same, packed in place where the fifo takes that.
    PushPacked,
}

const CASES: [(Pattern, &[usize]); 5] = [
    (Pattern::PingPong, &[8, 256, 4096, 16384, 32768]),
    (Pattern::Exchange, &[8, 256, 8192]),
    (Pattern::Stream, &[8, 1024]),
    (Pattern::PackThenPush, &[512, 32768]),
    (Pattern::PushPacked, &[512, 32768]),
];

/// The program's receive buffer.
struct Landing(Vec<u8>, usize);

impl Receiver for Landing {
    fn deliver(&mut self, _: PeerId, _: Header, payload: &[u8]) {
        self.0[..payload.len()].copy_from_slice(payload);
        self.1 += 1;
    }

    fn lost(&mut self, _: PeerId, _: Error) {}
}

struct EveryOtherWord(Vec<[u8; 8]>);

impl Cursor for EveryOtherWord {
    fn pack(&self, _: usize, into: &mut [u8]) {
        let pairs = self.0.as_chunks::<2>().0;
        (into.as_chunks_mut().0.iter_mut().zip(pairs)).for_each(|(word, pair)| *word = pair[0]);
    }

    fn unpack(&self, _: usize, _: &[u8]) {}
}

struct End {
    writer: WriterModule,
    reader: ReaderModule,
    outgoing: Vec<u8>,
    landing: Landing,
}

impl End {
    fn send(&mut self, pattern: Pattern, payload: &Packer<'_>) {
        (0..WORK).for_each(|step| _ = black_box(step));
        let bytes = &mut self.outgoing[..payload.size()];
        let in_place = (pattern == Pattern::PushPacked)
            .then(|| self.writer.push_packed(Header(0, 0), payload));
        if let Some(Some(Pushed::Yes)) = in_place {
            return;
        }
        if let Pattern::PackThenPush | Pattern::PushPacked = pattern {
            payload.pack(bytes);
        }
        while self.writer.push(Header(0, 0), bytes) == Pushed::Full {
            spin_loop();
        }
    }

    fn receive(&mut self) {
        while self.landing.1 == 0 {
            let reader = &mut self.reader;
            if Inbox::with(&mut self.landing, |inbox| reader.drain(PeerId(0), inbox)).entries == 0 {
                spin_loop();
            }
        }
        self.landing.1 -= 1;
        (0..WORK).for_each(|step| _ = black_box(step));
    }

    /// Returns the time of one message.
    fn round(&mut self, side: usize, pattern: Pattern, payload: &Packer<'_>) -> f64 {
        let count = if payload.size() > 4096 { 32 } else { 256 };
        let began = Instant::now();
        for step in 0..count {
            let sends = match pattern {
                Pattern::Exchange => true,
                Pattern::Stream => (side == 0) != (step == count - 1),
                _ => step % 2 == side,
            };
            if sends {
                self.send(pattern, payload);
            }
            if !sends || pattern == Pattern::Exchange {
                self.receive();
            }
        }
        began.elapsed().as_nanos() as f64 / count as f64
    }
}

fn ends<F: Fifo>(params: &F::Params) -> Result<[End; 2]> {
    let create = |size| SharedMemory::create("bench", size).map(|it| it.0);
    let fifos = [
        create(CREDITS_SIZE + FIFO_SIZE)?,
        create(CREDITS_SIZE + FIFO_SIZE)?,
    ];
    let shared = create(PAIRING_SIZE + FIFO_SIZE / 2)?;
    let end = |side: usize| {
        let (own, other) = (&fifos[side], &fifos[1 - side]);
        let entries = own.write_region(CREDITS_SIZE, FIFO_SIZE)?;
        let mut writer = F::writer(params, entries, own.read_region(0, CREDITS_SIZE)?)?;
        let entries = other.read_region(CREDITS_SIZE, FIFO_SIZE)?;
        let mut reader = F::reader(params, entries, other.write_region(0, CREDITS_SIZE)?)?;
        let pairing = Pairing::new(&shared, FIFO_SIZE / 2, side == 0)?;
        writer.pair(pairing.clone());
        reader.pair(pairing);
        Ok::<_, Error>(End {
            writer: WriterModule::new(writer),
            reader: ReaderModule::new(reader),
            outgoing: vec![1; LARGEST],
            landing: Landing(vec![1; LARGEST], 0),
        })
    };
    Ok([end(0)?, end(1)?])
}

#[repr(align(128))]
#[derive(Default)]
struct Line(AtomicU64, AtomicBool);

impl Line {
    /// Meets the other side, and says whether it is far away. `None` if it was not running.
    fn is_far(&self, side: usize) -> Option<bool> {
        let bounce = |count| {
            let began = Instant::now();
            for _ in 0..count {
                while self.0.load(Acquire) % 2 != side as u64 {}
                self.0.store(self.0.load(Relaxed) + 1, Release);
            }
            began.elapsed() / (2 * count)
        };
        bounce(2);
        Some(bounce(32))
            .filter(|&time| time < 8 * FAR_FROM)
            .map(|time| time > FAR_FROM)
    }
}

fn cases() -> impl Iterator<Item = (Pattern, usize)> {
    (CASES.into_iter()).flat_map(|(pattern, sizes)| sizes.iter().map(move |&len| (pattern, len)))
}

/// For each case and design, the least time when near and when far.
fn run(side: usize, mut ends: Vec<End>, line: &Line, until: Instant) -> Vec<[f64; 2]> {
    let allowed = sched_getaffinity(None).unwrap();
    let core = (0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_set(core))
        .nth(side);
    let mut own = CpuSet::new();
    own.set(core.expect("the benchmark needs two cores"));
    sched_setaffinity(None, &own).unwrap();

    let (cursor, operation) = (EveryOtherWord(vec![[1; 8]; LARGEST / 4]), Operation::new());
    let to = Envelope {
        context: 0,
        peer: PeerId(0),
        tag: 0,
    };
    // SAFETY: the cursor and the operation outlive the send, and do not move.
    let send =
        unsafe { operation.start_send(to, Buffer::packed(&cursor, LARGEST), SendMode::Standard) };
    let mut least = vec![[f64::NAN; 2]; cases().count() * DESIGNS.len()];
    loop {
        for ((pattern, len), least) in cases().zip(least.chunks_mut(DESIGNS.len())) {
            for (end, least) in ends.iter_mut().zip(least) {
                let (before, payload) = (line.is_far(side), Packer::new(&send, 0, len));
                // The first of the two warms the caches, and lets the hold-off settle.
                let [_, time] = [(); 2].map(|()| end.round(side, pattern, &payload));
                if let Some(is_far) = line.is_far(side).filter(|&it| Some(it) == before) {
                    least[usize::from(is_far)] = time.min(least[usize::from(is_far)]);
                }
            }
        }
        line.1
            .fetch_or(side == 0 && Instant::now() > until, Relaxed);
        line.is_far(side);
        if line.1.load(Relaxed) {
            return least;
        }
    }
}

fn main() -> Result<()> {
    let seconds = std::env::args()
        .find_map(|it| it.parse().ok())
        .unwrap_or(20);
    let (entries, mut sides) = (Capacity::round(256, 0)?, [Vec::new(), Vec::new()]);
    for (_, design) in DESIGNS {
        let pair = match design {
            None => ends::<Polled>(&PolledConfig { entries })?,
            Some((limit, ping_pong_hold_off)) => ends::<Blocking>(&BlockingConfig {
                entries,
                ping_pong_limit: Size(limit),
                ping_pong_hold_off,
            })?,
        };
        sides
            .iter_mut()
            .zip(pair)
            .for_each(|(side, end)| side.push(end));
    }
    let ([first, second], line) = (sides, &Line::default());
    let until = Instant::now() + Duration::from_secs(seconds);
    let least = std::thread::scope(|threads| {
        threads.spawn(move || run(1, second, line, until));
        threads
            .spawn(move || run(0, first, line, until))
            .join()
            .unwrap()
    });
    for (placement, name) in ["near", "far"].into_iter().enumerate() {
        let titles = DESIGNS.map(|(title, _)| format!("{title:>10}")).concat();
        println!("\n{:20}{titles}", format!("{name}, ns"));
        for ((pattern, len), least) in cases().zip(least.chunks(DESIGNS.len())) {
            let times: String = least
                .iter()
                .map(|it| format!("{:10.0}", it[placement]))
                .collect();
            println!("{:20}{times}", format!("{pattern:?} {len}"));
        }
    }
    Ok(())
}
