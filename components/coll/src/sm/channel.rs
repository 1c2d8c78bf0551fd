//! A communicator's shared segment, as the algorithms use it.

use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::{self, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use mica_datatype::data::Data;
use mica_datatype::raw::Buffer;
use mica_datatype::{Error, Result, error, lock};
use mica_engine::{Engine, Envelope, Segment};
use mica_framework::{Copier, WriteRegion};

use super::ring::{LINE, Label, Layout, Local, Ring, Step, Words};
use crate::call::wrong_length;

/// From this many bytes a [`Copier`] is worth its lock.
const LONG_COPY: usize = 16 << 10;

/// A channel that is set up once its communicator has shown that it needs one.
#[derive(Default)]
pub struct LazyChannel {
    /// The calls so far, of which long ones count as several.
    pub calls: Local,
    /// `None` if some rank could not have one.
    pub channel: OnceLock<Option<Box<Channel>>>,
}

/// The right to one of this process's segments.
pub struct Permit(());

static SEGMENTS: AtomicUsize = AtomicUsize::new(0);

impl Permit {
    /// A permit, unless `most` are in use.
    pub fn take(most: usize) -> Option<Self> {
        let one_more = |count| (count < most).then_some(count + 1);
        SEGMENTS.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Self(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        SEGMENTS.fetch_sub(1, Relaxed);
    }
}

/// The words of a segment that the engine has shared.
pub struct Shared {
    pub segment: Segment,
    /// How often to look again at a word before leaving it to the engine, which sleeps in the end.
    pub spins: u32,
    /// What is left of that, if it is for a whole call and not for each word.
    pub spins_left: Option<Local>,
    /// What a message from each rank would look like, by which reports name it.
    pub sources: Vec<Envelope>,
}

impl Shared {
    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.segment.words()[offset / 8]
    }

    #[inline(always)]
    fn spin_and(&self, offset: usize, least: u64, also: impl Fn()) -> Option<u64> {
        let word = self.word(offset);
        let mut left = self
            .spins_left
            .as_ref()
            .map_or(self.spins.into(), Local::get);
        let found = loop {
            also();
            match word.load(Acquire) {
                value if value >= least => break Some(value),
                _ if left == 0 => break None,
                _ => left -= 1,
            }
            std::hint::spin_loop();
        };
        self.spins_left.iter().for_each(|it| it.set(left));
        found
    }
}

impl Words for Shared {
    /// A root can be four to seven short calls ahead of the slowest rank.
    const DEPTH: u64 = 8;

    #[inline(always)]
    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.word(offset).load(order)
    }

    #[inline(always)]
    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.word(offset).store(value, order);
    }

    #[inline(always)]
    fn spin(&self, offset: usize, least: u64) -> Option<u64> {
        self.spin_and(offset, least, || ())
    }

    #[inline(always)]
    fn spin_with_lines(&self, offset: usize, least: u64, lines: usize) -> Option<u64> {
        self.spin_and(offset, least, || {
            for line in 1..=lines {
                std::hint::black_box(self.word(offset + line * LINE).load(Relaxed));
            }
        })
    }

    async fn until(&self, writer: usize, offset: usize, least: u64) -> Result<u64> {
        let word = self.word(offset);
        let flag = self.segment.until(word, move |it| it >= least);
        Ok(flag.in_place_of(&self.sources[writer]).await?)
    }

    #[inline(always)]
    fn wake(&self) {
        self.segment.wake_all();
    }
}

/// One rank's end of a segment. One call at a time uses it.
///
/// Its methods name other ranks by their *distances*, counting upwards from this one and going round.
pub struct Channel {
    ring: Ring<Shared>,
    /// The most that one step of a long broadcast or reduction carries.
    pub piece_size: usize,
    /// The most that a reduction's shares fill of a buffer, and an oversubscribed rank's piece.
    pub step_size: usize,
    pub is_oversubscribed: bool,
    /// The last step of the last call that had several.
    last_step: Local,
    writer: Mutex<(WriteRegion, Copier)>,
    engine: Engine,
    is_reporting: bool,
    _permit: Permit,
}

