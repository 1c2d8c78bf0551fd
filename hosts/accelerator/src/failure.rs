//! Failures of copies whose callers have no way to return one.
//!
//! A device rarely fails, and then for good, as when a kernel of the program's has faulted. So a
//! call only compares a count before and after. Others that were under way fail with it, and none
//! can succeed with wrong bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use mica_framework::{Error, Result};

static COUNT: AtomicUsize = AtomicUsize::new(0);
static LAST: Mutex<Option<Error>> = Mutex::new(None);

/// Notes a failure, for [`Failures::check`].
#[cold]
pub fn record_failure(cause: Error) {
    *LAST.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
    COUNT.fetch_add(1, Relaxed);
}

/// How many copies had failed when a call began.
#[derive(Clone, Copy)]
pub struct Failures(usize);

impl Failures {
    /// The count now.
    #[inline(always)]
    pub fn so_far() -> Self {
        Self(COUNT.load(Relaxed))
    }

    /// Fails if a copy has since.
    #[inline(always)]
    pub fn check(self) -> Result<()> {
        #[cold]
        fn last() -> Result<()> {
            let last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
            last.clone().map_or(Ok(()), Err)
        }
        if COUNT.load(Relaxed) == self.0 {
            Ok(())
        } else {
            last()
        }
    }
}
