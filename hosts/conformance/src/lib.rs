//! The suites that every btl, mtl, av and fifo must pass, behind `mica plugin check`.
//!
//! A suite is a list of [`Check`]s, which size and skip themselves by what the component claims.
//! Each check runs in fresh processes, so that a crash or a hang is a finding like any other:
//! [`Check::supervise`] starts them, and each of them calls [`Check::perform`]. A btl or an mtl
//! gets two, which form a job on this host and keep in step over a socket of their own.

mod av;
mod btl;
mod coll;
mod driver;
mod fifo;
mod mtl;
mod outcome;
mod pair;
mod pattern;
mod rig;
mod supervisor;
mod watchdog;

use std::time::Duration;

use mica_registry::{Framework, Manifest, Reach, Registry};

use self::outcome::{Checked, Stop};
pub use self::outcome::{Outcome, Rule};
use self::rig::Rig;

/// One experiment on a component.
#[derive(Clone, Copy)]
pub struct Check {
    /// One word, unique in its suite.
    pub name: &'static str,
    /// What it tries.
    pub purpose: &'static str,
    body: fn(&Rig) -> Checked,
}

/// A framework's checks, the simplest first.
pub fn suite(framework: Framework) -> &'static [Check] {
    match framework {
        Framework::BTL | Framework::LAYER => btl::SUITE,
        Framework::MTL => mtl::SUITE,
        Framework::COLL => coll::SUITE,
        Framework::AV => av::SUITE,
        Framework::FIFO => fifo::SUITE,
        _ => &[],
    }
}

/// How many processes take part in each check of a component.
fn processes(manifest: &Manifest) -> u32 {
    match manifest.framework {
        Framework::BTL | Framework::LAYER | Framework::MTL if manifest.reach != Reach::Process => 2,
        _ => 1,
    }
}

impl Check {
    const fn new(name: &'static str, purpose: &'static str, body: fn(&Rig) -> Checked) -> Self {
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
            Ok(()) => supervisor::report(Some(Outcome::Passed)),
            Err(Stop::Ended(outcome)) => supervisor::report(Some(outcome)),
            Err(Stop::Abandoned) => supervisor::report(None),
        }
    }
}

/// The guide's code is compiled and run with this crate's tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/plugins.md")]
struct Guide;
