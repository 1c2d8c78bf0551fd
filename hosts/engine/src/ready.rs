//! The ready queue: work that has been woken, and waits for a thread to run it.
//!
//! Waking takes no lock and allocates nothing, so a completion can do it from inside the mtl.

use std::cell::UnsafeCell;
use std::ptr;
use std::sync::Arc;

use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, AtomicU8};

/// The entry is in the queue, or goes there when its present run ends.
const WOKEN: u8 = 1;
/// One thread has the work to itself.
const RUNNING: u8 = 2;
/// The work has ended, or has been cancelled.
const ENDED: u8 = 4;

/// Work `W` that runs once after any number of wakes, and never on two threads at a time.
#[repr(C)]
pub struct Entry<H, W> {
    /// First, so that a pointer to the entry is one to the header.
    pub header: H,
    state: AtomicU8,
    next: AtomicPtr<Self>,
    work: UnsafeCell<Option<W>>,
}

// SAFETY: only the thread that sets `RUNNING` or `ENDED` while both are clear reaches the work.
unsafe impl<H: Sync, W: Send> Sync for Entry<H, W> {}

impl<H, W> Entry<H, W> {
    /// An entry that waits to be woken.
    pub fn new(header: H, work: W) -> Arc<Self> {
        Self::in_state(0, header, work)
    }

    fn in_state(state: u8, header: H, work: W) -> Arc<Self> {
        Arc::new(Self {
            header,
            state: AtomicU8::new(state),
            next: AtomicPtr::new(ptr::null_mut()),
            work: UnsafeCell::new(Some(work)),
        })
    }

    /// Ends the entry, and gives its work unless a run has that. The run then gives it.
    pub fn cancel(&self) -> Option<W> {
        let is_ours = self.state.fetch_or(ENDED, AcqRel) & (RUNNING | ENDED) == 0;
        // SAFETY: no run is under way, and none begins after `ENDED`.
        is_ours.then(|| unsafe { (*self.work.get()).take() })?
    }
}

/// The right to run an entry once.
pub struct Turn<H, W>(Arc<Entry<H, W>>);

impl<H, W> Turn<H, W> {
    /// A new entry, whose first run is the caller's.
    pub fn first(header: H, work: W) -> Self {
        Self(Entry::in_state(WOKEN, header, work))
    }

    /// Runs `step`, which says whether the work has ended. Gives the work if so, or if it was
    /// cancelled meanwhile. An entry that is woken during the step goes to `queue`.
    pub fn run(
        self,
        queue: &Queue<H, W>,
        step: impl FnOnce(&Arc<Entry<H, W>>, &mut W) -> bool,
    ) -> Option<W> {
        let entry = self.0;
        if entry.state.fetch_xor(WOKEN | RUNNING, AcqRel) & ENDED != 0 {
            return None;
        }
        // SAFETY: this thread has set `RUNNING`, and makes no use of the work after clearing it.
        let work = unsafe { &mut *entry.work.get() };
        if step(&entry, work.as_mut()?) {
            // `RUNNING` stays, so nothing queues it or takes the work again.
            return work.take();
        }
        let suspend = |state| (state & ENDED == 0).then_some(state & !RUNNING);
        match entry.state.fetch_update(AcqRel, Acquire, suspend) {
            Err(_) => return work.take(),
            Ok(state) if state & WOKEN != 0 => queue.push(entry),
            Ok(_) => {}
        }
        None
    }
}

/// The entries that are woken: a stack, from which a thread takes all at once.
pub struct Queue<H, W>(AtomicPtr<Entry<H, W>>);

impl<H, W> Default for Queue<H, W> {
    fn default() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }
}

impl<H, W> Queue<H, W> {
    /// Whether no entry waits for a thread.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Has the entry run once more. Says whether that took queueing it.
    pub fn wake(&self, entry: &Arc<Entry<H, W>>) -> bool {
        let was_idle = entry.state.fetch_or(WOKEN, AcqRel) == 0;
        if was_idle {
            self.push(entry.clone());
        }
        was_idle
    }

    fn push(&self, entry: Arc<Entry<H, W>>) {
        let entry = Arc::into_raw(entry).cast_mut();
        let link = |head| {
            // SAFETY: the reference that `into_raw` kept is this thread's until the exchange.
            unsafe { &(*entry).next }.store(head, Relaxed);
            Some(entry)
        };
        let _ = self.0.fetch_update(Release, Relaxed, link);
    }

    /// Empties the queue. The turns come in the order of their wakes; one that is not taken leaks.
    pub fn take(&self) -> impl Iterator<Item = Turn<H, W>> + use<H, W> {
        let (mut newest, mut oldest) = (self.0.swap(ptr::null_mut(), Acquire), ptr::null_mut());
        // SAFETY: the list holds a reference to each entry, and is now this thread's alone.
        while let Some(entry) = unsafe { newest.as_ref() } {
            let next = entry.next.load(Relaxed);
            entry.next.store(oldest, Relaxed);
            (oldest, newest) = (newest, next);
        }
        std::iter::from_fn(move || {
            // SAFETY: this takes over the reference that `push` left in the list.
            let entry = (!oldest.is_null()).then(|| unsafe { Arc::from_raw(oldest) })?;
            oldest = entry.next.load(Relaxed);
            Some(Turn(entry))
        })
    }
}
