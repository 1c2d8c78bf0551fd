//! The framework `osc`: which component serves a window, and what each promises.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use mica::window::{Assertions, LockKind, TypedWindow};
use mica::{Communicator, ErrorClass, Result, Window};

use crate::collectives::in_world;
use crate::support::{Cluster, Run, job, mica};

const FLAVORS: [&str; 4] = ["allocate", "shared", "create", "dynamic"];

/// A job under each component, and under each way in which one can work.
pub fn under_each_component(ranks: usize) -> [Run; 4] {
    [
        job(ranks),
        job(ranks).mca("osc", "rdma"),
        job(ranks).mca("osc", "pt2pt"),
        job(ranks).mca("btl", "tcp"),
    ]
}

#[track_caller]
fn passes(job: Run, arguments: &[&str]) {
    job.c("windows").args(arguments).succeeds().prints("ok");
}

/// Prints the component of a window of each flavor.
fn name_components() {
    in_world(|world| {
        let mut word = 0u64;
        let windows = [
            Window::allocate(world, 8, 8)?,
            Window::allocate_shared(world, 8, 8)?,
            // SAFETY: the word outlives the window.
            unsafe { Window::create(world, (&raw mut word).cast(), 8, 8) }?,
            Window::dynamic(world)?,
        ];
        println!(
            "{}",
            windows.each_ref().map(|it| it.component().name()).join(" ")
        );
        windows.iter().try_for_each(Window::free)
    });
}

#[test]
fn each_window_goes_to_the_first_selected_component_that_can_serve_it() {
    let by_messages = "pt2pt pt2pt pt2pt pt2pt";
    for (options, expected) in [
        ("", "sm sm rdma rdma"),
        ("--mca osc ucx", "sm sm rdma rdma"),
        (
            "--mca osc ^ucx --mca osc_rdma_max_attach 128",
            "sm sm rdma rdma",
        ),
        (
            "--mca osc monitoring --mca osc_sm_backing_directory /tmp",
            "sm sm rdma rdma",
        ),
        ("--mca osc sm", "sm sm pt2pt pt2pt"),
        ("--mca osc rdma", "rdma pt2pt rdma rdma"),
        ("--mca osc_rdma_priority 200", "rdma sm rdma rdma"),
        ("--mca osc pt2pt", by_messages),
        ("--mca osc ^sm,rdma,pt2pt", by_messages),
        ("--mca btl tcp", by_messages),
        ("--mca btl tcp --mca osc sm", by_messages),
    ] {
        let outcome = job(2)
            .args(options.split_whitespace())
            .rust(name_components)
            .succeeds();
        assert_eq!(
            outcome.stdout.matches(expected).count(),
            2,
            "{options}: {outcome}"
        );
        assert_eq!(outcome.stderr, "", "{options}");
    }
}

#[test]
fn ranks_with_different_selections_choose_alike() {
    let rank = || {
        let list = ["^sm", "^rdma"][usize::from(std::env::var("PMI_RANK").unwrap() == "1")];
        let settings = mica::Settings::default().set("osc", list);
        let check = |world: &Communicator| {
            let window = Window::allocate(world, 8, 8)?;
            assert_eq!(window.component().name(), "pt2pt");
            window.free()
        };
        mica::run(&settings, check).unwrap();
    };
    job(2).rust(rank).succeeds();
}

#[test]
fn info_says_which_component_serves_what_and_why_another_does_not() {
    let info = |options: &str| {
        mica()
            .arg("info")
            .args(options.split_whitespace())
            .succeeds()
    };
    info("").prints("allocated and shared windows within a host");
    info("--mca btl tcp").prints("btl sm is not in use");
    info("--mca osc sm")
        .prints("ruled out by osc = sm")
        .prints("last resort");
    info("--mca osc_pt2pt_priority 500").prints("pt2pt has a higher priority");
}

#[test]
fn within_a_host_a_stopped_target_holds_nothing_up() {
    for flavor in FLAVORS {
        passes(job(2), &["stopped", flavor]);
    }
    passes(job(2).mca("osc", "rdma"), &["stopped", "allocate"]);
    for flavor in ["create", "dynamic"] {
        let patient = job(2).mca("osc_rdma_target_wait", "100000");
        passes(patient, &["stopped_after_claims", flavor]);
        passes(job(2), &["stopped_midway", flavor, "60"]);
    }
}

#[test]
fn a_put_or_get_is_done_once_whichever_side_claims_it() {
    for flavor in ["create", "dynamic"] {
        for wait in ["3", "100", "100000"] {
            let job = job(2).mca("osc_rdma_target_wait", wait);
            passes(job, &["contested", flavor, "300"]);
        }
    }
}

#[test]
fn a_stopped_origin_holds_up_no_other() {
    for btl in ["sm", "tcp"] {
        passes(
            job(3).mca("osc", "pt2pt").mca("btl", btl),
            &["slow_origin", "create"],
        );
    }
}

