//! Operations whose bytes lie in one piece, as a fabric's library needs them.

use std::ops::Deref;

use crate::mtl::{Envelope, Incoming, Outgoing};
use crate::{Error, Span};

/// What a failed operation leaves behind, and a device may still read or write.
pub struct Remains {
    _bytes: Vec<u8>,
}

impl Remains {
    /// Those of an operation that had no bytes of its own.
    pub const NONE: Self = Self { _bytes: Vec::new() };
}

/// A send, with a packed copy of its message if the caller's is not contiguous.
pub struct FlatSend {
    handle: Outgoing,
    packed: Vec<u8>,
}

impl FlatSend {
    /// Packs the message, if it needs that.
    #[inline]
    pub fn new(handle: Outgoing) -> Self {
        let mut packed = Vec::new();
        if handle.bytes().is_none() {
            packed = vec![0; handle.size()];
            handle.read(0, &mut packed);
        }
        Self { handle, packed }
    }

    /// The message. It stays where it is when `self` moves.
    #[inline]
    pub fn message(&self) -> &[u8] {
        self.handle.bytes().unwrap_or(&self.packed)
    }

    /// Gives the handle back, once no device has the message.
    #[inline]
    pub fn into_handle(self) -> Outgoing {
        self.handle
    }

    /// Fails the send while a device may still have the message.
    pub fn abandon(self, cause: Error) -> Remains {
        self.handle.fail(cause);
        Remains {
            _bytes: self.packed,
        }
    }
}

impl Deref for FlatSend {
    type Target = Outgoing;

    #[inline]
    fn deref(&self) -> &Outgoing {
        &self.handle
    }
}

/// A receive, with a place for its message to land if the caller's buffer is not contiguous.
pub struct FlatReceive {
    handle: Incoming,
    landing: Vec<u8>,
}

impl FlatReceive {
    /// Makes that place, if the receive needs one.
    #[inline]
    pub fn new(mut handle: Incoming) -> Self {
        let landing = match handle.bytes_mut() {
            Some(_) => Vec::new(),
            None => vec![0; handle.size()],
        };
        Self { handle, landing }
    }

    /// Where a device is to write. It stays where it is when `self` moves.
    ///
    /// # Safety
    /// Every use of the span must end before `self`, or its [`Remains`], is dropped.
    #[inline]
    pub unsafe fn span(&mut self) -> Span {
        let bytes = self
            .handle
            .bytes_mut()
            .unwrap_or(self.landing[..].as_mut().into());
        Span::at(bytes.as_mut_ptr(), bytes.len())
    }

    /// A device has written the `message` of `len` bytes, or as much of it as fits.
    #[inline]
    pub fn complete(mut self, message: Envelope, len: usize) {
        if !self.landing.is_empty() {
            let landed = len.min(self.landing.len());
            self.handle.write(0, &self.landing[..landed]);
        }
        self.handle.complete(message.peer, message.tag, len);
    }

    /// Gives the handle back, once no device has the buffer.
    pub fn into_handle(self) -> Incoming {
        self.handle
    }

    /// Fails the receive while a device may still have the buffer.
    pub fn abandon(self, cause: Error) -> Remains {
        self.handle.fail(cause);
        Remains {
            _bytes: self.landing,
        }
    }
}

impl Deref for FlatReceive {
    type Target = Incoming;

    #[inline]
    fn deref(&self) -> &Incoming {
        &self.handle
    }
}
