//! The host's side of a collective call.

use crate::Result;

/// What a host does for one rank's part in one call, behind [`Comm`](super::Comm) and [`Op`](super::Op).
///
/// A transfer has a number, and memory of the host's. So a coll that leaks or drops one cannot
/// leave the host writing to freed memory.
pub trait Services: Sync {
    /// Starts to send `bytes`, which may be gone once this returns.
    fn send(&self, to: usize, bytes: &[u8]) -> Result<u64>;

    /// Starts to receive a message of `len` bytes.
    fn receive(&self, from: usize, len: usize) -> Result<u64>;

    /// How a transfer has ended, once it has. A receive then fills `into`.
    fn finish(&self, transfer: u64, into: &mut [u8]) -> Option<Result<()>>;

    /// See [`Op::item_size`](super::Op::item_size).
    fn item_size(&self) -> usize;

    /// See [`Op::combine`](super::Op::combine). Both operands have the same whole number of items.
    fn combine(&self, left: &[u8], right: &mut [u8]) -> Result<()>;
}
