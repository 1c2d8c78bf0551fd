//! Several ranks in one thread, with a record of every operation.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mica_framework::mtl::prelude::*;
use mica_framework::mtl::{Atomic, Buffer, Cursor, Operation, Status};

use super::network::{Plan, Port};
use crate::method::Clock;
use crate::module::Soft;
use crate::params::Config;

/// A hang fails after this many rounds.
const MOST_ROUNDS: usize = 200_000;

/// An operation and its memory. Boxed, so that neither moves.
pub struct Call {
    pub rank: u32,
    pub operation: Operation,
    memory: Mutex<Vec<u8>>,
}

impl Call {
    pub fn bytes(&self) -> Vec<u8> {
        self.memory.lock().unwrap().clone()
    }

    /// Overwrites the memory, as a program may once the call is done.
    pub fn reuse(&self) {
        self.memory.lock().unwrap().fill(0xee);
    }
}

impl Cursor for Call {
    fn pack(&self, offset: usize, into: &mut [u8]) {
        into.copy_from_slice(&self.memory.lock().unwrap()[offset..][..into.len()]);
    }

    fn unpack(&self, offset: usize, from: &[u8]) {
        self.memory.lock().unwrap()[offset..][..from.len()].copy_from_slice(from);
    }
}

pub struct World {
    /// Before `calls`, as dropping a rank completes its operations.
    pub ranks: Vec<Soft>,
    #[expect(clippy::vec_box, reason = "an operation must not move")]
    pub calls: Vec<Box<Call>>,
    pub port: Port,
    pub is_contiguous: bool,
    pub random: fastrand::Rng,
    /// The ranks' clock, which moves only when they run or a test moves it.
    pub now: Arc<Mutex<Instant>>,
}

pub fn envelope(peer: u32, tag: i32) -> Envelope {
    Envelope {
        context: 0,
        peer: PeerId(peer),
        tag,
    }
}

/// The bytes of a message, which differ with its length.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

impl World {
    /// Of a job of `size`, the first `running` ranks. Each sender's share of the budget is 16 KiB.
    pub fn new(plan: Plan, size: u32, running: u32, seed: u64) -> Self {
        Self::with_budget(plan, size, running, seed, 0)
    }

    pub fn with_budget(plan: Plan, size: u32, running: u32, seed: u64, budget: usize) -> Self {
        Self::on(
            Port::of_new_network(plan, size, seed),
            running,
            seed,
            budget,
        )
    }

    pub fn on(port: Port, running: u32, seed: u64, budget: usize) -> Self {
        let method = ["fastest", "fragments", "get", "split"][seed as usize % 4];
        let config = Config {
            unexpected_budget: Size(budget),
            large_messages: method.into(),
            lend_from: Size(2000),
        };
        let now = Arc::new(Mutex::new(Instant::now()));
        let clock: Clock = {
            let now = now.clone();
            Arc::new(move || *now.lock().unwrap())
        };
        let ranks: Vec<_> = (0..running)
            .map(|rank| Soft::with_clock(&config, &port.host(rank), clock.clone()).unwrap())
            .collect();
        port.network().addresses = ranks.iter().map(Soft::address).collect();
        Self {
            ranks,
            calls: Vec::new(),
            port,
            is_contiguous: false,
            random: fastrand::Rng::with_seed(!seed),
            now,
        }
    }

    /// Records a call. Its buffer is contiguous three times in four, or always.
    fn call(&mut self, rank: u32, bytes: Vec<u8>) -> (usize, Buffer) {
        let call = Box::new(Call {
            rank,
            operation: Operation::new(),
            memory: bytes.into(),
        });
        let (start, len) = {
            let mut memory = call.memory.lock().unwrap();
            (memory.as_mut_ptr(), memory.len())
        };
        let is_packed = self.random.u8(..4) == 0 && !self.is_contiguous;
        let buffer = if is_packed {
            Buffer::packed(&raw const *call, len)
        } else {
            Buffer::contiguous(start, len)
        };
        self.calls.push(call);
        (self.calls.len() - 1, buffer)
    }

    /// Returns the call's index.
    pub fn send(&mut self, rank: u32, to: Envelope, len: usize, mode: SendMode) -> usize {
        let (index, buffer) = self.call(rank, pattern(len));
        // SAFETY: the call and its memory outlive the ranks.
        let send = unsafe { self.calls[index].operation.start_send(to, buffer, mode) };
        let mtl = &mut self.ranks[rank as usize];
        match mode == SendMode::Standard
            && send.bytes().is_some_and(|bytes| mtl.try_send(&to, bytes))
        {
            true => send.complete(),
            false => mtl.send(send),
        }
        index
    }

    pub fn receive(&mut self, rank: u32, from: Envelope, room: usize) -> usize {
        let (index, buffer) = self.call(rank, vec![0; room]);
        // SAFETY: the call and its memory outlive the ranks.
        let receive = unsafe { self.calls[index].operation.start_receive(from, buffer) };
        let mtl = &mut self.ranks[rank as usize];
        // Claiming first must give the same match.
        match self
            .random
            .bool()
            .then(|| mtl.probe(&from, true).ok().flatten())
            .flatten()
        {
            Some(found) => mtl.receive_claimed(found.claim, receive),
            None => mtl.receive(receive),
        }
        index
    }

    /// Starts a one-sided call that fills 8 bytes: an atomic, or else a get.
    pub fn fetch(
        &mut self,
        rank: u32,
        to: u32,
        (key, offset): (&[u8], u64),
        atomic: Option<Atomic>,
    ) -> usize {
        let (index, buffer) = self.call(rank, vec![0; 8]);
        // SAFETY: the call and its memory outlive the ranks.
        let receive = unsafe {
            self.calls[index]
                .operation
                .start_receive(envelope(to, 0), buffer)
        };
        match atomic {
            Some(atomic) => self.ranks[rank as usize].atomic(receive, key, offset, atomic),
            None => self.ranks[rank as usize].get(receive, key, offset),
        }
        index
    }

    /// Registers a word that is never freed, and returns its key.
    pub fn register(&mut self, rank: u32, value: u64) -> Vec<u8> {
        let words = vec![value, 0].leak();
        // SAFETY: the memory is leaked.
        let span = unsafe { mica_framework::Span::new(words.as_mut_ptr().cast(), 16) };
        self.ranks[rank as usize].expose(span).unwrap()
    }

    pub fn cancel(&mut self, call: usize) {
        let Call {
            rank, operation, ..
        } = &*self.calls[call];
        self.ranks[*rank as usize].cancel(operation.id(), &operation.envelope());
    }

    pub fn is_done(&self, call: usize) -> bool {
        self.calls[call].operation.is_done()
    }

    pub fn run(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let rank = self.random.usize(..self.ranks.len());
            self.ranks[rank].progress().unwrap();
            *self.now.lock().unwrap() += Duration::from_micros(1);
        }
    }

    pub fn run_until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        let ended = (0..MOST_ROUNDS).any(|_| {
            self.run(1);
            holds(self)
        });
        assert!(ended, "the ranks hang");
    }

    pub fn wait(&mut self, call: usize) -> Result<Status> {
        self.run_until(|world| world.is_done(call));
        self.calls[call].operation.outcome()
    }
}
