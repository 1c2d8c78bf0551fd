//! The built-in fifos, which are two designs on one `ring`.
//!
//! | Fifo | Design |
//! | --- | --- |
//! | [`Polled`] | The ring alone: no fence, no clock, and no memory that both sides write |
//! | [`Blocking`] | The ring with wait flags, so that either end can sleep, and with `ping_pong` buffers, in which a pair of fifos answers a message in the cache lines that it came in |

mod blocking;
mod flag;
mod memory;
mod ping_pong;
mod polled;
mod ring;
#[cfg(test)]
mod tests;

pub use blocking::{Blocking, BlockingConfig};
pub use polled::{Polled, PolledConfig};

mica_framework::builtin_fifo!(
    Blocking,
    name = "blocking",
    priority = 50,
    summary = "A polled ring whose ends can sleep and wake each other"
);
mica_framework::builtin_fifo!(
    Polled,
    name = "polled",
    priority = 40,
    summary = "A polled ring with no wake-up"
);