impl Deref for Channel {
    type Target = Ring<Shared>;

    #[inline(always)]
    fn deref(&self) -> &Ring<Shared> {
        &self.ring
    }
}

impl Channel {
    pub fn new(
        ring: Ring<Shared>,
        permit: Permit,
        piece_size: usize,
        is_oversubscribed: bool,
        engine: &Engine,
    ) -> Result<Self> {
        /// More would leave the cache before it is combined. Very many ranks still get a share each.
        const LONGEST_STEP: usize = 512 << 10;
        let Layout {
            buffer_size, ranks, ..
        } = ring.layout;
        let step_size = LONGEST_STEP.max(ranks << 10).min(buffer_size);
        let region = ring.words.segment.write_region(0, ring.layout.size())?;
        Ok(Self {
            ring,
            // Each piece would cost a round of context switches.
            piece_size: if is_oversubscribed {
                step_size
            } else {
                piece_size.min(buffer_size)
            },
            step_size,
            is_oversubscribed,
            last_step: Local::default(),
            writer: Mutex::new((region, Copier::default())),
            engine: engine.clone(),
            is_reporting: engine.is_reporting(),
            _permit: permit,
        })
    }

    /// The rank at `distance`, which is less than the number of ranks.
    #[inline(always)]
    pub fn rank_at(&self, distance: usize) -> usize {
        let sum = self.rank + distance;
        sum.checked_sub(self.layout.ranks).unwrap_or(sum)
    }

    /// The distance of one rank, as a range.
    #[inline(always)]
    pub fn only(&self, rank: usize) -> Range<usize> {
        let distance =
            (rank.checked_sub(self.rank)).unwrap_or(rank + self.layout.ranks - self.rank);
        distance..distance + 1
    }

    /// The distances of all other ranks.
    #[inline(always)]
    pub fn others(&self) -> Range<usize> {
        1..self.layout.ranks
    }

    /// Says that the call in hand has so many more steps.
    pub fn expect_steps(&self, steps: usize) {
        self.last_step.set(self.step.get() + steps as u64);
    }

    /// Tells the engine that a long call is getting on, or it would put this thread to sleep as idle.
    pub fn note_progress(&self) {
        self.engine.notify();
    }

    /// Fails if a call has ended before its last step, since the ranks' steps then no longer match.
    #[inline(always)]
    pub fn check_in_step(&self) -> Result<()> {
        #[cold]
        fn out_of_step() -> Error {
            error!(
                Other,
                "an earlier collective on this communicator failed halfway"
            )
        }
        match self.step.get() >= self.last_step.get() {
            true => Ok(()),
            false => Err(out_of_step()),
        }
    }

