//! What a host application does: choosing components, and endpoints that need no launcher.

use std::time::Duration;

use clap::Parser;
use mica::{Endpoint, ErrorClass, McaArgs, Settings};

use crate::rust_api::class_of;
use crate::support::{Run, job};

/// Asserts that `btl`, and nothing else, carries a message between the two ranks.
fn assert_carried_by(btl: &str, settings: Settings) {
    let counters = mica::run(&settings, |world| {
        let other = world.process_at_rank(1 - world.rank());
        other
            .send_receive_replace(&mut [0u8; 100], other)
            .map(|_| world.counters())
    });
    let mut counters = counters.unwrap();
    counters.retain(|counter| counter.messages > 0);
    assert!(
        counters.iter().all(|counter| counter.component() == btl),
        "{counters:?}"
    );
    assert!(
        counters.iter().any(|counter| counter.bytes == 100),
        "{counters:?}"
    );
}

#[test]
fn a_flag_outranks_code_which_outranks_a_file() {
    #[derive(Parser)]
    struct Application {
        #[command(flatten)]
        mica: McaArgs,
    }
    fn with_file(settings: Settings) -> Settings {
        settings.file("application.toml")
    }
    let ranks: [fn(); 3] = [
        || assert_carried_by("tcp", with_file(Settings::default())),
        || assert_carried_by("sm", with_file(Settings::default().set("btl", "sm"))),
        || {
            let flags = Application::parse_from(["application", "--mca", "btl", "tcp"]).mica;
            assert_carried_by("tcp", Settings::from(flags).set("btl", "sm"));
        },
    ];
    for rank in ranks {
        job(2)
            .file("application.toml", "btl = 'tcp'")
            .rust(rank)
            .succeeds();
    }
}

#[test]
fn a_removed_peer_fails_its_calls_until_it_is_added_again() {
    let process = || {
        let settings = Settings::default().set("btl_tcp_if_include", "lo");
        assert_eq!(
            class_of(Endpoint::open(&settings, None, b"short")),
            ErrorClass::Arg
        );
        let [a, b, c] =
            [(); 3].map(|()| Endpoint::open(&settings, None, b"sixteen bytes, and more").unwrap());
        assert_eq!(class_of(a.add_peer("mica:nonsense")), ErrorClass::Arg);
        assert!(a.peer(5).send(&0u8).is_err());
        let add = |here: &Endpoint, there: &Endpoint| here.add_peer(there.address()).unwrap();
        let exchange = |here: &Endpoint, there: &Endpoint| {
            let (forth, back) = (add(here, there), add(there, here));
            let large = vec![forth; 1 << 20];
            std::thread::scope(|threads| {
                threads.spawn(|| here.peer(forth).send(&large).unwrap());
                let (received, status) = there.any_peer().receive_vec::<i32>().unwrap();
                assert!(received == large && status.source == back);
            });
            forth
        };

        let number = exchange(&a, &b);
        let mut unused = 0u8;
        let waiting = mica::scope(|scope| {
            let receive = a.peer(number).immediate_receive_into(scope, &mut unused)?;
            a.remove_peer(number)?;
            assert!(receive.completes_within(Duration::from_secs(30)));
            receive.wait()
        });
        assert_eq!(class_of(waiting), ErrorClass::ProcAborted);
        assert!(a.peer(number).send(&0u8).is_err());
        exchange(&a, &c);

        assert_eq!(exchange(&a, &b), number);
        exchange(&b, &a);
    };
    for btl in ["sm", "tcp"] {
        Run::new("env")
            .env("MICA_MCA_btl", btl)
            .rust(process)
            .succeeds();
    }
}
