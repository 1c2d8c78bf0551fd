//! Four real ranks that believe they are part of a huge job.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use mica_launch::{Client, Detection, Error, Launcher, NodeMap, Place, Result};

use crate::support::Cluster;

const SIZE_VARIABLE: &str = "PRETENDED_SIZE";
static FETCHES: AtomicU32 = AtomicU32::new(0);

/// Renumbers the real ranks 0 to 3 as the first two and the last two of the pretended job. The last
/// are the worst case for a table that is indexed by rank.
struct Pretender {
    real: Box<dyn Launcher>,
    place: Place,
}

fn pretend(_is_requested: bool) -> Result<Box<dyn Launcher>> {
    let real = Client::all().find(|client| client.name == "pmi1").unwrap();
    let size = pretended_size().unwrap();
    let real = real.connect(false)?;
    let place = Place {
        nodes: NodeMap::regular(size, size / 2, 2),
        ..Place::new(real_ranks(size)[real.rank() as usize], size)
    };
    Ok(Box::new(Pretender { real, place }))
}

inventory::submit!(Client {
    name: "pretender",
    summary: "",
    priority: u32::MAX,
    detect: || match pretended_size() {
        Some(size) => Detection::Found(format!("{SIZE_VARIABLE}={size}")),
        None => Detection::Absent("no size is pretended"),
    },
    open: pretend,
});

fn pretended_size() -> Option<u32> {
    std::env::var(SIZE_VARIABLE).ok()?.parse().ok()
}

fn real_ranks(size: u32) -> [u32; 4] {
    [0, 1, size - 2, size - 1]
}

impl Launcher for Pretender {
    fn name(&self) -> &'static str {
        "pretender"
    }
    fn place(&self) -> &Place {
        &self.place
    }
    fn publish(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.real.publish(key, value)
    }
    fn fetch(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        FETCHES.fetch_add(1, Relaxed);
        let real = real_ranks(self.size())
            .iter()
            .position(|&real| real == rank);
        let absent = || Error::NotPublished {
            rank,
            key: key.into(),
        };
        self.real.fetch(real.ok_or_else(absent)? as u32, key)
    }
    fn begin_barrier(&mut self) -> Result<Option<std::os::fd::RawFd>> {
        self.real.begin_barrier()
    }
    fn end_barrier(&mut self) -> Result<()> {
        self.real.end_barrier()
    }
    fn abort(&mut self, code: i32, message: &str) {
        self.real.abort(code, message);
    }
    fn finalize(&mut self) -> Result<()> {
        self.real.finalize()
    }
}

/// The plugins' allocations included, touched or not.
pub fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's statistics.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// Exchanges a message with the other real ranks, over `sm` and `tcp`.
fn rank_of_huge_job() {
    let (heap_before, start) = (heap_bytes(), Instant::now());
    let universe = mica::initialize().unwrap();
    let (world, joined) = (universe.world(), start.elapsed());
    let peers = real_ranks(world.size() as u32).map(|rank| rank as i32);
    for peer in peers {
        world.process_at_rank(peer).send(&world.rank()).unwrap();
    }
    for peer in peers {
        assert_eq!(
            world.process_at_rank(peer).receive::<i32>().unwrap().0,
            peer
        );
    }
    if world.rank() == 1 {
        let (bytes, fetches) = (heap_bytes() - heap_before, FETCHES.load(Relaxed));
        println!("\nfigures {bytes} {fetches} {}", joined.as_micros());
    }
}

#[test]
fn a_rank_pays_only_for_the_peers_that_it_talks_to() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let [small, large] = [10_000, 100_000].map(|size: usize| {
        let job = cluster.job(2).env(SIZE_VARIABLE, size.to_string());
        let output = job.rust(rank_of_huge_job).succeeds().stdout;
        let line = output
            .lines()
            .find_map(|line| line.strip_prefix("figures "))
            .unwrap();
        let figures: Vec<usize> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        println!("{size} ranks: heap bytes, launcher requests and µs to join are {figures:?}");
        (figures[0], figures[1])
    });
    assert_eq!(small.1, large.1);
    assert!(
        large.0.saturating_sub(small.0) <= 64 * 90_000,
        "{small:?} {large:?}"
    );
}