#[test]
fn seeded_operations_in_every_kind_of_epoch_match_a_model() {
    for (seed, flavor) in FLAVORS.into_iter().enumerate() {
        let jobs = under_each_component(2)
            .into_iter()
            .chain(under_each_component(3));
        for job in jobs.chain([job(1)]) {
            passes(job, &["seeded", flavor, &seed.to_string()]);
        }
    }
}

/// Two ranks on each of two hosts reach each other by cross-memory attach or over `tcp`.
#[test]
fn a_window_on_several_hosts_mixes_routes() {
    let Some(cluster) = Cluster::new(2) else {
        return;
    };
    let outcome = cluster.job(2).env("MICA_MCA_osc_base_verbose", "60");
    let outcome = outcome
        .c("windows")
        .args(["atomics", "create", "50"])
        .succeeds();
    outcome.complains("rdma serves a window of 4 ranks");
    outcome.complains("messages replace atomics");
    for flavor in ["allocate", "create", "dynamic"] {
        passes(cluster.job(2), &["seeded", flavor, "8"]);
    }
    passes(cluster.job(2), &["fences", "allocate", "50"]);
}

#[test]
fn operations_survive_a_faulty_transport() {
    for (seed, job) in under_each_component(3).into_iter().enumerate().skip(1) {
        let job = job
            .mca("layer", "faults")
            .mca("layer_faults_seed", seed.to_string());
        passes(
            job.mca("layer_faults_fail_rma", "20"),
            &["seeded", "create", "9"],
        );
    }
}

#[test]
fn every_limit_can_be_at_its_least() {
    let least = "--mca osc_pt2pt_inline_limit 64 --mca osc_pt2pt_batch_size 1 --mca osc_pt2pt_piece_size 64 \
                 --mca osc_pt2pt_max_outstanding 1 --mca osc_pt2pt_direct_fence_ranks 0 --mca osc_sm_atomic_span 0 \
                 --mca osc_pt2pt_lazy_locks false --mca osc_rdma_max_attach 0 --mca osc_rdma_direct_runs 0 \
                 --mca osc_rdma_max_revoked 1 --mca osc_sm_progress_interval 1";
    for job in under_each_component(2) {
        passes(
            job.args(least.split_whitespace()),
            &["seeded", "allocate", "5"],
        );
    }
    passes(
        job(2).args(least.split_whitespace()),
        &["seeded", "dynamic", "6"],
    );
    for wait in ["0", "1", "1000000"] {
        passes(
            job(2).mca("osc_rdma_target_wait", wait),
            &["seeded", "create", "7"],
        );
    }
}

#[test]
fn atomics_stay_atomic_whichever_route_they_take() {
    passes(job(2), &["atomics", "shared", "5000"]);
    for job in under_each_component(2)
        .into_iter()
        .chain(under_each_component(3))
    {
        passes(job, &["atomics", "allocate", "200"]);
    }
}

#[test]
fn a_fence_keeps_the_next_epoch_behind_everyones_last() {
    for job in under_each_component(4)
        .into_iter()
        .chain([job(9).mca("btl", "tcp")])
    {
        passes(job, &["fences", "allocate", "100"]);
    }
}

#[test]
fn a_put_arrives_with_no_flush() {
    for job in under_each_component(2) {
        passes(job, &["unflushed", "allocate"]);
    }
}

#[test]
fn lazy_locks_are_acquired_in_the_programs_order() {
    passes(job(3).mca("btl", "tcp"), &["lock_order", "create", "100"]);
}

#[test]
fn readers_do_not_starve_a_writer() {
    for all in ["0", "1"] {
        for osc in ["sm", "pt2pt"] {
            passes(job(4).mca("osc", osc), &["starved_writer", "allocate", all]);
        }
    }
}

#[test]
fn a_rank_that_waits_for_a_lock_sleeps_and_makes_progress() {
    passes(job(2), &["waiter", "allocate"]);
}

#[test]
fn a_rank_that_waits_for_a_lock_notices_that_its_holder_has_died() {
    let rank = || {
        let universe = mica::initialize().unwrap();
        let (world, plain) = (universe.world(), Assertions::default());
        let window = Window::allocate(&world, 8, 8).unwrap();
        if world.rank() == 0 {
            window.lock(LockKind::Exclusive, 0, plain).unwrap();
        }
        world.barrier().unwrap();
        if world.rank() == 0 {
            std::thread::sleep(Duration::from_millis(200));
            // It ends in a way that its launcher does not see.
            let _ = std::process::Command::new("sleep").arg("100").exec();
        }
        let error = window
            .lock(LockKind::Shared, 0, plain)
            .and_then(|()| window.flush(0));
        assert_eq!(error.unwrap_err().class(), ErrorClass::ProcAborted);
        println!("noticed");
        std::process::exit(1);
    };
    for osc in ["sm", "pt2pt"] {
        job(2).mca("osc", osc).rust(rank).fails().prints("noticed");
    }
}

