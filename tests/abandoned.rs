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
pub fn server_and_client() -> (Endpoint, Endpoint) {
    let (server, client) = (open(), open());
    assert_eq!(client.add_peer(server.address()).unwrap(), 1);
    (server, client)
}

#[track_caller]
pub fn with_endpoints(process: fn()) {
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
fn messages_that_are_given_back_keep_their_order_among_other_tags() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let doomed = [4, 2].map(|tag| other.with_tag(tag).receive_async(0u8));
            catch_up(other)?;
            (1..=6).try_for_each(|tag| other.with_tag(tag).send(&0u8))?;
            catch_up(other)?;
            drop((other.with_tag(5).matched_probe()?, doomed));
            (1..=6).try_for_each(|tag| other.receive::<u8>().map(|it| assert_eq!(it.1.tag, tag)))
        })
    });
}

#[test]
fn a_dropped_receive_whose_sender_is_stopped_holds_up_no_other_sender() {
    use rustix::process::{Pid, Signal, getpid, kill_process};
    over_each_btl(3, || {
        in_world(|world| {
            let [server, slow, quick] = [0, 1, 2].map(|rank| world.process_at_rank(rank));
            let mut process = getpid().as_raw_nonzero().get();
            slow.broadcast_into(&mut process)?;
            let signal = |signal| kill_process(Pid::from_raw(process).unwrap(), signal).unwrap();
            // With gaps, so that only its sender can fetch it.
            let (data, gaps) = (
                vec![1u8; 2 << 20],
                Datatype::vector(1 << 20, 1, 2, u8::datatype())?,
            );
            if world.rank() == 0 {
                slow.probe()?;
                signal(Signal::STOP);
                drop(world.any_process().receive_async(vec![0u8; 1 << 20]));
                quick.send_receive_replace(&mut 0u8, quick)?;
                signal(Signal::CONT);
                assert!(slow.receive_vec::<u8>()?.0 == [1; 1 << 20]);
            } else if world.rank() == 1 {
                server.send(&View::new(&data, 1, &gaps)?)?;
            } else {
                server.send(&server.receive::<u8>()?.0)?;
            }
            Ok(())
        })
    });
}

#[test]
fn a_dropped_future_lets_go_of_its_waker() {
    struct Idle;
    impl Wake for Idle {
        fn wake(self: Arc<Self>) {}
    }
    Run::new("env")
        .env("MICA_MCA_btl", "sm")
        .rust(|| {
            let (endpoint, task) = (open(), Arc::new(Idle));
            let mut receive = Box::pin(endpoint.any_peer().receive_vec_async::<u8>());
            let poll = receive
                .as_mut()
                .poll(&mut Context::from_waker(&task.clone().into()));
            assert!(poll.is_pending() && Arc::strong_count(&task) > 1);
            drop(receive);
            // The service thread may be waking it just now.
            thread::sleep(Duration::from_millis(500));
            assert_eq!(Arc::strong_count(&task), 1);
        })
        .succeeds();
}

#[test]
fn a_client_that_sends_and_closes_at_once_is_heard() {
    with_endpoints(|| {
        let server = open();
        for number in 0..10u8 {
            let client = open();
            client
                .peer(client.add_peer(server.address()).unwrap())
                .send(&number)
                .unwrap();
            client.close().unwrap();
        }
        (0..10).for_each(|number| assert_eq!(server.any_peer().receive::<u8>().unwrap().0, number));
    });
}

#[test]
fn removing_a_peer_drops_its_messages_that_were_given_back() {
    with_endpoints(|| {
        let (server, client) = server_and_client();
        client.peer(1).send(&1u8).unwrap();
        let _long = client.peer(1).send_async(vec![0u8; 1 << 20]);
        server.any_peer().probe().unwrap();
        let short = server.any_peer().receive_async(0u8);
        drop((short, server.any_peer().matched_probe().unwrap()));
        server.remove_peer(1).unwrap();
        assert!(server.any_peer().immediate_probe().unwrap().is_none());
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

        let (_server, client) = server_and_client();
        drop(client.peer(1).with_tag(-5).send_async(0u8));
        assert!(
            client
                .close()
                .unwrap_err()
                .to_string()
                .contains("tag is -5")
        );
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
                let at_the_end = mica::scope(|scope| {
                    me.with_tag(1).immediate_receive_into(scope, &mut never)?;
                    me.with_tag(2).immediate_receive_into(scope, &mut short)?;
                    me.with_tag(2).send(&0u64)
                });
                assert_eq!(class_of(at_the_end), ErrorClass::Truncate);
                Ok(())
            })
        })
        .succeeds();
}
