//! What collectives take from the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mica::{Op, Result};

use super::in_world;
use crate::support::job;

thread_local! {
    /// The most bytes that this thread has asked for at once.
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

struct Measuring;

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

fn largest_in(work: impl FnOnce() -> Result<()>) -> Result<usize> {
    LARGEST.take();
    work().map(|()| LARGEST.take())
}

#[test]
fn long_reductions_copy_no_whole_buffer() {
    let check = || {
        in_world(|world| {
            let mut long = vec![1u64; 1 << 19];
            let most = largest_in(|| {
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
