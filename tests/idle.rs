//! What is idle costs nothing: it is neither polled nor woken for another's message.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use mica::{Communicator, Result};
use mica_engine::{Drive, Event};

use crate::abandoned::{server_and_client, with_endpoints};
use crate::awaiting::block_on;
use crate::rust_api::{in_world, over_each_btl};
use crate::support::{c_source, job};

const IDLE: i32 = 10_000;
const UNRELATED: i32 = 30_000;
const LONG: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Count(AtomicUsize);

impl Count {
    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Messages that are expected and unexpected, short and long.
fn unrelated_traffic(world: &Communicator) -> Result<()> {
    let other = world.process_at_rank(1 - world.rank()).with_tag(UNRELATED);
    for round in 0..200 {
        other.send_receive_replace(&mut vec![0u8; 1 << (round % 18)], other)?;
    }
    world.barrier()
}

#[test]
fn a_message_wakes_its_own_future_and_no_other() {
    over_each_btl(2, || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            let receive = |tag| -> Pin<Box<dyn Future<Output = Result<u8>>>> {
                let from = other.with_tag(tag);
                match tag % 2 {
                    0 => Box::pin(async move { Ok(from.receive_async(0).await?.0) }),
                    _ => Box::pin(async move { Ok(from.receive_vec_async().await?.0[0]) }),
                }
            };
            let mut idle =
                Vec::from_iter((0..IDLE).map(|it| (receive(it), Arc::<Count>::default())));
            for (future, wakes) in &mut idle {
                let waker = Waker::from(wakes.clone());
                assert!(
                    future
                        .as_mut()
                        .poll(&mut Context::from_waker(&waker))
                        .is_pending()
                );
            }
            unrelated_traffic(world)?;
            let chosen = [4000, 4001];
            (chosen.iter()).try_for_each(|&tag| other.with_tag(tag as i32).send(&7u8))?;
            let are_woken = || chosen.iter().all(|&it| idle[it].1.get() == 1);
            assert!(world.engine().wait_at_most(LONG, are_woken));
            unrelated_traffic(world)?;
            assert_eq!(idle.iter().map(|it| it.1.get()).sum::<usize>(), 2);
            for index in chosen {
                assert_eq!(block_on(&mut idle[index].0)?, 7);
            }

            // A future that is dropped lets go of its waker.
            let wakes = Vec::from_iter(idle.into_iter().map(|it| it.1));
            assert!(wakes.iter().all(|it| Arc::strong_count(it) == 1));
            Ok(())
        })
    });
}

#[test]
fn a_task_is_polled_only_when_its_operation_completes() {
    over_each_btl(2, || {
        in_world(|world| {
            let (other, polls) = (
                world.process_at_rank(1 - world.rank()),
                Arc::<Count>::default(),
            );
            for tag in 0..IDLE {
                let (mut receive, polls) = (other.with_tag(tag).receive_async(0u8), polls.clone());
                let task = poll_fn(move |context| {
                    polls.clone().wake();
                    Pin::new(&mut receive).poll(context).map(drop)
                });
                (world.engine()).spawn(task, [Drive::InCalls, Drive::Always][tag as usize % 2]);
            }
            unrelated_traffic(world)?;
            assert_eq!(polls.get(), IDLE as usize);
            world.barrier()?;
            (0..2).try_for_each(|tag| other.with_tag(tag).send(&0u8))?;
            unrelated_traffic(world)?;
            assert_eq!(polls.get(), IDLE as usize + 2);
            Ok(())
        })
    });
}

#[test]
fn a_task_that_another_thread_wakes_runs_while_the_program_is_away() {
    let rank = || {
        in_world(|world| {
            let shared = Arc::new((Event::new(), Count::default()));
            let ((sender, receiver), own) = (std::sync::mpsc::channel(), shared.clone());
            let task = async move {
                own.0.until(|| own.1.get() == 1).await;
                sender.send(()).unwrap();
            };
            world.engine().spawn(task, Drive::Always);
            shared.1.0.store(1, SeqCst);
            shared.0.notify();
            receiver.recv_timeout(LONG).unwrap();
            Ok(())
        })
    };
    job(1).rust(rank).succeeds();
}

/// Only the program's threads may run its operation, and here they only poll a future.
#[test]
fn an_executor_runs_the_tasks_that_the_service_thread_may_not() {
    over_each_btl(2, || {
        in_world(|world| {
            let (op, mut total) = (mica::Op::new(true, |a: u8, b: u8| a + b), 0u8);
            std::thread::sleep(Duration::from_millis(100) * world.rank() as u32);
            mica::scope(|scope| {
                block_on(pin!(
                    world.immediate_all_reduce_into(scope, &3u8, &mut total, &op)?
                ))
            })?;
            assert_eq!(total, 6);
            Ok(())
        })
    });
}

