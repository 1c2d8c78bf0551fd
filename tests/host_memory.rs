//! The memory that the engine shares between the ranks of a host.

use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use mica::Communicator;
use mica_engine::{Drive, ErrorKind, PeerId, Segment, Sharing};
use rustix::time::{ClockId, clock_gettime};

use crate::rust_api::in_world;
use crate::support::job;

fn try_share(world: &Communicator, len: usize, sharing: Sharing) -> mica_engine::Result<Segment> {
    let members = Vec::from_iter((0..world.size() as u32).map(PeerId));
    let allgather = |own: Vec<u8>| {
        let mut all = vec![0; own.len() * members.len()];
        std::future::ready(world.all_gather_into(&own, &mut all).map(|()| all))
    };
    let engine = world.engine();
    (engine.block_on(engine.share(&members, len, sharing, allgather))).unwrap()
}

fn share(world: &Communicator, len: usize) -> Segment {
    try_share(world, len, Sharing::Required).unwrap()
}

fn mappings() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.matches("/memfd:mica-host (deleted)").count()
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

#[test]
fn it_is_offered_only_with_sm() {
    let rank = || {
        in_world(|world| {
            let offered = try_share(world, 8, Sharing::IfOffered);
            assert_eq!(offered.is_ok(), world.engine().offers_shared_memory());
            println!("offered: {}, mapped: {}", offered.is_ok(), mappings());
            assert_eq!(share(world, 8).len(), 8);
            assert!(try_share(world, usize::MAX - 9, Sharing::Required).is_err());
            Ok(())
        })
    };
    for (btl, text) in [("sm", "true, mapped: 1"), ("tcp", "false, mapped: 0")] {
        job(3).mca("btl", btl).rust(rank).succeeds().prints(text);
    }
}

#[test]
fn ten_thousand_segments_take_few_mappings_and_descriptors() {
    let rank = || {
        in_world(|world| {
            let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
            let before = descriptors();
            let segments = Vec::from_iter((0..10_000).map(|index| share(world, 16 + index)));
            assert!(mappings() <= 3 && descriptors() < before + 10);
            let me = world.rank() as usize;
            for (number, segment) in (1..).zip(&segments) {
                assert_eq!(segment.words()[me].swap(number, Release), 0);
            }
            world.barrier()?;
            for (number, segment) in (1..).zip(&segments) {
                assert_eq!(segment.words()[1 - me].load(Acquire), number);
            }
            Ok(())
        })
    };
    job(2).rust(rank).succeeds();
}

#[test]
fn what_all_have_dropped_is_given_back() {
    let rank = || {
        in_world(|world| {
            for len in [1000, 1 << 20, 40 << 20] {
                for _ in 0..40 {
                    let segment = share(world, len);
                    let word = &segment.words()[len / 8 - 1 - world.rank() as usize];
                    assert_eq!(word.swap(1, Release), 0);
                }
                assert_eq!(mappings(), 1);
            }
            Ok(())
        })
    };
    job(3).rust(rank).succeeds();
}

/// Each wait is far longer than the spinning, and without a ring would last for a second.
#[test]
fn a_rank_that_waits_for_a_word_sleeps_and_is_woken() {
    let rank = || {
        in_world(|world| {
            const TURNS: u64 = 60;
            let (segment, me) = (share(world, 8), world.rank() as u64);
            let never =
                segment.wait_at_most(&segment.words()[0], Duration::from_millis(20), |it| {
                    it > TURNS
                });
            assert_eq!(never.unwrap(), None);
            let (turn, began, spent) = (&segment.words()[0], Instant::now(), processor_time());
            for mine in (me..TURNS).step_by(3) {
                assert_eq!(segment.wait(turn, |it| it >= mine).unwrap(), mine);
                std::thread::sleep(Duration::from_millis(30));
                turn.store(mine + 1, Release);
                match mine % 2 {
                    0 => segment.wake((me as usize + 1) % 3),
                    _ => segment.wake_all(),
                }
            }
            assert!(began.elapsed() < Duration::from_secs(15));
            assert!(processor_time() - spent < Duration::from_millis(600));
            Ok(())
        })
    };
    job(3).rust(rank).succeeds();
}

#[test]
fn a_task_that_awaits_a_word_goes_on_while_the_program_is_away() {
    let rank = || {
        in_world(|world| {
            let segment = share(world, 16);
            let (question, answer) = (&segment.words()[0], &segment.words()[1]);
            if world.rank() == 0 {
                std::thread::sleep(Duration::from_millis(200));
                question.store(41, Release);
                segment.wake(1);
                assert_eq!(segment.wait(answer, |it| it != 0).unwrap(), 42);
                return Ok(());
            }
            let own = segment.clone();
            let task = async move {
                let asked = own.until(&own.words()[0], |it| it != 0).await.unwrap();
                own.words()[1].store(asked + 1, Release);
                own.wake(0);
            };
            world.engine().spawn(task, Drive::Always);
            while answer.load(Acquire) == 0 {
                std::thread::sleep(Duration::from_millis(5));
            }
            Ok(())
        })
    };
    job(2).rust(rank).succeeds();
}

#[test]
fn a_program_that_only_tests_sees_each_of_many_awaited_words() {
    let rank = || {
        in_world(|world| {
            const WORDS: usize = 1000;
            let (segment, ended) = (share(world, 8 * WORDS), Arc::new(AtomicUsize::new(0)));
            for index in 0..WORDS {
                let (own, ended) = (segment.clone(), ended.clone());
                let task = async move {
                    own.until(&own.words()[index], |it| it != 0).await.unwrap();
                    ended.fetch_add(1, Release);
                };
                world.engine().spawn(task, Drive::InCalls);
            }
            for count in 0..WORDS {
                assert_eq!(ended.load(Acquire), count);
                segment.words()[count * 7 % WORDS].store(1, Release);
                segment.wake_all();
                while ended.load(Acquire) == count {
                    world.engine().progress();
                }
            }
            Ok(())
        })
    };
    job(1).rust(rank).succeeds();
}

/// The member ends in a way that its launcher does not see.
#[test]
fn a_member_that_ends_ends_the_wait() {
    let rank = || {
        in_world(|world| {
            let segment = share(world, 8);
            world.barrier()?;
            if world.rank() == 1 {
                let _ = std::process::Command::new("sleep").arg("100").exec();
            }
            let cause = segment.wait(&segment.words()[0], |it| it != 0).unwrap_err();
            assert_eq!(cause.kind(), ErrorKind::PeerLost);
            println!("{cause}");
            std::process::exit(3)
        })
    };
    (job(2).rust(rank).fails()).prints("process 1 of those that share memory");
}

#[test]
fn the_report_counts_what_moves_through_it() {
    let rank = || {
        in_world(|world| {
            let other = PeerId(1 - world.rank() as u32);
            (0..3).for_each(|_| world.engine().count_shared("test", other, 1000));
            Ok(())
        })
    };
    let outcome = job(2).arg("--report").rust(rank).succeeds();
    let mut rows = outcome.stderr.lines().map(str::split_whitespace);
    assert!(
        rows.any(|row| row.eq(["1", "0", "test", "3", "3000"])),
        "{outcome}"
    );
}
