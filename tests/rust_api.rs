//! The safe Rust API's point-to-point calls, in real jobs.

use std::time::Duration;

use mica::request::{wait_all, wait_any, wait_some};
use mica::{
    Communicator, Datatype, Equivalence, ErrorClass, PROC_NULL, Result, SendMode, Settings, Status,
    View,
};

use crate::support::job;

/// Runs a job over each of the standard interconnects.
#[track_caller]
pub fn over_each_btl(ranks: usize, rank: fn()) {
    for btl in ["sm", "tcp"] {
        job(ranks).mca("btl", btl).rust(rank).succeeds();
    }
}

/// The whole life of a rank.
pub fn in_world(body: impl FnOnce(&Communicator) -> Result<()>) {
    mica::run(&Settings::default(), body).unwrap();
}

#[track_caller]
pub fn class_of<T>(result: Result<T>) -> ErrorClass {
    result.err().expect("the call should have failed").class()
}

/// The bytes of the `index`th message from `source`.
fn message(source: i32, index: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed((source as u64) << 32 | index);
    let most = 1 << random.u32(0..19);
    let mut bytes = vec![0; random.usize(0..most)];
    random.fill(&mut bytes);
    bytes
}

#[test]
fn messages_of_any_size_and_mode_arrive_whole_and_in_order() {
    over_each_btl(3, || {
        in_world(|world| {
            const EACH: u64 = 40;
            world.send_buffer().attach(64 << 20)?;
            let outgoing: Vec<_> = (0..EACH)
                .map(|index| message(world.rank(), index))
                .collect();
            let modes = [
                SendMode::Standard,
                SendMode::Synchronous,
                SendMode::Buffered,
            ];
            mica::scope(|scope| {
                for (index, bytes) in outgoing.iter().enumerate() {
                    for rank in 0..world.size() {
                        let process = world.process_at_rank(rank).with_mode(modes[index % 3]);
                        process
                            .with_tag(index as i32)
                            .immediate_send(scope, bytes)?;
                    }
                }
                let mut next = [0; 3];
                for _ in 0..3 * EACH {
                    let (bytes, status) = world.any_process().receive_vec::<u8>()?;
                    let index = &mut next[status.source as usize];
                    assert_eq!(status.tag as u64, *index);
                    assert!(bytes == message(status.source, *index));
                    *index += 1;
                }
                Ok(())
            })
        })
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Equivalence)]
struct Charge(i8);

#[derive(Clone, Copy, Debug, PartialEq, Equivalence)]
struct Particle {
    charge: Charge,
    position: [f64; 3],
    kind: u16,
}

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
enum Reading {
    Text(String),
    Numbers { values: Vec<Option<f32>> },
}

#[test]
fn structs_views_and_serde_values_arrive_as_they_were() {
    over_each_btl(2, || {
        in_world(|world| {
            const ROWS: usize = 50_000;
            let other = world.process_at_rank(1 - world.rank());
            let particle = |i| Particle {
                charge: Charge(i as i8),
                position: [i as f64; 3],
                kind: i as u16,
            };
            let particles: Vec<_> = (0..ROWS).map(particle).collect();
            let reading = Reading::Numbers {
                values: vec![None, Some(0.5)],
            };
            let column = Datatype::vector(ROWS, 1, 3, u32::datatype())?;
            if world.rank() == 0 {
                let matrix: Vec<u32> = (0..3 * ROWS as u32).collect();
                other.send(&particles)?;
                other.send(&View::new(&matrix[1..], 1, &column)?)?;
                other.send_value(&reading)?;
                return other.send_value("not a number");
            }
            let (received, status) = other.receive_vec::<Particle>()?;
            assert!(received == particles);
            assert_eq!(status.bytes, ROWS * 27, "padding stays at home");
            let mut matrix = vec![0u32; 3 * ROWS];
            other.receive_into(&mut View::new_mut(&mut matrix[2..], 1, &column)?)?;
            assert!(
                matrix
                    .chunks(3)
                    .zip(0..)
                    .all(|(row, i)| row == [0, 0, 3 * i + 1])
            );
            assert_eq!(other.receive_value::<Reading>()?.0, reading);
            assert_eq!(
                class_of(other.receive_value::<u32>()),
                ErrorClass::Conversion
            );
            Ok(())
        })
    });
}

#[test]
fn bad_arguments_and_lengths_are_errors_of_the_right_class() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let error = world.process_at_rank(2).send(&0u8).unwrap_err();
            assert_eq!(error.class(), ErrorClass::Rank);
            assert!(error.to_string().contains("dest is 2"), "{error}");
            assert_eq!(class_of(world.any_process().send(&0u8)), ErrorClass::Rank);
            assert_eq!(class_of(other.with_tag(-7).probe()), ErrorClass::Tag);
            assert_eq!(
                class_of(other.with_mode(SendMode::Buffered).send(&0u8)),
                ErrorClass::Buffer
            );
            let nobody = world.process_at_rank(PROC_NULL);
            assert_eq!(
                nobody.send_receive_replace(&mut 0u8, nobody)?,
                Status::NULL_PROCESS
            );

            for length in [4, 1 << 20] {
                let mut room = [0u8; 4];
                let error = other
                    .with_tag(5)
                    .send_receive_into(&vec![9u8; length], other, &mut room[..2])
                    .unwrap_err();
                assert_eq!((error.class(), room), (ErrorClass::Truncate, [9, 9, 0, 0]));
                let status = error.status().unwrap();
                assert_eq!(
                    (status.source, status.tag, status.bytes),
                    (other.rank(), 5, 2)
                );
            }
            other.send(&[1u8; 3])?;
            assert_eq!(class_of(other.receive::<u32>()), ErrorClass::Type);
            Ok(())
        })
    });
}

