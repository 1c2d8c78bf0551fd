//! Copies of payloads, in pools of each power of two, so that holding one does not allocate.

use mica_framework::pool::{Fragment, Limits, Pool};

const INLINE: usize = 16;
const SMALLEST_CLASS: usize = 32;
/// How much a pool grows by, unless one fragment is more.
const GROWTH: usize = 16 << 10;

/// A pool of up to this size stays when it is idle.
const KEPT_IDLE: usize = 1 << 20;

/// Bytes in a [`Store`], which must take them back.
pub enum Stored {
    Inline { len: u8, bytes: [u8; INLINE] },
    Pooled { len: u32, fragment: Fragment },
}

impl Stored {
    #[inline]
    pub fn len(&self) -> usize {
        match *self {
            Self::Inline { len, .. } => len.into(),
            Self::Pooled { len, .. } => len as usize,
        }
    }
}

/// The budget of unexpected messages bounds it, so its pools have no cap of their own.
#[derive(Default)]
pub struct Store(Vec<Class>);

/// The pool for one power of two.
struct Class {
    pool: Pool,
    in_use: usize,
    /// The most that were ever in use, which is about what the pool holds.
    peak: usize,
}

impl Class {
    fn new(index: usize) -> Self {
        let size = SMALLEST_CLASS << index;
        let step = (GROWTH / size).max(1) as u32;
        let limits = Limits {
            free_list_num: step,
            free_list_inc: step,
            free_list_max: -1,
        };
        Self {
            pool: Pool::new(size, limits),
            in_use: 0,
            peak: 0,
        }
    }
}

/// What holding a message of `len` bytes takes from the receiver's budget, its envelope included.
#[inline]
pub fn cost(len: usize) -> usize {
    128 + if len <= INLINE {
        0
    } else {
        len.next_power_of_two()
    }
}

fn class(len: usize) -> usize {
    (len.next_power_of_two() / SMALLEST_CLASS).max(1).ilog2() as usize
}

impl Store {
    /// Room for `len` bytes, which is under 4 GiB.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Stored {
        if len <= INLINE {
            return Stored::Inline {
                len: len as u8,
                bytes: [0; INLINE],
            };
        }
        if self
            .0
            .get(class(len))
            .is_none_or(|class| class.in_use == class.peak)
        {
            self.make_room(class(len));
        }
        let class = &mut self.0[class(len)];
        class.in_use += 1;
        let fragment = class
            .pool
            .take()
            .ok()
            .flatten()
            .expect("a heap pool without a cap never refuses");
        Stored::Pooled {
            len: len as u32,
            fragment,
        }
    }

    /// One class is about to grow. Large ones that lie idle go first, or each would keep the whole
    /// budget that it once held.
    #[cold]
    fn make_room(&mut self, growing: usize) {
        self.0.extend((self.0.len()..=growing).map(Class::new));
        for (index, class) in self.0.iter_mut().enumerate() {
            if class.in_use == 0 && class.peak * (SMALLEST_CLASS << index) > KEPT_IDLE {
                *class = Class::new(index);
            }
        }
        self.0[growing].peak += 1;
    }

    #[inline]
    pub fn keep(&mut self, bytes: &[u8]) -> Stored {
        let mut stored = self.reserve(bytes.len());
        self.bytes_mut(&mut stored).copy_from_slice(bytes);
        stored
    }

    #[inline]
    pub fn bytes<'a>(&'a self, stored: &'a Stored) -> &'a [u8] {
        let len = stored.len();
        match stored {
            Stored::Inline { bytes, .. } => &bytes[..len],
            Stored::Pooled { fragment, .. } => &self.0[class(len)].pool.bytes(fragment)[..len],
        }
    }

    #[inline]
    pub fn bytes_mut<'a>(&'a mut self, stored: &'a mut Stored) -> &'a mut [u8] {
        let len = stored.len();
        match stored {
            Stored::Inline { bytes, .. } => &mut bytes[..len],
            Stored::Pooled { fragment, .. } => {
                &mut self.0[class(len)].pool.bytes_mut(fragment)[..len]
            }
        }
    }

    #[inline]
    pub fn release(&mut self, stored: Stored) {
        if let Stored::Pooled { len, fragment } = stored {
            let class = &mut self.0[class(len as usize)];
            class.in_use -= 1;
            class.pool.release(fragment);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_of_different_sizes_share_their_memory() {
        const BURST: usize = 4 << 20;
        let mut store = Store::default();
        for len in (8..16).map(|power| 1 << power) {
            let held: Vec<_> = (0..BURST / len).map(|_| store.reserve(len)).collect();
            held.into_iter().for_each(|stored| store.release(stored));
        }
        let sizes = store
            .0
            .iter()
            .enumerate()
            .map(|(index, class)| class.peak * (SMALLEST_CLASS << index));
        assert_eq!(sizes.sum::<usize>(), BURST);
    }
}