    /// Some bytes of the segment.
    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> Data<'_> {
        let segment = &self.words.segment;
        assert!(offset <= segment.len() && len <= segment.len() - offset);
        // SAFETY: the bytes are mapped for as long as `self`, and the ring says whose turn it is.
        unsafe { Data::new(Buffer::bytes(segment.as_ptr().add(offset), len)) }
    }

    /// Puts a range of the packed bytes of `data` in this rank's payload, `at` bytes from its start.
    #[inline(always)]
    pub fn put(&self, step: &Step, at: usize, data: Data, bytes: Range<usize>) {
        assert!(at + bytes.len() <= step.label.len());
        if bytes.len() >= LONG_COPY
            && let Some(all) = data.as_slice()
        {
            return self.put_long(step.room + at, &all[bytes]);
        }
        // One word, as in most allreduces, is not worth a call to `memcpy`.
        if let Some(Ok(word)) = data.as_slice().map(|all| all[bytes.clone()].try_into())
            && at == 0
        {
            return self
                .words
                .store(step.room, u64::from_ne_bytes(word), Relaxed);
        }
        data.pack_to(bytes.start, self.bytes(step.room + at, bytes.len()));
    }

    #[inline(never)]
    fn put_long(&self, offset: usize, bytes: &[u8]) {
        let (region, copier) = &mut *lock(&self.writer);
        copier.write(region, offset, bytes);
    }

    /// Counts, for `--report`, the bytes that each of the `readers` will fetch.
    #[inline(always)]
    pub fn count(&self, readers: Range<usize>, bytes_for: impl Fn(usize) -> usize) {
        if self.is_reporting {
            for rank in readers.map(|distance| self.rank_at(distance)) {
                self.engine
                    .count_shared("coll sm", self.words.sources[rank].peer, bytes_for(rank));
            }
        }
    }

    /// Waits for the posts of `writers`, whose payloads must be `len` bytes long.
    pub async fn receive(&self, step: &Step, writers: Range<usize>, len: usize) -> Result<()> {
        for distance in writers.clone() {
            check_length(self.wait(step, self.rank_at(distance), len).await?.0, len)?;
        }
        if writers == self.others() {
            self.all_reached(step);
        }
        Ok(())
    }

    /// [`Ring::begin`], without a future unless it must wait.
    #[inline(always)]
    pub fn begin_blocking(&self, label: Label) -> Result<Step> {
        #[inline(never)]
        fn reach(channel: &Channel, number: u64) -> Result<()> {
            channel.engine.block_on(channel.reach(number))
        }
        let (step, needed) = self.next(label, 0);
        needed.map_or(Ok(()), |needed| reach(self, needed))?;
        Ok(step)
    }

    /// [`Ring::wait`], likewise.
    #[inline(always)]
    pub fn wait_blocking(
        &self,
        step: &Step,
        rank: usize,
        expected: usize,
    ) -> Result<(Label, usize)> {
        #[inline(never)]
        fn watch(channel: &Channel, step: Step, rank: usize) -> Result<(Label, usize)> {
            channel.engine.block_on(channel.watch(&step, rank))
        }
        match self.spin(step, rank, expected) {
            Some(post) => Ok(post),
            None => watch(self, *step, rank),
        }
    }

    /// [`receive`](Self::receive), likewise.
    #[inline(always)]
    pub fn receive_blocking(&self, step: &Step, writers: Range<usize>, len: usize) -> Result<()> {
        for distance in writers.clone() {
            check_length(
                self.wait_blocking(step, self.rank_at(distance), len)?.0,
                len,
            )?;
        }
        if writers == self.others() {
            self.all_reached(step);
        }
        Ok(())
    }

    /// Ends the first step of a long call, in which each rank posts the length of a piece. It gives
    /// true at all ranks if all cut their data alike. A rank that cannot take part posts a length
    /// of zero, and all then leave the call to another component.
    pub async fn agree(&self, step: &Step) -> Result<bool> {
        let mut is_alike = step.label.len > 0;
        for distance in self.others() {
            let (label, _) = self
                .wait(step, self.rank_at(distance), step.label.len())
                .await?;
            is_alike &= label == step.label;
        }
        self.all_reached(step);
        Ok(is_alike)
    }
}

#[inline(always)]
fn check_length(label: Label, len: usize) -> Result<()> {
    match label.len() == len {
        true => Ok(()),
        false => Err(wrong_length(label.len(), len)),
    }
}

/// The label for the first step of a call on `total` bytes, in pieces of `len`. A rank whose
/// `data` is on a device takes no part, as the segment would lead it through the host.
pub fn opening(len: usize, total: usize, data: Data) -> Label {
    match len {
        _ if data.is_on_device() => Label::default(),
        // A label this short has no room for the check.
        ..=8 => Label::default(),
        _ => Label {
            check: total as u32,
            ..Label::of(len)
        },
    }
}
