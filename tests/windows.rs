//! One-sided communication.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use mica::raw::{Buffer, Region};
use mica::window::{Access, Assertions, LockKind, Target, TypedWindow};
use mica::{Communicator, Datatype, Equivalence, ErrorClass, Op, Rank, Result, Window};

use crate::collectives::in_world;
use crate::osc::under_each_component;
use crate::support::job;

const PLAIN: Assertions = Assertions {
    no_check: false,
    no_succeed: false,
};

#[track_caller]
fn everywhere(ranks: usize, check: fn()) {
    for job in under_each_component(ranks) {
        job.rust(check).succeeds();
    }
}

fn words(data: &mut [u64]) -> Region {
    Buffer::new(data.as_mut_ptr(), data.len(), u64::datatype()).into()
}

fn at(rank: Rank, displacement: isize, count: usize) -> Target {
    Target {
        rank,
        displacement,
        count,
        datatype: u64::datatype().clone(),
    }
}

fn class<T: std::fmt::Debug>(result: Result<T>) -> ErrorClass {
    result.unwrap_err().class()
}

/// A window of each of the two kinds that have a safe form.
fn typed_windows(world: &Communicator, length: usize) -> Result<[TypedWindow<u64>; 2]> {
    Ok([
        TypedWindow::allocate(world, length)?,
        TypedWindow::allocate_shared(world, length)?,
    ])
}

#[test]
fn puts_gets_and_accumulates_of_every_size() {
    let check = || {
        in_world(|world| {
            let (me, size) = (world.rank(), world.size());
            let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
            let origins = world.group().include(&[previous])?;
            let targets = world.group().include(&[next])?;
            for mut window in typed_windows(world, 20_003)? {
                // Nothing, in the request, just past that, and in several pieces.
                for count in [0, 1, 510, 512, 20_000] {
                    let data = |rank: Rank| Vec::from_iter((0..count).map(|i| i * 7 + rank as u64));
                    let (own, mut got, mut old) = (data(me), data(9), data(9));
                    window.fence(|epoch| epoch.put(&own, next, 3))?;
                    window.exchange(&origins, &targets, |epoch| {
                        epoch.get_accumulate(&own, &mut old, next, 3, &Op::SUM)?;
                        epoch.accumulate(&own, next, 3, &Op::SUM)
                    })?;
                    window.lock(LockKind::Shared, me, |epoch| {
                        mica::scope(|scope| epoch.immediate_get(scope, &mut got, me, 3)?.wait())
                    })?;
                    assert!(old == own, "fetch of {count}");
                    assert!(
                        got.iter()
                            .copied()
                            .eq(data(previous).iter().map(|word| 3 * word)),
                        "sum of {count}"
                    );
                    window.fence(|epoch| epoch.get(&mut got, next, 3))?;
                    assert!(
                        got.into_iter().eq(own.iter().map(|word| 3 * word)),
                        "get of {count}"
                    );
                }
                window.free()?;
            }
            Ok(())
        })
    };
    job(1).rust(check).succeeds();
    everywhere(3, check);
}

#[test]
fn locks_exclude_and_atomics_lose_nothing() {
    let check = || {
        in_world(|world| {
            const ROUNDS: u64 = 40;
            for mut window in typed_windows(world, 3)? {
                let mut tickets = 0;
                for _ in 0..ROUNDS {
                    window.lock(LockKind::Exclusive, 0, |epoch| {
                        let next = epoch.read(0, 0)? + 1;
                        mica::scope(|scope| epoch.immediate_put(scope, &next, 0, 0)?.wait())
                    })?;
                    window.lock_all(|epoch| {
                        tickets += epoch.fetch_and_op(1, 0, 1, &Op::SUM)?;
                        let mut seen = 0;
                        loop {
                            match epoch.compare_and_swap(seen, seen + 1, 0, 2)? {
                                old if old == seen => return Ok(()),
                                old => seen = old,
                            }
                        }
                    })?;
                }
                world.all_reduce_in_place(&mut tickets, &Op::SUM)?;
                let (mut counters, total) = ([0u64; 3], ROUNDS * world.size() as u64);
                window.fence(|epoch| epoch.get(&mut counters, 0, 0))?;
                assert_eq!((counters, tickets), ([total; 3], total * (total - 1) / 2));
                window.free()?;
            }
            Ok(())
        })
    };
    everywhere(4, check);
}

