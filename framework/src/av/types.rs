//! The values that pass between an av and its user.

use abi_stable::StableAbi;

/// Stands for an address, until that has been removed as often as it was inserted.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct Handle(pub u64);

/// What the user of a vector asks for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Says what the vector is for. Processes that share a vector give the same name.
    pub name: String,
    /// The length of every address, in bytes.
    pub address_len: usize,
    /// How many addresses to expect; 0 for the default. The vector grows past it.
    pub capacity: usize,
    /// Whether [`Av::find`](super::Av::find) will be used, so that its index is worth building from the start.
    pub reverse: bool,
    /// Attach to a vector that another process on this host fills. Not every av can.
    pub read_only: bool,
}

impl Options {
    /// A vector of one's own, for addresses of `address_len` bytes.
    pub fn new(name: &str, address_len: usize) -> Self {
        Self {
            name: name.to_owned(),
            address_len,
            ..Self::default()
        }
    }
}
