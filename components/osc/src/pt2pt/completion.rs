//! The end of an outstanding request, which a thread or a task can wait for.

use std::sync::{Arc, OnceLock};

use mica_datatype::{Result, error};
use mica_engine::Event;

#[derive(Default)]
struct State {
    outcome: OnceLock<Result<()>>,
    event: Event,
}

/// Tells when an RMA operation is complete at its origin.
#[derive(Clone)]
pub struct Completion(Arc<State>);

/// The other end of a [`Completion`]. Dropping it fails that.
pub struct Completer(Arc<State>);

impl Completion {
    pub(crate) fn new() -> (Self, Completer) {
        let state = Arc::<State>::default();
        (Self(state.clone()), Completer(state))
    }

    pub(crate) fn outcome(&self) -> Option<&Result<()>> {
        self.0.outcome.get()
    }

    /// Ends with the operation. Only that wakes it.
    pub async fn wait(self) -> Result<()> {
        self.0.event.until(|| self.outcome().is_some()).await;
        self.0.outcome.wait().clone()
    }
}

impl Completer {
    pub fn finish(self, outcome: Result<()>) {
        self.0.outcome.get_or_init(|| outcome);
    }
}

impl Drop for Completer {
    fn drop(&mut self) {
        let closed = || {
            Err(error!(
                Other,
                "Mica was shut down before the operation completed"
            ))
        };
        self.0.outcome.get_or_init(closed);
        self.0.event.notify();
    }
}
