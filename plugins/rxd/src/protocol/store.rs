//! Memory for segments, from pools of three sizes.

use mica_framework::pool::{Fragment, Limits, Pool};

/// For Ethernet, for jumbo frames, and for loopback or InfiniBand.
const SIZES: [usize; 3] = [1536, 9216, 65536];

/// A module's stores. They are apart so that neither direction can starve the other.
pub struct Stores {
    /// Segments that are not acknowledged.
    pub outgoing: Store,
    /// Segments that wait for an earlier one.
    pub early: Store,
}

impl Stores {
    /// Whatever `limits` say, a pool can grow to `least` segments: those of one fragment.
    pub fn new(mut limits: Limits, least: usize) -> Self {
        if limits.free_list_max > 0 {
            limits.free_list_max = limits.free_list_max.max(least as i32);
        }
        let store = || Store(SIZES.map(|size| Pool::new(size, limits)));
        Self {
            outgoing: store(),
            early: store(),
        }
    }
}

pub struct Store([Pool; 3]);

/// A segment in a [`Store`].
pub struct Stored {
    fragment: Fragment,
    len: u16,
}

impl Stored {
    pub fn len(&self) -> usize {
        self.len.into()
    }
}

impl Store {
    /// Keeps a copy of `start` and `rest`, joined, unless the pool is used up.
    #[inline]
    pub fn keep(&mut self, start: &[u8], rest: &[u8]) -> Option<Stored> {
        let len = u16::try_from(start.len() + rest.len()).ok()?;
        let pool = &mut self.0[class(len)];
        let fragment = pool.take().ok()??;
        let (first, second) = pool.bytes_mut(&fragment).split_at_mut(start.len());
        first.copy_from_slice(start);
        second[..rest.len()].copy_from_slice(rest);
        Some(Stored { fragment, len })
    }

    #[inline]
    pub fn bytes(&self, stored: &Stored) -> &[u8] {
        &self.0[class(stored.len)].bytes(&stored.fragment)[..stored.len()]
    }

    #[inline]
    pub fn release(&mut self, stored: Stored) {
        self.0[class(stored.len)].release(stored.fragment);
    }
}

#[inline]
fn class(len: u16) -> usize {
    SIZES.iter().filter(|&&size| size < len.into()).count()
}
