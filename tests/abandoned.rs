//! What safe Rust can walk away from: futures that are dropped, endpoints that close, and panics.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use mica::window::{LockKind, TypedWindow};
use mica::{Datatype, Endpoint, Equivalence, ErrorClass, Op, Process, Settings, View};

use crate::awaiting::block_on;
use crate::rust_api::{class_of, in_world, over_each_btl};
use crate::support::{Run, job};

fn open() -> Endpoint {
    let settings = Settings::default().set("btl_tcp_if_include", "lo");
    Endpoint::open(&settings, None, b"sixteen bytes, and more").unwrap()
}

/// A server, and a client that has added it as its peer 1.
fn server_and_client() -> (Endpoint, Endpoint) {
    let (server, client) = (open(), open());
    assert_eq!(client.add_peer(server.address()).unwrap(), 1);
    (server, client)
}

#[track_caller]
fn with_endpoints(process: fn()) {
    for btl in ["sm", "tcp"] {
        Run::new("env")
            .env("MICA_MCA_btl", btl)
            .rust(process)
            .succeeds();
    }
}

fn poll_once<F: Future>(future: F) -> Option<F::Output> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        std::task::Poll::Ready(output) => Some(output),
        std::task::Poll::Pending => None,
    }
}

/// Returns once all that the other rank has sent so far has arrived.
fn catch_up(other: Process) -> mica::Result<()> {
    other.communicator().barrier()
}

#[test]
fn receives_that_are_dropped_at_random_lose_and_reorder_nothing() {
    const LONGEST: usize = 3 << 20;
    const COUNT: u64 = 150;
    fn message(index: u64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(index);
        let length = [0, 100, 40_000, LONGEST][random.usize(..4)];
        vec![index as u8; random.usize(length / 2..=length)]
    }
    with_endpoints(|| {
        let (server, client) = server_and_client();
        let sender = thread::spawn(move || {
            (0..COUNT).for_each(|index| client.peer(1).send(&message(index)).unwrap());
            client.close().unwrap();
        });
        let (from, mut random) = (server.any_peer(), fastrand::Rng::with_seed(7));
        for index in 0..COUNT {
            let received = loop {
                let start = |_| from.receive_async(vec![0u8; LONGEST]);
                let mut doomed: Vec<_> = (0..random.usize(..4)).map(start).collect();
                thread::sleep(Duration::from_micros(random.u64(..300)));
                random.shuffle(&mut doomed);
                drop(doomed);
                let outcome = match random.u8(..5) {
                    0 => poll_once(from.receive_vec_async::<u8>()),
                    1 => poll_once(from.receive_async(vec![0u8; LONGEST])),
                    2 => Some(from.receive_vec()),
                    3 => Some(block_on(from.receive_async(vec![0u8; LONGEST]))),
                    _ => from.immediate_matched_probe().unwrap().and(None),
                };
                if let Some((bytes, status)) = outcome.transpose().unwrap() {
                    break bytes[..status.bytes].to_vec();
                }
            };
            assert!(received == message(index), "message {index}");
        }
        sender.join().unwrap();
        assert!(from.immediate_probe().unwrap().is_none());
    });
}

#[test]
fn the_message_of_a_dropped_receive_goes_to_one_that_is_posted_already() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let every_other = Datatype::vector(2, 1, 2, u8::datatype())?;
            let first = other.receive_async(View::new_mut(vec![0u8; 3].leak(), 1, &every_other)?);
            let second = other.receive_async([0u8; 2]);
            catch_up(other)?;
            other.send(&[5u8, 6])?;
            catch_up(other)?;
            drop(first);
            assert_eq!(block_on(second)?.0, [5, 6]);

            // What did not fit the dropped buffer is gone, and the next receive is told so.
            catch_up(other)?;
            let short = other.receive_async(0u8);
            other.send(&[1u8; 9])?;
            catch_up(other)?;
            drop(short);
            assert_eq!(
                class_of(other.receive_into(&mut [0u8; 9])),
                ErrorClass::Truncate
            );
            Ok(())
        })
    });
}

#[test]
fn closing_waits_for_a_dropped_send_or_says_that_it_failed() {
    with_endpoints(|| {
        let (server, client) = server_and_client();
        let receiver = thread::spawn(move || server.any_peer().receive_vec::<u8>().unwrap().0);
        drop(client.peer(1).send_async(vec![1u8; 8 << 20]));
        client.close().unwrap();
        assert!(receiver.join().unwrap() == [1; 8 << 20]);

        let (server, client) = server_and_client();
        drop(client.peer(1).send_async(vec![1u8; 8 << 20]));
        server.any_peer().probe().unwrap();
        drop(server);
        assert_eq!(class_of(client.close()), ErrorClass::ProcAborted);
    });
    let never_received = || {
        let (_server, client) = server_and_client();
        std::mem::forget(client.peer(1).send_async(vec![1u8; 8 << 20]));
        let error = client.close().unwrap_err().to_string();
        assert!(error.contains("may not have arrived"), "{error}");
    };
    Run::new("env")
        .env("MICA_MCA_btl", "sm")
        .rust(never_received)
        .succeeds();
}

