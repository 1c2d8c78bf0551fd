//! A module's address, and the parts of a slot in the aperture.

use mica_framework::fifo::CREDITS_SIZE;
use mica_framework::kit::fd_passing::ADDRESS_LEN;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Address {
    /// For ranks on the same host.
    pub listener: [u8; ADDRESS_LEN],
    /// Drawn afresh for each job, and written into the aperture; 0 without an aperture.
    pub epoch: u64,
    pub local_rank: u32,
    /// The size of a fifo's entries in the aperture.
    pub ring_size: u32,
}

// A slot holds all that one rank writes for one rank across the aperture. These are its offsets.

/// The writer's [`Address::epoch`]. Finding it there shows that the aperture leads to the writer.
pub const EPOCH: usize = 0;
/// The writer's name, once it has connected.
pub const NAME: usize = 8;
/// Two words of proof, over the reader's epoch, so no earlier job and no noise can have left it.
pub const PROOF: usize = 16;
/// Counts the writer's seconds, and ends as [`CLOSED`].
pub const PULSE: usize = 32;
/// The size of the words above.
pub const HELLO_SIZE: usize = 64;
/// Credits for the fifo that runs the other way.
pub const CREDITS: usize = 256;
/// The entries of the fifo from writer to reader, which fill the rest.
pub const ENTRIES: usize = CREDITS + CREDITS_SIZE;

pub const CLOSED: u64 = u64::MAX;
/// Keeps this protocol's proofs apart from others.
pub const PURPOSE: [u8; 8] = *b"pcie win";