fn messages_sent(world: &Communicator) -> u64 {
    let to_peers = world
        .counters()
        .into_iter()
        .filter(|it| it.peer != mica_engine::PeerId::ANY);
    to_peers.map(|it| it.messages).sum()
}

#[test]
fn by_messages_a_short_epoch_is_one_message_each_way() {
    let rank = || {
        in_world(|world| {
            let mut window = TypedWindow::<u64>::allocate(world, 2)?;
            let (other, mut got) = (1 - world.rank(), 0u64);
            let mut locked = |window: &mut TypedWindow<u64>| {
                window.lock(LockKind::Exclusive, other, |epoch| {
                    epoch.put(&7u64, other, 0)?;
                    epoch.get(&mut got, other, 1)
                })
            };
            // The first takes the global lock too.
            locked(&mut window)?;
            world.barrier()?;
            let before = messages_sent(world);
            (0..100).try_for_each(|_| locked(&mut window))?;
            // Two fences each.
            (0..100).try_for_each(|_| window.fence(|epoch| epoch.put(&7u64, other, 0)))?;
            let sent = messages_sent(world) - before;
            assert!((390..=410).contains(&sent), "{sent} messages");
            window.free()
        })
    };
    job(2).mca("btl", "tcp").rust(rank).succeeds();
}

#[test]
fn a_window_that_is_made_again_is_zero_and_takes_no_page_faults() {
    fn faults() -> i64 {
        // SAFETY: the call fills the plain structure.
        unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage.ru_minflt
        }
    }
    let rank = || {
        in_world(|world| {
            const SIZE: usize = 200 << 12;
            let mut before = 0;
            for round in 0..30 {
                before = if round == 10 { faults() } else { before };
                let window = Window::allocate(world, SIZE, 1)?;
                // SAFETY: no access to the window is under way.
                let memory = unsafe { std::slice::from_raw_parts_mut(window.base(), SIZE) };
                assert!((memory.iter_mut().step_by(1000)).all(|it| std::mem::replace(it, 7) == 0));
                window.free()?;
            }
            // Fresh pages would take 4,000.
            assert!(faults() - before < 1000, "{} faults", faults() - before);
            Ok(())
        })
    };
    job(2).rust(rank).succeeds();
}

#[test]
fn many_windows_take_few_descriptors_and_mappings() {
    // More than there are contexts. Fewer with two ranks, which wait for each other at every one.
    passes(job(1), &["many", "allocate", "30000"]);
    passes(job(2), &["many", "allocate", "600"]);
    passes(job(2), &["many", "create", "600"]);
}

#[test]
fn idle_windows_add_no_receive_and_no_poll_to_a_message() {
    /// The engine's count of starts, completions and polled tasks, over some messages to this process.
    fn work(world: &Communicator) -> Result<u64> {
        let (me, before) = (
            world.process_at_rank(world.rank()),
            world.engine().changes(),
        );
        (0..1000).try_for_each(|_| me.send_receive_replace(&mut 0u8, me).map(drop))?;
        Ok(world.engine().changes() - before)
    }
    let rank = || {
        in_world(|world| {
            let alone = work(world)?;
            let windows = (0..10_000).map(|_| Window::allocate(world, 4, 4));
            let windows = windows.collect::<Result<Vec<_>>>()?;
            let beside = work(world)?;
            assert!(beside <= alone + alone / 10, "{alone} became {beside}");
            let contexts = world.engine().occupied_contexts(std::iter::empty());
            assert!(
                contexts.len() < 4,
                "{} receives or messages",
                contexts.len()
            );
            windows.iter().try_for_each(Window::free)
        })
    };
    job(1).rust(rank).succeeds();
    job(1).mca("osc", "pt2pt").rust(rank).succeeds();
}

#[test]
fn the_report_counts_what_windows_move_through_shared_memory() {
    let rank = || {
        in_world(|world| {
            let (mut window, data) = (TypedWindow::<u8>::allocate(world, 1000)?, [1u8; 1000]);
            (0..3).try_for_each(|_| window.fence(|epoch| epoch.put(&data, 1 - world.rank(), 0)))?;
            window.free()
        })
    };
    let outcome = job(2).arg("--report").rust(rank).succeeds();
    let mut rows = outcome.stderr.lines().map(str::split_whitespace);
    assert!(
        rows.any(|row| row.eq(["1", "0", "osc", "sm", "3", "3000"])),
        "{outcome}"
    );
    let outcome = job(2)
        .arg("--report")
        .mca("btl", "tcp")
        .rust(rank)
        .succeeds();
    assert!(!outcome.stderr.contains("osc sm"), "{outcome}");
}
