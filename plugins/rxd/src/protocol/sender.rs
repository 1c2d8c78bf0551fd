//! The segments that the peer has not acknowledged.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mica_framework::btl::Header;
use zerocopy::IntoBytes;

use super::congestion::{Congestion, RoundTrip};
use super::receiver::ACK_DELAY;
use super::store::{Store, Stored};
use crate::wire::{Control, MOST_SEGMENTS, Start, UNLISTED};

/// A segment is lost once a datagram this much later has arrived. Less may be mere reordering.
const REORDERING: u64 = 3;
/// The longest wait between probes.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// The shortest wait for the answer to a ping, which a peer that computes gives late.
const PING_WAIT: Duration = Duration::from_millis(25);

/// The sizes that a channel keeps to.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The longest segment.
    pub segment: usize,
    /// The bytes that may be unacknowledged before sends are refused.
    pub credit: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Queued,
    Flying,
    Lost,
    /// It is at the peer, behind a gap.
    Arrived,
}

struct Segment {
    body: Stored,
    state: State,
    /// The number and time of the datagram that last carried it.
    sent: Option<(u64, Instant)>,
    is_repeat: bool,
}

pub struct Sender {
    /// The sequence number of the first of `segments`.
    base: u64,
    segments: VecDeque<Segment>,
    bytes: usize,
    /// How many of `segments` have gone out at least once. They come first.
    launched: usize,
    flying: usize,
    lost: usize,
    congestion: Congestion,
    round_trip: RoundTrip,
    /// The number of the last segment's datagram, of the last probe, and the peer's last echo.
    latest: u64,
    probe: u64,
    echo: u64,
    /// When the wait for an answer began, and how long it is.
    timer: (Instant, Duration),
    /// The sum of the waits that have run out since the peer last heard this side.
    silence: Duration,
    is_pinging: bool,
    /// The next segment goes out whatever the congestion limit says.
    is_probing: bool,
    /// How many segments were sent again, and their bytes.
    pub repeats: (u64, u64),
}

impl Sender {
    pub fn new(now: Instant) -> Self {
        Self {
            base: 0,
            segments: VecDeque::new(),
            bytes: 0,
            launched: 0,
            flying: 0,
            lost: 0,
            congestion: Congestion::default(),
            round_trip: RoundTrip::default(),
            latest: 0,
            probe: 0,
            echo: 0,
            timer: (now, Duration::ZERO),
            silence: Duration::ZERO,
            is_pinging: false,
            is_probing: false,
            repeats: (0, 0),
        }
    }

