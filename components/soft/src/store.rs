//! Copies of payloads, in pools of each power of two, so that holding one does not allocate.

use mica_framework::pool::{Fragment, Limits, Pool};

const INLINE: usize = 16;
const SMALLEST_CLASS: usize = 32;
/// How much a pool grows by, unless one fragment is more.
const GROWTH: usize = 16 << 10;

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
pub struct Store(Vec<Pool>);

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
        while self.0.len() <= class(len) {
            let size = SMALLEST_CLASS << self.0.len();
            let step = (GROWTH / size).max(1) as u32;
            self.0.push(Pool::new(
                size,
                Limits {
                    free_list_num: step,
                    free_list_inc: step,
                    free_list_max: -1,
                },
            ));
        }
        let fragment = self.0[class(len)]
            .take()
            .ok()
            .flatten()
            .expect("a heap pool without a cap never refuses");
        Stored::Pooled {
            len: len as u32,
            fragment,
        }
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
            Stored::Pooled { fragment, .. } => &self.0[class(len)].bytes(fragment)[..len],
        }
    }

    #[inline]
    pub fn bytes_mut<'a>(&'a mut self, stored: &'a mut Stored) -> &'a mut [u8] {
        let len = stored.len();
        match stored {
            Stored::Inline { bytes, .. } => &mut bytes[..len],
            Stored::Pooled { fragment, .. } => &mut self.0[class(len)].bytes_mut(fragment)[..len],
        }
    }

    #[inline]
    pub fn release(&mut self, stored: Stored) {
        if let Stored::Pooled { len, fragment } = stored {
            self.0[class(len as usize)].release(fragment);
        }
    }
}