#[test]
fn an_accumulate_to_oneself_under_a_lock_needs_no_flush() {
    let check = || {
        in_world(|world| {
            let word = AtomicU64::new(0);
            // SAFETY: the word outlives the window.
            let window = unsafe { Window::create(world, word.as_ptr().cast(), 8, 8) }?;
            window.lock_all(PLAIN)?;
            for value in 1..100 {
                let mut operand = [value];
                let access = Access::Accumulate(words(&mut operand), Op::REPLACE);
                // SAFETY: an operand this short is copied by the call.
                unsafe { window.access(access, at(world.rank(), 0, 1)) }?;
                assert_eq!(word.load(Ordering::Acquire), value);
            }
            window.unlock_all()?;
            window.free()
        })
    };
    everywhere(2, check);
}

#[test]
fn a_target_serves_while_it_computes() {
    let check = || {
        in_world(|world| {
            let flag = AtomicU64::new(0);
            // SAFETY: the flag outlives the window.
            let window = unsafe { Window::create(world, flag.as_ptr().cast(), 8, 8) }?;
            if world.rank() == 0 {
                let start = Instant::now();
                while flag.load(Ordering::Acquire) < 5 {
                    assert!(
                        start.elapsed() < Duration::from_secs(60),
                        "nobody was served"
                    );
                    std::thread::yield_now();
                }
            }
            for _ in 0..5 * world.rank() {
                let mut one = [1];
                window.lock(LockKind::Exclusive, 0, PLAIN)?;
                // SAFETY: the operand outlives the epoch.
                unsafe {
                    window.access(Access::Accumulate(words(&mut one), Op::SUM), at(0, 0, 1))
                }?;
                window.unlock(0)?;
            }
            window.free()
        })
    };
    everywhere(2, check);
}

#[test]
fn derived_datatypes_on_both_sides() {
    let check = || {
        in_world(|world| {
            const COUNT: usize = 9000;
            let mut memory = vec![1u64; 3 * COUNT];
            // SAFETY: the vector outlives the window.
            let window =
                unsafe { Window::create(world, memory.as_mut_ptr().cast(), 24 * COUNT, 8) }?;
            // Every third word, backwards: a description that is longer than a request.
            let places = (0..COUNT as isize).rev().map(|i| 3 * i);
            let scattered = Datatype::indexed_block(1, places, u64::datatype())?;
            let every_other = Datatype::vector(COUNT, 1, 2, u64::datatype())?;
            let (mut own, mut old) = (Vec::from_iter(0..2 * COUNT as u64), vec![0u64; 2 * COUNT]);
            let spread =
                |data: &mut [u64]| Region::from(Buffer::new(data.as_mut_ptr(), 1, &every_other));
            let (origin, result) = (spread(&mut own), spread(&mut old));
            let target = |displacement| Target {
                rank: 1 - world.rank(),
                displacement,
                count: 1,
                datatype: scattered.clone(),
            };
            window.fence(PLAIN)?;
            // SAFETY: the vectors outlive the epoch.
            unsafe {
                window.access(Access::Put(origin.clone()), target(0))?;
                window.access(Access::Accumulate(origin.clone(), Op::SUM), target(1))?;
                window.access(
                    Access::GetAccumulate {
                        origin: Some(origin),
                        result,
                        op: Op::PROD,
                    },
                    target(1),
                )?;
            }
            window.fence(PLAIN)?;
            window.free()?;
            let sent = (0..COUNT as u64).map(|i| 2 * i);
            assert!(
                old.into_iter()
                    .eq(sent.clone().flat_map(|word| [word + 1, 0]))
            );
            assert!(memory.into_iter().eq(sent.rev().flat_map(|word| [
                word,
                (word + 1) * word,
                1
            ])));
            Ok(())
        })
    };
    everywhere(2, check);
}

