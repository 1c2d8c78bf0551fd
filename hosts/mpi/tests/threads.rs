//! The unsafe cores, driven by several threads of a job of one. That needs no plugin, so all of it
//! can be built for ThreadSanitizer, or run under Valgrind.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;

use mica::window::{LockKind, TypedWindow};
use mica::{Communicator, Datatype, Equivalence, Op, Result, SendMode, View};

const ROUNDS: u64 = 200;
/// Past the eager limit, so it goes by rendezvous.
const LONG: usize = 100_000;

fn dropped_receives(comm: &Communicator, seed: u64) -> Result<()> {
    let (me, mut random) = (comm.this_process(), fastrand::Rng::with_seed(seed));
    let length = |round| if round % 3 == 0 { LONG } else { 8 };
    thread::scope(|threads| {
        threads.spawn(|| {
            (0..ROUNDS).for_each(|round| drop(me.send_async(vec![round as u8; length(round)])));
        });
        for round in 0..ROUNDS {
            let (bytes, status) = loop {
                drop(me.receive_async(vec![0u8; LONG]));
                if random.bool() {
                    break me.receive_vec::<u8>()?;
                }
                let receive = pin!(me.receive_async(vec![0u8; LONG]));
                if let Poll::Ready(done) = receive.poll(&mut Context::from_waker(Waker::noop())) {
                    break done?;
                }
            };
            assert!(bytes[..status.bytes] == vec![round as u8; length(round)]);
        }
        Ok(())
    })
}

fn scopes_and_views(comm: &Communicator, _: u64) -> Result<()> {
    let (me, column) = (
        comm.this_process(),
        Datatype::vector(50, 1, 2, u64::datatype())?,
    );
    let sum = Op::new(true, |a: u64, b: u64| a + b);
    comm.send_buffer().attach(1 << 20)?;
    for round in 0..ROUNDS {
        let (mut matrix, mut total) = ([0u64; 100], 0u64);
        let mut view = View::new_mut(&mut matrix, 1, &column)?;
        mica::scope(|scope| {
            std::mem::forget(me.immediate_receive_into(scope, &mut view)?);
            comm.immediate_all_reduce_into(scope, &round, &mut total, &sum)?;
            me.with_mode(SendMode::Buffered).send(&[round; 50])
        })?;
        assert_eq!((matrix[98], matrix[99], total), (round, 0, round));
    }
    Ok(())
}

fn windows(comm: &Communicator, _: u64) -> Result<()> {
    let mut window = TypedWindow::<u64>::allocate(comm, 1)?;
    for round in 0..ROUNDS {
        window.lock(LockKind::Exclusive, 0, |epoch| {
            epoch.accumulate(&1u64, 0, 0, &Op::SUM)
        })?;
        assert_eq!(window.lock_all(|epoch| epoch.read(0, 0))?, round + 1);
    }
    window.free()
}

#[test]
fn threads_send_drop_and_lock_at_once() -> Result<()> {
    mica::run(&mica::Settings::default().set("btl", "self"), |world| {
        thread::scope(|threads| {
            let work = [
                dropped_receives,
                dropped_receives,
                scopes_and_views,
                windows,
            ];
            for (seed, work) in (0..).zip(work) {
                let comm = world.duplicate()?;
                threads.spawn(move || work(&comm, seed).unwrap());
            }
            Ok(())
        })
    })
}