    /// Cuts a fragment into segments, and queues all of them or none.
    #[inline]
    pub fn push(
        &mut self,
        store: &mut Store,
        limits: Limits,
        header: Header,
        payload: &[u8],
    ) -> bool {
        let before = self.segments.len();
        if self.bytes >= limits.credit || before >= MOST_SEGMENTS {
            return false;
        }
        let start = Start::new(header, payload.len());
        let (mut start, mut rest) = (start.as_bytes(), payload);
        while !start.is_empty() || !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(rest.len().min(limits.segment - start.len()));
            let Some(body) = store.keep(std::mem::take(&mut start), part) else {
                for segment in self.segments.drain(before..) {
                    self.bytes -= segment.body.len();
                    store.release(segment.body);
                }
                return false;
            };
            self.queue(body);
        }
        true
    }

    /// Without room for it, the peer learns of the end when this side's port refuses.
    pub fn push_end(&mut self, store: &mut Store) {
        if let Some(body) = store.keep(&[], &[]) {
            self.queue(body);
        }
    }

    #[inline]
    fn queue(&mut self, body: Stored) {
        self.bytes += body.len();
        self.segments.push_back(Segment {
            body,
            state: State::Queued,
            sent: None,
            is_repeat: false,
        });
    }

    /// Chooses the segment for datagram `number`, if congestion allows: a lost one, or a new one.
    #[inline]
    pub fn next_segment(&mut self, number: u64, now: Instant) -> Option<u64> {
        if !std::mem::take(&mut self.is_probing) && self.flying >= self.congestion.size() {
            return None;
        }
        let index = match self.lost {
            0 => self.launched,
            _ => self.segments.iter().position(|s| s.state == State::Lost)?,
        };
        let segment = self
            .segments
            .get_mut(index)
            .filter(|_| index < MOST_SEGMENTS)?;
        if segment.state == State::Lost {
            self.lost -= 1;
            segment.is_repeat = true;
            self.repeats.0 += 1;
            self.repeats.1 += segment.body.len() as u64;
        } else {
            self.launched += 1;
        }
        (segment.state, segment.sent) = (State::Flying, Some((number, now)));
        (self.flying, self.latest) = (self.flying + 1, number);
        if self.silence.is_zero() {
            self.restart_timer(now);
        }
        Some(self.base + index as u64)
    }

    #[inline]
    pub fn body<'a>(&self, store: &'a Store, sequence: u64) -> &'a [u8] {
        store.bytes(&self.segments[(sequence - self.base) as usize].body)
    }

    /// Whether a delayed acknowledgement would hold this side up.
    pub fn wants_prompt_answer(&self) -> bool {
        self.flying >= self.congestion.size()
    }

    /// Takes in what the peer's newest datagram says.
    #[inline]
    pub fn acknowledged(
        &mut self,
        store: &mut Store,
        control: &Control,
        bitmap: &[u8],
        now: Instant,
    ) {
        let in_order = usize::try_from(control.ack.get().wrapping_sub(self.base));
        let Some(in_order) = in_order.ok().filter(|&count| count <= self.launched) else {
            return;
        };
        let (echo, flying) = (control.echo.get(), self.flying);
        let listed = (0..bitmap.len() * 8).filter(|bit| bitmap[bit / 8] >> (bit % 8) & 1 == 1);
        for index in (0..in_order).chain(listed.map(|bit| in_order + bit)) {
            if index < self.launched {
                self.arrived(index, echo, now);
            }
        }
        self.congestion.arrived(flying - self.flying, flying);
        for segment in self.segments.drain(..in_order) {
            self.bytes -= segment.body.len();
            store.release(segment.body);
        }
        (self.base, self.launched) = (control.ack.get(), self.launched - in_order);
        if !control.has(UNLISTED) {
            self.find_losses(echo);
        }
        if echo > self.echo {
            (self.echo, self.silence, self.is_pinging) = (echo, Duration::ZERO, false);
            self.restart_timer(now);
        }
    }

    #[inline]
    fn arrived(&mut self, index: usize, echo: u64, now: Instant) {
        let segment = &mut self.segments[index];
        match std::mem::replace(&mut segment.state, State::Arrived) {
            State::Flying => self.flying -= 1,
            State::Lost => self.lost -= 1,
            State::Queued | State::Arrived => return,
        }
        // The echo tells which transmission arrived, so repeats give good samples too.
        if let Some((_, at)) = segment.sent.filter(|&(number, _)| number == echo) {
            self.round_trip.measured(now.saturating_duration_since(at));
        }
    }

    #[inline]
    fn find_losses(&mut self, echo: u64) {
        // What was overdue before a probe, and is still missing after it, is lost as well.
        let overdue = if echo >= self.probe { self.probe } else { 0 };
        let bound = overdue.max((echo + 1).saturating_sub(REORDERING));
        for segment in self.segments.range_mut(..self.launched) {
            let number = segment.sent.map_or(0, |(number, _)| number);
            if number >= bound && !segment.is_repeat {
                break; // those after it were sent later still
            }
            if number < bound && segment.state == State::Flying {
                segment.state = State::Lost;
                (self.flying, self.lost) = (self.flying - 1, self.lost + 1);
                self.congestion.lost(number, self.latest);
            }
        }
    }

    #[inline]
    fn restart_timer(&mut self, now: Instant) {
        self.timer = (now, LONGEST_WAIT.min(self.round_trip.bound() + ACK_DELAY));
    }

    /// Has a probe sent now, unless an answer is awaited already.
    pub fn ping(&mut self, now: Instant) {
        if self.deadline().is_none() {
            (self.is_pinging, self.timer) = (true, (now, Duration::ZERO));
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        (self.launched > 0 || self.is_pinging).then(|| self.timer.0 + self.timer.1)
    }

    /// Whether the timer has run out, so that datagram `number` is a probe. The probe repeats the
    /// oldest segment. It leaves the limit alone, as the peer may only be computing.
    #[inline]
    pub fn take_probe(&mut self, now: Instant, number: u64) -> bool {
        if self.deadline().is_none_or(|due| now < due) {
            return false;
        }
        let waited = self.timer.1;
        let least = if self.launched == 0 {
            PING_WAIT
        } else {
            Duration::ZERO
        };
        (self.silence, self.probe) = (self.silence + waited, number);
        self.timer = (now, (waited * 2).clamp(least, LONGEST_WAIT));
        if waited == LONGEST_WAIT {
            self.congestion.restart();
        }
        if let Some(oldest) = self
            .segments
            .front_mut()
            .filter(|s| s.state == State::Flying)
        {
            oldest.state = State::Lost;
            (self.flying, self.lost) = (self.flying - 1, self.lost + 1);
        }
        self.is_probing = true;
        true
    }

    pub fn silence(&self) -> Duration {
        self.silence
    }

    pub fn is_flushed(&self) -> bool {
        self.bytes == 0
    }

    pub fn release(self, store: &mut Store) {
        for segment in self.segments {
            store.release(segment.body);
        }
    }
}
