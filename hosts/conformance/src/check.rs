//! One experiment, and one process's part in it.

use std::time::Duration;

use mica_registry::{Manifest, Registry};

use crate::outcome::{Checked, Outcome, Stop, report};
use crate::rig::Rig;
use crate::watchdog;

/// One experiment on a component.
#[derive(Clone, Copy)]
pub struct Check {
    /// One word, unique in its suite.
    pub name: &'static str,
    /// What it tries.
    pub purpose: &'static str,
    body: fn(&Rig) -> Checked,
}

impl Check {
    pub(crate) const fn new(
        name: &'static str,
        purpose: &'static str,
        body: fn(&Rig) -> Checked,
    ) -> Self {
        Self {
            name,
            purpose,
            body,
        }
    }

    /// Plays process `rank`'s part, and ends the process. `registry` must select the component.
    /// `patience` is how long anything that should happen at once may take.
    pub fn perform(
        &self,
        registry: Registry,
        manifest: Manifest,
        rank: u32,
        patience: Duration,
    ) -> ! {
        watchdog::start(patience);
        let result = Rig::join(registry, manifest, rank, patience).and_then(|rig| {
            (self.body)(&rig).map_err(|stop| match stop {
                Stop::Ended(Outcome::Broken(rule, _))
                    if !rule.is_fatal() && rig.peer_has_left() =>
                {
                    Stop::Abandoned
                }
                stop => stop,
            })
        });
        match result {
            Ok(()) => report(Some(Outcome::Passed)),
            Err(Stop::Ended(outcome)) => report(Some(outcome)),
            Err(Stop::Abandoned) => report(None),
        }
    }
}
