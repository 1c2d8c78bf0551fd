//! A payload that is written only once a btl has found room for it.

use abi_stable::StableAbi;

use crate::operation::Outgoing;

/// Part of a message whose bytes are not contiguous. See [`Btl::send_packed`](crate::btl::Btl::send_packed).
#[repr(C)]
#[derive(StableAbi)]
pub struct Packer<'a> {
    send: &'a Outgoing,
    offset: usize,
    len: usize,
}

impl<'a> Packer<'a> {
    /// The `len` bytes of a send from `offset`.
    #[inline]
    pub fn new(send: &'a Outgoing, offset: usize, len: usize) -> Self {
        Self { send, offset, len }
    }

    /// The number of bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Writes the bytes to the start of `into`. Panics if that is shorter.
    #[inline]
    pub fn pack(&self, into: &mut [u8]) {
        self.send.read(self.offset, &mut into[..self.len]);
    }
}