#[test]
fn a_shared_window_is_one_stretch_of_memory_with_no_file() {
    let check = || {
        in_world(|world| {
            let me = world.rank() as usize;
            let window = Window::allocate_shared(world, 3 * me, 1)?;
            // SAFETY: this is the process's own part.
            unsafe { window.base().write_bytes(me as u8, 3 * me) };
            window.fence(PLAIN)?;
            let first = window.shared_query(None)?;
            assert_eq!(first, window.shared_query(Some(1))?);
            // SAFETY: the three parts adjoin.
            let all = unsafe { std::slice::from_raw_parts(first.base, 9) };
            assert_eq!(all, [1, 1, 1, 2, 2, 2, 2, 2, 2]);
            window.free()
        })
    };
    everywhere(3, check);
}

#[test]
fn a_dynamic_window_reaches_only_what_is_attached() {
    let check = || {
        in_world(|world| {
            let (window, other) = (Window::dynamic(world)?, 1 - world.rank());
            let (mut memory, mut data) = (vec![0u64; 20_000], vec![7u64; 20_000]);
            let base = memory.as_mut_ptr();
            // SAFETY: the vector outlives the window.
            unsafe { window.attach(base.cast(), 16) }?;
            let mut addresses = [0isize; 2];
            world.all_gather_into(&(base.addr() as isize), &mut addresses)?;
            let mut attempt = |access: fn(Region) -> Access, count| {
                let target = at(other, addresses[other as usize], count);
                window.lock(LockKind::Shared, other, PLAIN)?;
                // SAFETY: the vector outlives the epoch.
                unsafe { window.access(access(words(&mut data[..count])), target) }?;
                window.unlock(other)
            };
            for access in [Access::Put, Access::Get, |origin| {
                Access::Accumulate(origin, Op::SUM)
            }] {
                assert_eq!(class(attempt(access, 3)), ErrorClass::RmaRange);
                assert_eq!(class(attempt(access, 20_000)), ErrorClass::RmaRange);
                attempt(access, 2)?;
            }
            world.barrier()?;
            window.detach(base.cast())?;
            world.barrier()?;
            assert_eq!(class(attempt(Access::Put, 1)), ErrorClass::RmaRange);
            window.free()?;
            assert_eq!(memory[..4], [14, 14, 0, 0]);
            Ok(())
        })
    };
    everywhere(2, check);
}

