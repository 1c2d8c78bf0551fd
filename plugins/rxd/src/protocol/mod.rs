//! Reliable, ordered delivery to one peer, without I/O. The caller passes in datagrams and the
//! time, and asks what to transmit and when to call again.
//!
//! - Fragments are cut into numbered segments, which the `sender` keeps until they are acknowledged.
//! - The `receiver` holds segments that come early, and lists them, so that only what is missing
//!   is sent again.
//! - A segment is lost when later datagrams have arrived without it. Where there are none, a timer
//!   from the measured round trip sends a probe.
//! - Losses lower the `congestion` limit, and acknowledgements raise it.

mod assembly;
mod congestion;
mod receiver;
mod sender;
#[cfg(test)]
mod simulation;
mod store;

use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use mica_framework::PeerId;
use mica_framework::btl::{Header, Inbox};

use self::assembly::Assembly;
use self::receiver::Receiver;
pub use self::sender::Limits;
use self::sender::Sender;
pub use self::store::Stores;
use crate::wire::{Control, DATA, PROBE, UNLISTED, URGENT};

/// The most segments from one call of [`Channel::transmit`].
pub const BATCH: usize = 96;

/// Datagrams to transmit, each with its body: segments, and at most one acknowledgement.
pub type Batch<'a> = ArrayVec<(Control, &'a [u8]), { BATCH + 1 }>;

/// Both directions between this process and one peer.
pub struct Channel {
    pub limits: Limits,
    sender: Sender,
    receiver: Receiver,
    assembly: Assembly,
    /// The number of the last datagram that was transmitted.
    number: u64,
    /// The highest number that has arrived.
    seen: u64,
    last_heard: Instant,
}

impl Channel {
    pub fn new(peer: PeerId, limits: Limits, now: Instant) -> Self {
        Self {
            limits,
            sender: Sender::new(now),
            receiver: Receiver::default(),
            assembly: Assembly::new(peer),
            number: 0,
            seen: 0,
            last_heard: now,
        }
    }

    /// Queues a whole fragment, or none of it.
    #[inline]
    pub fn send(&mut self, stores: &mut Stores, header: Header, payload: &[u8]) -> bool {
        self.sender
            .push(&mut stores.outgoing, self.limits, header, payload)
    }

    /// Queues the last segment, after which the peer takes this side for gone.
    pub fn close(&mut self, stores: &mut Stores) {
        self.sender.push_end(&mut stores.outgoing);
    }

    /// Handles a genuine datagram. Returns whether it is the newest so far: a replay never is.
    #[inline]
    pub fn receive(
        &mut self,
        stores: &mut Stores,
        (control, body): (Control, &[u8]),
        now: Instant,
        inbox: &mut Inbox<'_>,
    ) -> bool {
        let is_newest = control.number.get() > self.seen;
        if control.has(DATA) {
            let deliver = |segment: &[u8]| self.assembly.add(segment, inbox);
            let sequence = control.sequence.get();
            if !self
                .receiver
                .accept(&mut stores.early, sequence, body, now, deliver)
            {
                return false;
            }
        }
        if is_newest {
            (self.seen, self.last_heard) = (control.number.get(), now);
            let bitmap = if control.has(DATA) { &[] } else { body };
            self.sender
                .acknowledged(&mut stores.outgoing, &control, bitmap, now);
        }
        if control.has(URGENT) || self.assembly.has_ended() {
            self.receiver.acknowledge_by(now);
        }
        is_newest
    }

    /// What should go out now. If that is [`BATCH`] segments, there may be more.
    #[inline]
    pub fn transmit<'a>(&'a mut self, stores: &'a Stores, now: Instant) -> Batch<'a> {
        let has_gaps = self.receiver.has_gaps();
        let mut control = Control {
            echo: self.seen.into(),
            ack: self.receiver.next().into(),
            ..Control::default()
        };
        let probe = if self.sender.take_probe(now, self.number + 1) {
            PROBE | URGENT
        } else {
            0
        };
        let mut chosen = ArrayVec::<_, BATCH>::new();
        while !chosen.is_full()
            && let Some(sequence) = self.sender.next_segment(self.number + 1, now)
        {
            self.number += 1;
            chosen.push((self.number, sequence));
        }
        let mut flags = DATA | probe;
        flags |= if has_gaps { UNLISTED } else { 0 };
        flags |= if self.sender.wants_prompt_answer() {
            URGENT
        } else {
            0
        };

        let mut batch = Batch::new();
        for &(number, sequence) in &chosen {
            (control.number, control.sequence) = (number.into(), sequence.into());
            control.flags = flags.into();
            batch.push((control, self.sender.body(&stores.outgoing, sequence)));
        }
        let is_due = self.receiver.deadline().is_some_and(|due| due <= now);
        if !chosen.is_empty() && !has_gaps {
            self.receiver.acknowledged();
        } else if is_due || (probe != 0 && chosen.is_empty()) {
            self.number += 1;
            (control.number, control.flags) = (self.number.into(), probe.into());
            self.receiver.acknowledged();
            batch.push((control, self.receiver.bitmap()));
        }
        batch
    }

    /// Stops waiting for a reply that could carry the acknowledgement.
    pub fn acknowledge_now(&mut self, now: Instant) {
        if self.receiver.deadline().is_some() {
            self.receiver.acknowledge_by(now);
        }
    }

    /// Asks for a sign of life, if there has been none for `interval`.
    pub fn keep_alive(&mut self, now: Instant, interval: Duration) {
        if now >= self.last_heard + interval {
            self.sender.ping(now);
        }
    }

    /// When [`transmit`](Self::transmit) has something to do at the latest.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [self.sender.deadline(), self.receiver.deadline()];
        deadlines.into_iter().flatten().min()
    }

    /// For how long probes have gone unanswered. Time in which this process was stopped, and sent
    /// none, does not count.
    pub fn silence(&self) -> Duration {
        self.sender.silence()
    }

    /// Whether the peer has acknowledged every fragment.
    pub fn is_flushed(&self) -> bool {
        self.sender.is_flushed()
    }

    /// Whether the peer has closed, and all that it sent is delivered.
    pub fn has_ended(&self) -> bool {
        self.assembly.has_ended()
    }

    /// How many segments were sent again, and their bytes.
    pub fn repeats(&self) -> (u64, u64) {
        self.sender.repeats
    }

    /// Gives back the memory that it holds.
    pub fn release(self, stores: &mut Stores) {
        self.sender.release(&mut stores.outgoing);
        self.receiver.release(&mut stores.early);
    }
}
