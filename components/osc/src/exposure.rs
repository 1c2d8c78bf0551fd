//! This process's own memory in a window.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use mica_datatype::data::Data;
use mica_datatype::{Result, error, lock};

use crate::accumulate::{self, Policy, lock::AccumulateLock};
use crate::operation::Place;
use crate::sm::SharedControl;

/// The memory that a process exposes, and what guards accumulates on it.
pub struct Exposure {
    pub rank: usize,
    pub base: usize,
    pub size: usize,
    /// The regions of a dynamic window.
    pub attached: Option<Mutex<Attached>>,
    pub policy: Policy,
    /// The window's control block, if that is in shared memory.
    pub control: Option<Arc<SharedControl>>,
    /// The accumulate lock, if there is no control block.
    pub private_lock: [AtomicU64; accumulate::lock::WORDS],
    /// Held while a get is copied to a bounce buffer.
    pub reading: Mutex<()>,
    /// Keeps memory that the window owns mapped.
    pub _owner: Box<dyn Any + Send + Sync>,
}

impl Exposure {
    /// The memory that `place` names, if all of that is in the window.
    pub fn locate<'p>(&self, place: &'p Place) -> Option<Data<'p>> {
        place.count.checked_mul(place.datatype.size())?;
        let is_inside = match &self.attached {
            Some(attached) => lock(attached).holds(place),
            None => place.is_within(self.size),
        };
        // SAFETY: it lies in the window's memory, which is valid until the window is freed.
        is_inside.then(|| unsafe { place.at(self.base) })
    }

    /// Precedes the release of any memory: another thread may still be copying for a get that its
    /// origin has completed without it.
    pub fn wait_for_readers(&self) {
        drop(lock(&self.reading));
    }

    /// The accumulate lock of `rank`. Without a control block that must be this process.
    #[inline(always)]
    pub fn accumulate_lock(&self, rank: usize) -> accumulate::Lock<'_> {
        match &self.control {
            Some(control) => control.accumulate_lock(rank),
            None => AccumulateLock(&self.private_lock),
        }
    }
}

/// The memory of a dynamic window: the end of each region by its start.
#[derive(Default)]
pub struct Attached(BTreeMap<usize, usize>);

impl Attached {
    pub fn attach(&mut self, bytes: Range<usize>) -> Result<()> {
        let last_before = self.0.range(..bytes.end).next_back();
        if last_before.is_some_and(|(_, &end)| end > bytes.start) {
            return Err(error!(
                RmaAttach,
                "the memory {bytes:#x?} overlaps some that is attached"
            ));
        }
        let end = self.0.entry(bytes.start).or_insert(bytes.end);
        *end = bytes.end.max(*end);
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<()> {
        let unknown = || error!(Base, "no memory is attached at base {start:#x}");
        self.0.remove(&start).map(drop).ok_or_else(unknown)
    }

    fn holds(&self, place: &Place) -> bool {
        if self.contains(place.span()) {
            return true;
        }
        // A datatype may pick its data from several regions.
        let mut is_inside = true;
        place.datatype.for_each_run(place.count, |offset, length| {
            let start = place.offset.saturating_add(offset);
            is_inside &= self.contains(start..start.saturating_add_unsigned(length));
        });
        is_inside
    }

    fn contains(&self, bytes: Range<isize>) -> bool {
        let (mut start, end) = (bytes.start as usize, bytes.end as usize);
        // The bytes may run on through regions that adjoin.
        while start < end {
            match self.0.range(..=start).next_back() {
                Some((_, &region_end)) if region_end > start => start = region_end,
                _ => return false,
            }
        }
        bytes.start >= 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attached_regions_may_adjoin_but_not_overlap() {
        let mut attached = Attached::default();
        for region in [100..200, 200..300, 400..500] {
            attached.attach(region).unwrap();
        }
        for overlapping in [50..101, 150..160, 299..400, 0..1000] {
            assert!(attached.attach(overlapping).is_err());
        }
        assert!(attached.contains(100..300) && attached.contains(499..500));
        assert!(!attached.contains(99..101) && !attached.contains(250..450));
        assert!(!attached.contains(-8..150));
        attached.detach(200).unwrap();
        assert!(attached.detach(200).is_err() && !attached.contains(100..201));
    }
}
