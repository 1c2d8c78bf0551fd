//! The regions of a dynamic window on one host, published in its control block.
//!
//! Each rank's table is guarded by its accumulate lock. A region that is not in it, for lack of room
//! or of a key, is reached by messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use mica_datatype::{Result, lock};
use mica_engine::{Engine, PeerId, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::accumulate::{self, Guard};
use crate::sm::SharedControl;

const ENTRY_WORDS: usize = 16;

/// One region. All zeroes is a vacant entry.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entry {
    pub start: usize,
    end: usize,
    key_length: usize,
    key: [u8; 8 * (ENTRY_WORDS - 3)],
}

impl Entry {
    pub fn key(&self) -> &[u8] {
        &self.key[..self.key_length.min(self.key.len())]
    }
}

type Words = [AtomicU64; ENTRY_WORDS];

/// The words of a table of `regions` entries, after the number that have ever been used.
pub fn words(regions: usize) -> usize {
    1 + regions * ENTRY_WORDS
}

pub struct Regions {
    pub control: Arc<SharedControl>,
    pub engine: Engine,
    pub peers: Arc<[PeerId]>,
    pub rank: usize,
    pub capacity: usize,
    /// The keys of this process's regions, by their starts.
    pub keys: Mutex<BTreeMap<usize, Vec<u8>>>,
}

impl Regions {
    /// `rank`'s count of used entries, and its entries.
    fn table(&self, rank: usize) -> Result<(Guard<'_>, &AtomicU64, &[Words])> {
        let lock = self.control.accumulate_lock(rank);
        let guard = accumulate::acquire(&lock, &self.engine, &self.peers, self.rank)?;
        let words = &self.control.extra(rank)[self.peers.len()..][..words(self.capacity)];
        Ok((guard, &words[0], words[1..].as_chunks().0))
    }

    /// # Safety
    /// The bytes stay valid until they are withdrawn or deregistered.
    pub unsafe fn publish(&self, bytes: Range<usize>) -> Result<()> {
        let mut keys = lock(&self.keys);
        if bytes.is_empty() || keys.len() >= self.capacity {
            return Ok(());
        }
        let start = std::ptr::with_exposed_provenance(bytes.start);
        // SAFETY: the key is kept, and deregistered before the bytes go.
        let Ok(key) = (unsafe { self.engine.register(Span::new(start, bytes.len())) }) else {
            return Ok(());
        };
        let mut entry = Entry {
            start: bytes.start,
            end: bytes.end,
            key_length: key.len(),
            key: [0; _],
        };
        let fits = entry
            .key
            .get_mut(..key.len())
            .map(|room| room.copy_from_slice(&key));
        keys.insert(bytes.start, key);
        let (_guard, used, entries) = self.table(self.rank)?;
        let vacant = entries.iter().position(|it| it[1].load(Relaxed) == 0);
        if let Some(index) = fits.and(vacant) {
            let values: [u64; ENTRY_WORDS] = transmute!(entry);
            (entries[index].iter().zip(values))
                .for_each(|(word, value)| word.store(value, Relaxed));
            used.fetch_max(index as u64 + 1, Relaxed);
        }
        Ok(())
    }

    pub fn withdraw(&self, start: usize) -> Result<()> {
        let Some(key) = lock(&self.keys).remove(&start) else {
            return Ok(());
        };
        let table = self.table(self.rank).map(|(_guard, used, entries)| {
            let used = entries.iter().take(used.load(Relaxed) as usize);
            let its = used.filter(|it| it[0].load(Relaxed) == start as u64);
            its.flatten().for_each(|word| word.store(0, Relaxed));
        });
        self.engine.deregister(&key);
        table
    }

    pub fn deregister_all(&self) {
        let keys = std::mem::take(&mut *lock(&self.keys));
        keys.values().for_each(|key| self.engine.deregister(key));
    }

    /// The region of `rank` that holds all of `bytes`.
    pub fn find(&self, rank: usize, bytes: Range<isize>) -> Result<Option<Entry>> {
        let (_guard, used, entries) = self.table(rank)?;
        let bound = |word: &AtomicU64| word.load(Relaxed) as isize;
        let holds = |it: &&Words| bound(&it[0]) <= bytes.start && bytes.end <= bound(&it[1]);
        let found = entries.iter().take(used.load(Relaxed) as usize).find(holds);
        Ok(found.map(|words| transmute!(words.each_ref().map(|it| it.load(Relaxed)))))
    }
}
