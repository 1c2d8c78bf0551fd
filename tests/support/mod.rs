//! The harness for whole-job tests.
//!
//! ```ignore
//! // A C program from tests/programs, built with `mica cc`.
//! let outcome = job(4).mca("btl", "tcp").c("exchange").args(["--seed", "7"]).succeeds();
//! assert!(outcome.stdout.contains("ok"));
//!
//! // Rust code as the ranks. It captures nothing; pass values with `env`.
//! job(2).rust(|| assert!(std::env::var("PMI_RANK").is_ok())).succeeds();
//!
//! // In a network namespace that has only loopback.
//! let Some(network) = Namespace::new() else { return };
//! job(2).c("exchange").within(&network).succeeds();
//! ```

#![allow(
    dead_code,
    unused_imports,
    reason = "each topic uses a part of the harness"
)]

mod cluster;
mod namespace;
mod needs;
mod programs;
mod run;

pub use cluster::Cluster;
pub use namespace::Namespace;
pub use needs::{hydra, need_program, skip, skip_unpackaged};
pub use programs::{c_program, c_source, repository};
pub use run::{MICA, Outcome, Run, Running, job, mica};
