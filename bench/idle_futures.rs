//! `idle_futures N`, on two ranks: prints the nanoseconds for a round trip beside `N` idle futures
//! of each kind, in the form of `bench/scaling`.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Instant;

use mica::{Communicator, Result};

const REPEATS: usize = 9;

fn report(name: &str, world: &Communicator, trips: i32) -> Result<()> {
    let other = world.process_at_rank(1 - world.rank()).with_tag(0);
    let mut best = f64::MAX;
    for _ in 0..REPEATS {
        world.barrier()?;
        let began = Instant::now();
        for turn in 0..2 * trips {
            match turn % 2 == world.rank() {
                true => other.send(&turn)?,
                false => drop(other.receive::<i32>()?),
            }
        }
        best = best.min(began.elapsed().as_secs_f64());
    }
    if world.rank() == 0 {
        println!("{name} {:.0}", best * 1e9 / f64::from(trips));
    }
    Ok(())
}

/// Polls each future once, as an executor would.
fn idle<F: Future>(futures: impl Iterator<Item = F>) -> Vec<Pin<Box<F>>> {
    let mut futures = Vec::from_iter(futures.map(Box::pin));
    let context = &mut Context::from_waker(Waker::noop());
    assert!((futures.iter_mut()).all(|it| it.as_mut().poll(context).is_pending()));
    futures
}

fn main() -> Result<()> {
    let count = std::env::args().nth(1).and_then(|it| it.parse().ok());
    let count: i32 = count.expect("usage: idle_futures N");
    let universe = mica::initialize()?;
    let world = universe.world();
    let sources = || (1..=count).map(|tag| world.process_at_rank(1 - world.rank()).with_tag(tag));

    report("rust,beside,nothing", &world, count)?;
    let receives = idle(sources().map(|it| it.receive_async(0u8)));
    report("rust,beside,receives", &world, count)?;
    drop(receives);
    let _probes = idle(sources().map(|it| it.receive_vec_async::<u8>()));
    report("rust,beside,probes", &world, count)
}