#[test]
fn mistakes_have_their_classes_and_leave_the_window_usable() {
    let check = || {
        in_world(|world| {
            use ErrorClass::{NoMem, RmaFlavor, RmaRange, RmaSync, Truncate, Win};
            let huge = if world.rank() == 1 { 1 << 60 } else { 8 };
            assert_eq!(class(Window::allocate(world, huge, 1)), NoMem);
            // This much fits the address space, so the kernel's policy on overcommitment decides.
            if Window::allocate(world, 1 << 44, 1)
                .and_then(|granted| granted.free())
                .is_err()
            {
                assert_eq!(class(Window::allocate_shared(world, 1 << 44, 1)), NoMem);
            }
            let (window, mut data) = (Window::allocate(world, 16, 8)?, [0; 2]);
            let origin = words(&mut data);
            // SAFETY: the array outlives the window.
            let access = |access, target| unsafe { window.access(access, target) };
            let put = |target| access(Access::Put(origin.clone()), target);
            assert_eq!(class(put(at(0, 0, 2))), RmaSync);
            for unmatched in [
                window.unlock(0),
                window.unlock_all(),
                window.flush(0),
                window.complete(),
                window.wait(),
            ] {
                assert_eq!(class(unmatched), RmaSync);
            }
            assert_eq!(class(window.detach(window.base())), RmaFlavor);
            assert_eq!(window.shared_query(None)?, window.shared_query(Some(0))?);

            window.fence(PLAIN)?;
            window.lock(LockKind::Shared, 0, PLAIN)?;
            for nested in [
                window.lock(LockKind::Shared, 0, PLAIN),
                window.lock_all(PLAIN),
                window.fence(PLAIN),
                window.free(),
            ] {
                assert_eq!(class(nested), RmaSync);
            }
            assert_eq!(class(put(at(1, 0, 2))), RmaSync);
            assert_eq!(class(put(at(2, 0, 2))), ErrorClass::Rank);
            assert_eq!(class(put(at(0, 0, 1))), Truncate);
            for outside in [
                at(0, 1, 2),
                at(0, -1, 2),
                at(0, isize::MAX, 2),
                at(0, 0, usize::MAX),
            ] {
                assert_eq!(class(put(outside)), RmaRange);
            }
            let user = Op::new(true, |a: u64, _| a);
            assert_eq!(
                class(access(
                    Access::Accumulate(origin.clone(), user),
                    at(0, 0, 2)
                )),
                ErrorClass::Op
            );
            let floats = Target {
                datatype: f64::datatype().clone(),
                ..at(0, 0, 2)
            };
            assert_eq!(
                class(access(Access::Accumulate(origin.clone(), Op::SUM), floats)),
                ErrorClass::Type
            );
            put(at(0, 0, 2))?;
            window.unlock(0)?;
            assert_eq!(
                class(put(at(0, 0, 2))),
                RmaSync,
                "the fence opened no epoch"
            );
            window.free()?;
            assert_eq!(class(window.free()), Win);
            Ok(())
        })
    };
    everywhere(2, check);
}

#[test]
fn threads_share_a_window() {
    let check = || {
        in_world(|world| {
            let window = Window::allocate(world, 8, 8)?;
            let add = |rank: Rank| -> Result<()> {
                for _ in 0..200 {
                    let mut one = [1];
                    // SAFETY: the operand outlives the flush.
                    unsafe {
                        window.access(Access::Accumulate(words(&mut one), Op::SUM), at(rank, 0, 1))
                    }?;
                    window.flush(rank)?;
                }
                Ok(())
            };
            window.lock_all(PLAIN)?;
            std::thread::scope(|threads| {
                for rank in [0, 1, 0, 1] {
                    threads.spawn(move || add(rank).unwrap());
                }
            });
            window.unlock_all()?;
            window.fence(PLAIN)?;
            // SAFETY: no access is under way.
            assert_eq!(unsafe { window.base().cast::<u64>().read() }, 800);
            window.free()
        })
    };
    everywhere(2, check);
}

/// Makes the kernel refuse cross-memory attach to this process from now on, as containers do.
fn deny_cross_memory_attach() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter {
        code: code as u16,
        jt,
        jf: 0,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
        step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_writev as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true).unwrap();
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_TSYNC,
    );
    // SAFETY: the filter outlives the call, which copies it.
    let outcome = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter) };
    assert_eq!(outcome, 0);
}

#[test]
fn what_the_mtl_cannot_put_or_get_after_all_goes_by_messages() {
    let check = || {
        in_world(|world| {
            let (me, data) = (world.rank(), Vec::from_iter(0..50_000u64));
            let mut window = TypedWindow::<u64>::allocate(world, 2 * data.len())?;
            window.fence(|epoch| epoch.put(&data, 1 - me, 0))?;
            deny_cross_memory_attach();
            world.barrier()?;
            // One rank is first refused a get, and the other a put.
            let (mut first, mut second) = (vec![0; data.len()], vec![0; data.len()]);
            window.lock(LockKind::Shared, 1 - me, |epoch| {
                if me == 0 {
                    epoch.get(&mut first, 1, 0)?;
                }
                epoch.put(&data, 1 - me, data.len())
            })?;
            window.fence(|epoch| epoch.get(&mut second, me, data.len()))?;
            assert!((me == 1 || first == data) && second == data);
            window.free()
        })
    };
    job(2).mca("osc", "rdma").rust(check).succeeds();
}