#[test]
fn an_awaited_probe_ends_with_its_peer() {
    with_endpoints(|| {
        let (server, client) = server_and_client();
        client.peer(1).send(&0u8).unwrap();
        let source = server.any_peer().receive::<u8>().unwrap().1.source;
        // With more probes than messages, the engine looks at the messages only.
        let mut probes =
            [1, 2].map(|tag| Box::pin(server.peer(source).with_tag(tag).receive_vec_async::<u8>()));
        let wakes = Arc::<Count>::default();
        for probe in &mut probes {
            let waker = Waker::from(wakes.clone());
            assert!(
                probe
                    .as_mut()
                    .poll(&mut Context::from_waker(&waker))
                    .is_pending()
            );
        }
        client.close().unwrap();
        while wakes.get() < 2 {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(probes.into_iter().all(|probe| block_on(probe).is_err()));
    });
}

/// At a cost that grew with the square of their number, this would take many minutes.
#[test]
fn many_buffered_sends_can_wait_at_once() {
    let source = r#"#include "check.h"
        enum { COUNT = 60000, SIZE = 1000 };
        static char data[SIZE], room[COUNT * (SIZE + MPI_BSEND_OVERHEAD)];
        int main(int argc, char **argv) {
            void *back;
            int size;
            start(&argc, &argv);
            MPI_Buffer_attach(room, sizeof room);
            for (int index = 0; rank == 0 && index < COUNT; index++) {
                data[0] = index;
                MPI_Bsend(data, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            }
            MPI_Barrier(MPI_COMM_WORLD);
            for (int index = 0; rank == 1 && index < COUNT; index++) {
                MPI_Recv(data, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                EXPECT(data[0] == (char)index);
            }
            MPI_Buffer_detach(&back, &size);
            return MPI_Finalize();
        }"#;
    job(2).arg(c_source(source)).succeeds();
}

#[test]
fn a_rank_whose_threads_all_wait_has_waited_no_longer_than_it_ran() {
    let rank = || {
        in_world(|world| {
            let other = world.process_at_rank(1 - world.rank());
            if world.rank() == 1 {
                std::thread::sleep(Duration::from_secs(1));
                return (0..4).try_for_each(|_| other.send(&0u8));
            }
            std::thread::scope(|threads| {
                for _ in 0..4 {
                    threads.spawn(|| other.receive::<u8>().unwrap());
                }
            });
            Ok(())
        })
    };
    let outcome = job(2).arg("--report").rust(rank).succeeds();
    let words = outcome.stderr.split_whitespace();
    let shares = Vec::from_iter(words.filter_map(|it| it.strip_suffix('%')?.parse::<f64>().ok()));
    assert!(shares.iter().any(|&it| it > 0.0), "{outcome}");
    assert!(shares.iter().all(|&it| it <= 100.0), "{outcome}");
}

#[test]
fn a_long_list_of_requests_is_searched_again_only_after_a_change() {
    let rank = || {
        in_world(|world| {
            let searches = Count::default();
            let began = std::time::Instant::now();
            let engine = world.engine().clone();
            let notifier = std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(100));
                engine.notify();
            });
            world.engine().wait_for_change(|| {
                searches.0.fetch_add(1, SeqCst);
                began.elapsed() >= Duration::from_millis(100)
            });
            notifier.join().unwrap();
            // The wait spins for thousands of rounds before it sleeps.
            assert!(searches.get() < 50, "{} searches", searches.get());
            Ok(())
        })
    };
    job(1).rust(rank).succeeds();
}

#[test]
fn testing_a_long_list_again_and_again_still_finds_a_failure() {
    let source = r#"#include "check.h"
        enum { COUNT = 100 };
        int main(int argc, char **argv) {
            MPI_Request requests[COUNT];
            MPI_Status statuses[COUNT];
            int values[COUNT] = {0}, pair[2] = {0}, done, code;
            start(&argc, &argv);
            MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
            for (int tag = 0; tag < COUNT; tag++)
                MPI_Irecv(values + tag, 1, MPI_INT, 0, tag, MPI_COMM_WORLD, requests + tag);
            for (int call = 0; call < 10; call++)
                EXPECT(MPI_Testall(COUNT, requests, &done, statuses) == MPI_SUCCESS && !done);
            MPI_Send(pair, 2, MPI_INT, 0, 70, MPI_COMM_WORLD);
            MPI_Error_class(MPI_Testall(COUNT, requests, &done, statuses), &code);
            EXPECT(code == MPI_ERR_IN_STATUS && requests[70] == MPI_REQUEST_NULL);
            for (int tag = 0; tag < COUNT; tag++)
                if (tag != 70) MPI_Cancel(requests + tag), MPI_Wait(requests + tag, MPI_STATUS_IGNORE);
            return MPI_Finalize();
        }"#;
    job(1).arg(c_source(source)).succeeds();
}
