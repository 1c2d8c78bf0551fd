//! The lock on real threads and real fences. `tests/loom.rs` checks its every interleaving.

use crate::lock::Lock;
use crate::sync::{enable_heavy_fence, spin_until};

#[test]
fn no_update_is_lost_between_threads() {
    let count = Lock::<u32>::new(0, false);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50_000).for_each(|_| *count.lock() += 1));
        }
    });
    assert_eq!(*count.lock(), 200_000);
    assert!(!count.is_biased());
}

#[test]
fn no_update_is_lost_while_the_bias_comes_and_goes() {
    assert!(enable_heavy_fence(), "the kernel refuses membarrier");
    let count = Lock::<u64>::new(0, true);
    let mut own = 0;
    std::thread::scope(|scope| {
        let intruder = scope.spawn(|| {
            for _ in 0..200 {
                spin_until(|| count.is_biased());
                let mut guard = count.lock();
                assert!(!count.is_biased() && count.is_held_here());
                *guard += 1;
            }
        });
        while !intruder.is_finished() {
            assert!(!count.is_held_here());
            *count.lock() += 1;
            own += 1;
        }
    });
    assert_eq!(*count.lock(), own + 200);
}
