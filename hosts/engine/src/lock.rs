//! The engine's lock. The thread that made it can take it with plain loads and stores.
//!
//! A locked instruction keeps the CPU from starting on what follows it, which costs a small message
//! a tenth of its time. So once the maker has been the only user for a while, the lock is *biased*:
//! the maker only says that it is inside. Another thread takes the ordinary lock, ends the bias,
//! has the kernel put a memory barrier on the maker's CPU, and waits for it to be outside.
//!
//! Nothing blocks for long under this lock, so its waiters poll.

use std::arch::asm;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

/// Ending a bias takes some 10 µs, which this many uses win back.
const USES_UNTIL_BIAS: u32 = 4096;
const NOBODY: usize = 0;

pub struct Lock<T> {
    /// The maker while the lock is biased, else `NOBODY`. Written only under `taken`.
    favoured: AtomicUsize,
    maker_is_inside: AtomicBool,
    taken: AtomicBool,
    /// `NOBODY` if there can be no bias.
    maker: usize,
    /// The maker's uses since another thread's. Written only under `taken`.
    streak: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, as the module's documentation explains.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// What to clear: `taken` or `maker_is_inside`.
    flag: &'a AtomicBool,
    value: PhantomData<&'a mut T>,
}

/// Differs between all threads that are alive, and is never `NOBODY`.
#[inline(always)]
fn this_thread() -> usize {
    let pointer;
    // SAFETY: this only reads the thread pointer, as each platform's ABI defines it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        // With other threads about, registering waits for all CPUs, which takes milliseconds.
        // The links of this folder are two more than the threads.
        let is_alone = rustix::fs::stat("/proc/self/task").is_ok_and(|folder| folder.st_nlink == 3);
        Self::with_bias(value, is_alone)
    }

    fn with_bias(value: T, is_wanted: bool) -> Self {
        let is_possible =
            is_wanted && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self {
            favoured: NOBODY.into(),
            maker_is_inside: false.into(),
            taken: false.into(),
            maker: if is_possible { this_thread() } else { NOBODY },
            streak: 0.into(),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let flag = if self.enter_as_favoured() {
            &self.maker_is_inside
        } else {
            self.take()
        };
        Guard {
            lock: self,
            flag,
            value: PhantomData,
        }
    }

    #[inline(always)]
    fn enter_as_favoured(&self) -> bool {
        // A second guard for the same thread would be unsound; this way it only waits for ever.
        if self.favoured.load(Relaxed) != this_thread() || self.maker_is_inside.load(Relaxed) {
            return false;
        }
        self.maker_is_inside.store(true, Relaxed);
        // The other thread's `membarrier` makes this a real fence when that matters.
        compiler_fence(SeqCst);
        let is_still_favoured = self.favoured.load(Acquire) != NOBODY;
        if !is_still_favoured {
            self.maker_is_inside.store(false, Release);
        }
        is_still_favoured
    }

    #[inline(never)]
    fn take(&self) -> &AtomicBool {
        poll_until(|| !self.taken.load(Relaxed) && !self.taken.swap(true, Acquire));
        if self.favoured.load(Relaxed) != NOBODY {
            self.favoured.store(NOBODY, Relaxed);
            // Once registered, it fails only for lack of memory.
            poll_until(|| membarrier(MembarrierCommand::PrivateExpedited).is_ok());
            poll_until(|| !self.maker_is_inside.load(Acquire));
        }
        let streak = if this_thread() == self.maker {
            self.streak.load(Relaxed) + 1
        } else {
            0
        };
        self.streak.store(streak, Relaxed);
        if streak == USES_UNTIL_BIAS {
            self.favoured.store(self.maker, Relaxed);
        }
        &self.taken
    }
}

#[inline]
fn poll_until(holds: impl Fn() -> bool) {
    let mut attempts = 0u32;
    while !holds() {
        attempts = attempts.saturating_add(1);
        match attempts {
            ..64 => std::hint::spin_loop(),
            64..256 => std::thread::yield_now(),
            // The holder may have a lower priority, to which yielding gives nothing.
            _ => std::thread::sleep(Duration::from_micros(20)),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard is the only one.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard is the only one.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.flag.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_between_threads() {
        let count = Lock::with_bias(0u32, false);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50_000).for_each(|_| *count.lock() += 1));
            }
        });
        assert_eq!(*count.lock(), 200_000);
    }

    #[test]
    fn no_update_is_lost_while_the_bias_comes_and_goes() {
        let count = Lock::with_bias(0u64, true);
        let mut own = 0;
        std::thread::scope(|scope| {
            let intruder = scope.spawn(|| {
                for _ in 0..200 {
                    poll_until(|| count.favoured.load(Relaxed) == count.maker);
                    *count.lock() += 1;
                }
            });
            while !intruder.is_finished() {
                *count.lock() += 1;
                own += 1;
            }
        });
        assert_eq!(*count.lock(), own + 200);
    }
}
