//! A rank's ready bitmap: one page on which any sender can say that its fifo has news.
//!
//! A sender sets its bit and then looks whether the rank sleeps; the rank says that it sleeps and
//! then looks at the bits. All of it is sequentially consistent, so one sees the other.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use mica_framework::{Error, Result, SharedMemory};

const SIZE: usize = 4096;
/// Senders in higher slots ring the doorbell every time.
pub const SLOTS: usize = (SIZE - 8) * 8;

/// The first word says whether the rank is asleep; the bits follow.
pub struct Board(SharedMemory);

impl Board {
    pub fn create() -> Result<(Self, OwnedFd)> {
        SharedMemory::create("mica-sm-board", SIZE).map(|(memory, fd)| (Self(memory), fd))
    }

    pub fn attach(fd: OwnedFd, slot: usize) -> Result<Self> {
        let memory = SharedMemory::attach(fd)?;
        match memory.size() == SIZE && slot < SLOTS {
            true => Ok(Self(memory)),
            false => Err(Error::invalid("the peer's ready bitmap has the wrong size")),
        }
    }

    /// The sender's side. Says whether it must also ring the doorbell.
    pub fn mark(&self, slot: usize) -> bool {
        self.bits(SLOTS)[slot / 64].fetch_or(1 << (slot % 64), SeqCst);
        self.asleep().load(SeqCst) != 0 && self.asleep().swap(0, SeqCst) != 0
    }

    #[inline]
    pub fn has_marks(&self, slots: usize) -> bool {
        self.bits(slots).iter().any(|word| word.load(Relaxed) != 0)
    }

    /// Clears the marks among the first `slots`, and passes each to `marked`.
    #[inline]
    pub fn take_marks(&self, slots: usize, mut marked: impl FnMut(usize)) {
        for (index, word) in self.bits(slots).iter().enumerate() {
            let mut bits = if word.load(Relaxed) == 0 {
                0
            } else {
                word.swap(0, SeqCst)
            };
            while bits != 0 {
                marked(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    /// False if there is a mark already.
    pub fn fall_asleep(&self, slots: usize) -> bool {
        self.asleep().store(1, SeqCst);
        self.bits(slots).iter().all(|word| word.load(SeqCst) == 0)
    }

    pub fn wake_up(&self) {
        self.asleep().store(0, Relaxed);
    }

    fn asleep(&self) -> &AtomicU64 {
        &self.0.words()[0]
    }

    #[inline]
    fn bits(&self, slots: usize) -> &[AtomicU64] {
        &self.0.words()[1..][..slots.min(SLOTS).div_ceil(64)]
    }
}