#[test]
fn a_client_that_was_never_added_is_served_like_any_other() {
    with_endpoints(|| {
        let (server, client) = server_and_client();
        let client = thread::spawn(move || {
            client.peer(1).send(&vec![7u8; 1 << 20]).unwrap();
            // More than its share of the budget, so it needs credit back.
            (0..20_000).for_each(|_| client.peer(1).send(&0u8).unwrap());
            assert_eq!(client.peer(1).receive::<u8>().unwrap().0, 9);
            client.close().unwrap();
        });
        let (bytes, status) = server.any_peer().receive_vec::<u8>().unwrap();
        assert!(bytes == [7; 1 << 20]);
        (0..20_000).for_each(|_| _ = server.any_peer().receive::<u8>().unwrap());
        server.peer(status.source).send(&9u8).unwrap();
        client.join().unwrap();
    });
}

#[test]
fn an_endpoint_shows_a_misspelt_key() {
    let process = || {
        let settings = Settings::default().set("btl", "sm").file("service.toml");
        let endpoint = Endpoint::open(&settings, None, b"sixteen bytes, and more").unwrap();
        assert!(endpoint.warnings().concat().contains("if_inclde"));
    };
    let run = Run::new("env").file("service.toml", "[btl.tcp]\nif_inclde = 'lo'");
    run.rust(process).succeeds().complains("if_inclde");
}

#[test]
fn a_waker_that_panics_unwinds_no_other_call() {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("the executor is gone");
        }
    }
    job(1)
        .rust(|| {
            in_world(|world| {
                let (me, waker) = (world.this_process(), Waker::from(Arc::new(Broken)));
                for _ in 0..20 {
                    let mut task = pin!(me.with_tag(1).receive_async(0u8));
                    assert!(
                        task.as_mut()
                            .poll(&mut Context::from_waker(&waker))
                            .is_pending()
                    );
                    me.with_tag(2).send(&2u8)?;
                    assert_eq!(me.with_tag(2).receive::<u8>()?.0, 2);
                    me.with_tag(1).send(&1u8)?;
                    assert_eq!(block_on(task)?.0, 1);
                }
                Ok(())
            })
        })
        .succeeds()
        .complains("the executor is gone");
}

#[test]
fn an_operation_that_panics_fails_its_request() {
    over_each_btl(2, || {
        in_world(|world| {
            let op = Op::new(true, |a: u8, b: u8| a.checked_add(b).expect("overflow"));
            let (mine, mut total) = ([200u8; 1000], [0u8; 1000]);
            let reduce = std::panic::AssertUnwindSafe(|| {
                mica::scope(|scope| {
                    world
                        .immediate_all_reduce_into(scope, &mine, &mut total, &op)?
                        .wait()
                })
            });
            // The rank that comes second may meet the panic as it starts.
            if let Ok(outcome) = std::panic::catch_unwind(reduce) {
                assert!(outcome.unwrap_err().to_string().contains("panic"));
            }
            world.barrier()
        })
    });
}

#[test]
fn finalizing_ends_the_wait_for_a_task() {
    job(1)
        .rust(|| {
            let universe = mica::initialize().unwrap();
            let world = universe.world();
            let outcome = mica::scope(|scope| {
                let request = scope.spawn(&world, std::future::pending::<mica::Result<()>>())?;
                universe.finalize()?;
                request.wait()
            });
            assert!(outcome.unwrap_err().to_string().contains("shut down"));
        })
        .succeeds();
}

#[test]
fn a_panic_in_an_epoch_gives_its_lock_up() {
    over_each_btl(2, || {
        in_world(|world| {
            let mut window = TypedWindow::<u64>::allocate(world, 1)?;
            let epoch = || window.lock::<()>(LockKind::Exclusive, 0, |_| panic!("in an epoch"));
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(epoch)).is_err());
            window.free()
        })
    });
}

#[test]
fn an_operation_leaves_alone_the_padding_that_a_view_does_not_have() {
    #[derive(Clone, Copy, Equivalence)]
    #[repr(C, align(64))]
    struct Padded {
        hits: u64,
    }
    over_each_btl(2, || {
        in_world(|world| {
            let mut memory = [1, 9, 9, 9, 9, 9, 9, 9, 2, 9, 9, 9, 9, 9, 9, 9u64];
            let sum = Op::new(true, |a: Padded, b: Padded| Padded {
                hits: a.hits + b.hits,
            });
            let mut view = View::new_mut(&mut memory[..9], 2, Padded::datatype())?;
            world.all_reduce_in_place(&mut view, &sum)?;
            assert_eq!(memory, [2, 9, 9, 9, 9, 9, 9, 9, 4, 9, 9, 9, 9, 9, 9, 9]);
            Ok(())
        })
    });
}

#[test]
fn waiting_for_all_ends_at_the_first_failure() {
    job(1)
        .rust(|| {
            in_world(|world| {
                let (me, mut never, mut short) = (world.this_process(), 0u8, 0u8);
                let outcome = mica::scope(|scope| {
                    let never = me.with_tag(1).immediate_receive_into(scope, &mut never)?;
                    let short = me.with_tag(2).immediate_receive_into(scope, &mut short)?;
                    me.with_tag(2).send(&0u64)?;
                    mica::request::wait_all([never, short])
                });
                assert_eq!(class_of(outcome), ErrorClass::Truncate);
                Ok(())
            })
        })
        .succeeds();
}
