//! The suites behind `mica plugin check`, one for each plugin interface.
//!
//! A suite is a list of [`Check`]s, which size and skip themselves by what the component claims.
//! Each check runs in fresh processes, so that a crash or a hang is a finding like any other:
//! [`Check::supervise`] starts them, and each of them calls [`Check::perform`]. A btl or an mtl
//! gets two, which form a job on this host and keep in step over a socket of their own.

mod av;
mod btl;
mod check;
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

use mica_registry::Framework;

pub use self::check::Check;
pub use self::outcome::{Outcome, Rule};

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

/// The guide's code is compiled and run with this crate's tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/plugins.md")]
struct Guide;
