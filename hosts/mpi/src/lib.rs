//! Message passing between the processes of a parallel program.

pub mod datatype;
mod error;
pub mod group;
mod info;
pub mod raw;
mod status;

pub use datatype::{Datatype, Predefined};
pub use error::{Error, ErrorClass, Result};
pub use group::Group;
pub use info::Info;
pub use status::Status;

/// A process's position in a group or communicator, from 0.
pub type Rank = i32;
/// The label by which a receive picks a message, from 0 to [`TAG_UPPER_BOUND`].
pub type Tag = i32;

/// As a source: a message from any rank matches.
pub const ANY_SOURCE: Rank = -1;
/// As the tag of a receive or probe: a message with any tag matches.
pub const ANY_TAG: Tag = -2;
/// As a source or destination: nobody. The call succeeds at once and moves nothing.
pub const PROC_NULL: Rank = -3;
/// As the root of a collective on an intercommunicator: the calling process.
pub const ROOT: Rank = -4;
/// The largest tag.
pub const TAG_UPPER_BOUND: Tag = (1 << 30) - 1;

/// Locks a mutex whose data stays consistent even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
