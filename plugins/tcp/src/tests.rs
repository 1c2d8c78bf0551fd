//! Modules of one process, joined by real loopback sockets.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mica_framework::btl::Receiver;
use mica_framework::btl::prelude::*;
use mica_framework::{
    Btls, Components, Job, JobInfo, Mac, ReadRegion, WriteRegion, av, fifo, pool,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerocopy::IntoBytes;

use crate::module::Tcp;
use crate::params::Config;
use crate::wire::{Callee, Hello, Kind, Prefix};

const LARGEST: usize = 100_000;

struct TestHost {
    rank: u32,
    secret: u64,
}

impl Job for TestHost {
    fn info(&self) -> JobInfo {
        JobInfo::on_one_host(self.rank, 2)
    }
    fn peer(&self, _: PeerId) -> Result<Peer> {
        unreachable!()
    }
    fn identify(&self, name: u64) -> Option<PeerId> {
        Some(PeerId(name as u32))
    }
    fn mac(&self, message: &[u8]) -> Mac {
        let mut hasher = DefaultHasher::new();
        (self.secret, message).hash(&mut hasher);
        u128::from(hasher.finish()).to_le_bytes()
    }
}

impl Components for TestHost {
    fn open_btls(&self, _: &Host) -> Result<Btls> {
        unreachable!()
    }
    fn open_av(&self, _: &Host, options: &av::Options) -> Result<av::Module> {
        mca_av::Table::new(options).map(av::Module::new)
    }
    fn open_fifo_writer(&self, _: WriteRegion, _: ReadRegion) -> Result<fifo::WriterModule> {
        unreachable!()
    }
    fn open_fifo_reader(&self, _: ReadRegion, _: WriteRegion) -> Result<fifo::ReaderModule> {
        unreachable!()
    }
}

fn host(rank: u32, secret: u64) -> Host {
    let host = Arc::new(TestHost { rank, secret });
    Host::new(host.clone(), host)
}

/// Fragment `number`'s payload: of any magnitude, and unlike any other's.
fn payload(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let most = LARGEST >> random.u32(..16);
    let mut bytes = vec![0; random.usize(..=most)];
    random.fill(&mut bytes);
    bytes
}

/// Checks each fragment, and gives every other one a landing.
#[derive(Default)]
struct Mailbox {
    numbers: Vec<u64>,
    landing: Vec<u8>,
    interruptions: usize,
    loss: Option<Error>,
}

impl Receiver for Mailbox {
    fn deliver(&mut self, _: PeerId, Header(number, _): Header, bytes: &[u8]) {
        assert!(self.loss.is_none() && bytes == payload(number));
        self.numbers.push(number);
    }
    fn lost(&mut self, _: PeerId, cause: Error) {
        assert!(self.loss.replace(cause).is_none());
    }
    fn interrupted(&mut self, _: PeerId, _: Error) {
        self.interruptions += 1;
    }
    fn landing(
        &mut self,
        _: PeerId,
        header: Header,
        len: usize,
    ) -> Option<&mut mica_framework::UninitSlice> {
        self.landing.resize(LARGEST, 0);
        header
            .0
            .is_multiple_of(2)
            .then(|| self.landing[..len].as_mut().into())
    }
    fn landed(&mut self, from: PeerId, header: Header, len: usize) {
        let bytes = std::mem::take(&mut self.landing);
        self.deliver(from, header, &bytes[..len]);
    }
}

struct Rank {
    tcp: Tcp,
    mailbox: Mailbox,
    other: PeerId,
    sent: u64,
    lent: Vec<Vec<u8>>,
}

impl Rank {
    fn new(rank: u32) -> Self {
        let config = Config {
            ip: mica_framework::kit::ip::Config {
                if_include: Vec::new(),
                if_exclude: Vec::new(),
                port_min_v4: 1024,
                port_range_v4: 64511,
                port_min_v6: 1024,
                port_range_v6: 64511,
            },
            timeout: 60,
            links: 1,
            eager_limit: Size(LARGEST),
            max_send_size: Size(LARGEST),
            // Small, so that many writes are partial.
            sndbuf: Size(40_000),
            rcvbuf: Size(0),
            zero_copy: true,
            coalesce: true,
            latency: 0,
            bandwidth: 0,
            pool: pool::Limits {
                free_list_num: 1,
                free_list_inc: 1,
                free_list_max: 1,
            },
        };
        Self {
            tcp: Tcp::open(&config, &host(rank, 1)).unwrap().remove(0),
            mailbox: Mailbox::default(),
            other: PeerId(1 - rank),
            sent: 0,
            lent: Vec::new(),
        }
    }

    fn connect(&mut self, to: &Self) {
        let peer = Peer::new(self.other, self.other.0.into(), true, "the other", &[]);
        self.tcp.connect(&peer, &[&to.tcp.address()]).unwrap();
    }

    /// Sends the fragments below `count` that there is room for.
    fn send_up_to(&mut self, count: u64) {
        while self.sent < count {
            let (header, bytes) = (Header(self.sent, 0), payload(self.sent));
            let send = if self.sent.is_multiple_of(3) {
                Tcp::send
            } else {
                Tcp::lend
            };
            if send(&mut self.tcp, self.other, header, &bytes) != Sent::Yes {
                break;
            }
            self.lent.push(bytes);
            self.sent += 1;
        }
    }

    fn progress(&mut self) {
        self.tcp.after_sleep();
        Inbox::with(&mut self.mailbox, |inbox| self.tcp.progress(inbox)).unwrap();
    }

    fn has_all(&self, count: u64) -> bool {
        self.mailbox.numbers.iter().copied().eq(0..count)
    }

    fn call(&self) -> TcpStream {
        let stream = TcpStream::connect(self.tcp.acceptor.addresses().next().unwrap()).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    }
}

fn pair() -> [Rank; 2] {
    let [mut low, mut high] = [0, 1].map(Rank::new);
    low.connect(&high);
    high.connect(&low);
    [low, high]
}

#[track_caller]
fn until(mut step: impl FnMut() -> bool) {
    let start = Instant::now();
    while !step() {
        assert!(start.elapsed() < Duration::from_secs(60), "stuck");
        std::thread::yield_now();
    }
}

#[track_caller]
fn exchange(ranks: &mut [Rank; 2], count: u64, random: &mut fastrand::Rng) {
    until(|| {
        let rank = &mut ranks[random.usize(..2)];
        match random.bool() {
            true => rank.send_up_to(count.min(rank.sent + random.u64(..8))),
            false => rank.progress(),
        }
        let is_done = |rank: &Rank| rank.has_all(count) && rank.tcp.connections.len() == 1;
        ranks.iter().all(is_done)
    });
}

fn is_closed(stream: &mut TcpStream) -> bool {
    match stream.read(&mut [0; 64]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
    }
}

/// What rank 1 of the job with `secret` would write first to rank 0.
fn opening(secret: u64, serial: u64, number: u64) -> Vec<u8> {
    let hello = Hello::new(
        &host(1, secret),
        Callee { name: 0, module: 0 },
        0,
        0,
        serial,
    );
    let (kind, header, payload) = (Kind::Data, Header(number, 0), payload(number));
    let len = payload.len();
    [
        hello.as_bytes(),
        &Prefix { kind, header, len }.emit(),
        &payload,
    ]
    .concat()
}

#[test]
fn any_order_of_dials_leaves_one_connection_and_every_fragment_in_order() {
    for seed in 0..60 {
        let mut ranks = pair();
        exchange(&mut ranks, 40, &mut fastrand::Rng::with_seed(seed));
        assert!(ranks.iter().all(|rank| rank.mailbox.interruptions == 0));
    }
}

#[test]
fn a_connection_that_was_busy_for_long_still_ends_a_sleep() {
    let [mut sender, mut receiver] = pair();
    until(|| {
        sender.send_up_to(sender.sent + 1);
        sender.progress();
        receiver.progress();
        receiver.tcp.unwatched.is_some() && receiver.has_all(sender.sent)
    });
    receiver.tcp.before_sleep(&mut WaitSet::default());
    let count = sender.sent + 1;
    until(|| {
        sender.send_up_to(count);
        sender.progress();
        let mut watched = [PollFd::new(&receiver.tcp.poller, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())) == Ok(1)
    });
}

#[test]
fn a_stream_may_be_cut_into_parts_anywhere() {
    let mut rank = Rank::new(0);
    let (mut stream, mut bytes) = (rank.call(), opening(1, 1, 0));
    stream.set_nodelay(true).unwrap();
    for number in 1..200 {
        bytes.extend(&opening(1, 1, number)[Hello::SIZE..]);
    }
    let (mut rest, mut random) = (&bytes[..], fastrand::Rng::with_seed(1));
    until(|| {
        let part = rest.len().min(1 << random.u32(..15));
        rest = &rest[stream.write(&rest[..part]).unwrap_or(0)..];
        rank.progress();
        rank.has_all(200)
    });
}

#[test]
fn a_broken_connection_is_reported_on_both_sides_and_dialed_again() {
    let (mut ranks, mut random) = (pair(), fastrand::Rng::with_seed(1));
    for round in 1..=10 {
        exchange(&mut ranks, 10 * round, &mut random);
        let (_, connection) = ranks[random.usize(..2)]
            .tcp
            .connections
            .iter()
            .next()
            .unwrap();
        connection.socket.shutdown(Shutdown::Both).unwrap();
        until(|| {
            ranks.iter_mut().for_each(Rank::progress);
            ranks
                .iter()
                .all(|rank| rank.mailbox.interruptions == round as usize)
        });
    }
}

#[test]
fn a_peer_that_closes_is_lost_after_its_last_fragment() {
    let [mut sender, mut receiver] = [0, 1].map(Rank::new);
    sender.connect(&receiver);
    until(|| {
        sender.send_up_to(50);
        sender.progress();
        receiver.progress();
        sender.sent == 50 && sender.tcp.blocked == 0
    });
    drop(sender.tcp);
    until(|| {
        receiver.progress();
        receiver.mailbox.loss.is_some()
    });
    assert!(receiver.has_all(50));
    assert_eq!(receiver.mailbox.loss.unwrap().kind(), ErrorKind::PeerLost);
}

#[test]
fn a_peer_whose_port_refuses_is_lost() {
    let [mut rank, _] = pair();
    until(|| {
        rank.send_up_to(1);
        rank.progress();
        rank.mailbox.loss.is_some()
    });
    assert_eq!(rank.mailbox.loss.unwrap().kind(), ErrorKind::PeerLost);
}

#[test]
fn garbage_another_jobs_hello_and_a_replay_are_dropped() {
    let mut rank = Rank::new(0);
    let mut member = rank.call();
    member.write_all(&opening(1, 5, 0)).unwrap();
    until(|| {
        rank.progress();
        rank.has_all(1)
    });
    for bytes in [
        vec![0x5a; 300],
        opening(2, 6, 1),
        opening(1, 5, 1),
        opening(1, 4, 1),
    ] {
        let mut caller = rank.call();
        caller.write_all(&bytes).unwrap();
        until(|| {
            rank.progress();
            is_closed(&mut caller)
        });
    }
    assert!(rank.has_all(1) && rank.mailbox.interruptions == 0 && !is_closed(&mut member));
}

#[test]
fn a_length_past_the_limit_ends_the_connection() {
    let mut rank = Rank::new(0);
    let (mut stream, mut bytes) = (rank.call(), opening(1, 1, 0));
    bytes[Hello::SIZE..][..4].fill(0xff);
    stream.write_all(&bytes).unwrap();
    until(|| {
        rank.progress();
        is_closed(&mut stream)
    });
    assert!(rank.has_all(0));
}

#[test]
fn silent_callers_are_bounded_and_keep_no_member_out() {
    let mut ranks = pair();
    let call = |_| {
        ranks[0].progress();
        ranks[0].call()
    };
    let mut silent: Vec<_> = (0..200).map(call).collect();
    exchange(&mut ranks, 20, &mut fastrand::Rng::with_seed(1));
    until(|| silent[..72].iter_mut().all(is_closed));
}