#[test]
fn requests_are_tested_waited_for_and_cancelled() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            if world.rank() == 1 {
                for tag in [2, 0, 1] {
                    other.receive::<u8>()?;
                    other.with_tag(tag).send(&(10 * tag))?;
                }
                return Ok(());
            }
            let mut slots = [-1; 4];
            mica::scope(|scope| {
                let start = |(slot, tag)| other.with_tag(tag).immediate_receive_into(scope, slot);
                let mut requests = slots
                    .iter_mut()
                    .zip(0..)
                    .map(start)
                    .collect::<Result<Vec<_>>>()?;
                assert!(!requests[0].completes_within(Duration::from_millis(20)));
                let never = requests.pop().unwrap().test().unwrap_err();
                never.cancel()?;
                assert!(never.wait()?.cancelled);

                other.send(&0u8)?;
                assert_eq!(wait_any(&mut requests).unwrap().0, 2);
                other.send(&0u8)?;
                assert_eq!(wait_some(&mut requests)[0].1.as_ref().unwrap().tag, 0);
                other.send(&0u8)?;
                assert_eq!(wait_all(requests)?[0].tag, 1);
                Ok(())
            })?;
            assert_eq!(slots, [0, 10, 20, -1]);
            Ok(())
        })
    });
}

#[test]
fn a_scope_outlasts_leaked_requests_and_cancels_on_failure() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let (outgoing, mut incoming) = (vec![7u8; 1 << 20], vec![0u8; 1 << 20]);
            mica::scope(|scope| {
                std::mem::forget(other.immediate_receive_into(scope, &mut incoming)?);
                std::mem::forget(other.immediate_send(scope, &outgoing)?);
                Ok(())
            })?;
            assert!(incoming == outgoing);

            let mut untouched = 0u8;
            let failed = mica::scope(|scope| {
                world
                    .this_process()
                    .immediate_receive_into(scope, &mut untouched)?;
                world.process_at_rank(9).send(&0u8)
            });
            assert_eq!(class_of(failed), ErrorClass::Rank);
            world.this_process().send(&5u8)?;
            assert_eq!((world.this_process().receive::<u8>()?.0, untouched), (5, 0));
            Ok(())
        })
    });
}

#[test]
fn persistent_requests_start_again_and_again() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let (mut send, mut receive) = (other.persistent_send(0), other.persistent_receive(0));
            for step in 0..100 {
                send.buffer = 2 * step + world.rank();
                mica::scope(|scope| receive.start(scope).and(send.start(scope)).map(drop))?;
                assert_eq!(receive.buffer, 2 * step + other.rank());
            }
            Ok(())
        })
    });
}

#[test]
fn a_send_buffer_is_a_budget_that_comes_back() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let large = vec![3u8; 8 << 20];
            if world.rank() == 1 {
                other.with_tag(1).receive::<u8>()?;
                assert!(
                    other.receive_vec::<u8>()?.0 == large && other.receive_vec::<u8>()?.0 == large
                );
                return Ok(());
            }
            let room = world.send_buffer();
            room.attach(large.len())?;
            other.with_mode(SendMode::Buffered).send(&large)?;
            assert_eq!(
                class_of(other.with_mode(SendMode::Buffered).send(&large)),
                ErrorClass::Buffer
            );
            other.with_tag(1).send(&0u8)?;
            world.engine().block_on(room.flush())?;
            other.with_mode(SendMode::Buffered).send(&large)?;
            assert_eq!(room.detach(world.engine())?, Some((0, large.len())));
            Ok(())
        })
    });
}

#[test]
fn threads_share_out_messages_by_claiming_them() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let work = || {
                let exchange = |length| {
                    other.send(&vec![length; length])?;
                    let (items, _) = other.receive_vec::<usize>()?;
                    assert!(items.iter().all(|&item| item == items.len()));
                    Ok(items.len())
                };
                (0..100).map(exchange).sum::<Result<usize>>().unwrap()
            };
            let total = std::thread::scope(|threads| {
                [(); 4]
                    .map(|()| threads.spawn(work))
                    .map(|thread| thread.join().unwrap())
            });
            assert_eq!(total.iter().sum::<usize>(), 4 * 4950);
            Ok(())
        })
    });
}

#[test]
fn an_error_that_leaves_run_ends_the_job_instead_of_hanging_it() {
    let rank = || {
        in_world(|world| match world.rank() {
            0 => world.process_at_rank(1).receive::<u8>().map(drop),
            _ => world.process_at_rank(5).send(&0u8),
        })
    };
    job(2).rust(rank).fails().complains("dest is 5");
}

#[test]
fn a_dropped_universe_waits_for_the_others_only_at_a_clean_exit() {
    fn main() -> Result<()> {
        let universe = mica::initialize()?;
        let world = universe.world();
        match world.rank() {
            0 => world.process_at_rank(1).receive_vec::<u8>().map(drop),
            _ => match std::env::var("ENDING").unwrap().as_str() {
                "error" => world.process_at_rank(5).send(&0u8),
                "panic" => panic!("out of range"),
                _ => world.process_at_rank(0).send(&[0u8; 1000]),
            },
        }
    }
    for btl in ["sm", "tcp"] {
        let ending = |how| {
            let job = job(2).mca("btl", btl).env("ENDING", how);
            job.rust(|| main().unwrap()).limit(30)
        };
        ending("error").fails().complains("dest is 5");
        ending("panic").fails().complains("out of range");
        assert_eq!(ending("well").succeeds().stderr, "");
    }
}
