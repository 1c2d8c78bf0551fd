//! What collectives take from the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mica::{Op, Result};

use super::in_world;
use crate::support::job;

thread_local! {
    /// How often this thread has allocated, and the most bytes that it asked for at once.
    static TAKEN: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (times, most) = TAKEN.get();
        TAKEN.set((times + 1, most.max(layout.size())));
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

fn taken_by(work: impl FnOnce() -> Result<()>) -> Result<(usize, usize)> {
    TAKEN.take();
    work().map(|()| TAKEN.take())
}

#[test]
fn small_collectives_do_not_allocate_and_long_reductions_copy_no_whole_buffer() {
    let check = || {
        in_world(|world| {
            const ROUNDS: usize = 300;
            let (mut word, mut words, mut others) = (0u64, [0u64; 3], [0u64; 3]);
            let mut round = || {
                world.barrier()?;
                world.process_at_rank(1).broadcast_into(&mut word)?;
                world
                    .process_at_rank(1)
                    .reduce_in_place(&mut word, &Op::SUM)?;
                world.all_reduce_in_place(&mut [0.0; 100], &Op::SUM)?;
                world.all_gather_into(&word, &mut words)?;
                world.all_to_all_into(&words, &mut others)
            };
            round()?;
            // The engine's queues may still grow now and then.
            let (times, _) = taken_by(|| (0..ROUNDS).try_for_each(|_| round()))?;
            assert!(times < ROUNDS / 4, "{times} allocations");

            let mut long = vec![1u64; 1 << 19];
            let (_, most) = taken_by(|| {
                world.all_reduce_in_place(&mut long, &Op::SUM)?;
                world
                    .process_at_rank(0)
                    .reduce_in_place(&mut long, &Op::SUM)
            })?;
            let sum = if world.rank() == 0 { 9 } else { 3 };
            assert!(long.iter().all(|&word| word == sum));
            assert!(most <= size_of_val(&long[..]) / 4, "{most} bytes at once");
            Ok(())
        })
    };
    for crowded in ["no", "yes"] {
        job(3).mca("mpi_crowded", crowded).rust(check).succeeds();
    }
}
