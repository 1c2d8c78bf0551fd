//! The way from a btl back up to its mtl.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{ROption, RResult, RSlice};
use abi_stable::{RMut, StableAbi, sabi_trait};

use crate::btl::{Header, Receiver};
use crate::{Error, PeerId, Result, Span, UninitSlice};

#[sabi_trait]
pub trait RawInbox {
    fn deliver(&mut self, from: PeerId, header: Header, payload: RSlice<'_, u8>);
    fn lost(&mut self, peer: PeerId, cause: Error);
    fn interrupted(&mut self, peer: PeerId, cause: Error);
    fn landing(&mut self, from: PeerId, header: Header, len: usize) -> ROption<Span>;
    fn landed(&mut self, from: PeerId, header: Header, len: usize);
    #[sabi(last_prefix_field)]
    fn transferred(&mut self, token: u64, outcome: RResult<(), Error>);
}

/// Holds a receiver's panic until the btl has returned.
struct Guarded<'a, R> {
    receiver: &'a mut R,
    panic: Option<Box<dyn Any + Send>>,
}

impl<R> Guarded<'_, R> {
    #[inline(always)]
    fn call<'a, T>(&'a mut self, work: impl FnOnce(&'a mut R) -> T) -> Option<T> {
        let receiver = &mut *self.receiver;
        catch_unwind(AssertUnwindSafe(move || work(receiver)))
            .map_err(|panic| self.panic = Some(panic))
            .ok()
    }
}

impl<R: Receiver> RawInbox for Guarded<'_, R> {
    #[inline]
    fn deliver(&mut self, from: PeerId, header: Header, payload: RSlice<'_, u8>) {
        self.call(|receiver| receiver.deliver(from, header, payload.as_slice()));
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        self.call(|receiver| receiver.lost(peer, cause));
    }

    fn interrupted(&mut self, peer: PeerId, cause: Error) {
        self.call(|receiver| receiver.interrupted(peer, cause));
    }

    fn landing(&mut self, from: PeerId, header: Header, len: usize) -> ROption<Span> {
        self.call(|receiver| receiver.landing(from, header, len))
            .flatten()
            .map(|place| Span::at(place.as_mut_ptr(), place.len()))
            .into()
    }

    fn landed(&mut self, from: PeerId, header: Header, len: usize) {
        self.call(|receiver| receiver.landed(from, header, len));
    }

    fn transferred(&mut self, token: u64, outcome: RResult<(), Error>) {
        self.call(|receiver| receiver.transferred(token, outcome.into()));
    }
}

/// Where a btl puts what has arrived, and its news.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct Inbox<'a>(RawInbox_TO<'a, RMut<'a, ()>>);

impl Inbox<'_> {
    /// Runs `work` with an inbox that leads to `receiver`.
    #[inline]
    pub fn with<T>(receiver: &mut impl Receiver, work: impl FnOnce(&mut Inbox<'_>) -> T) -> T {
        let mut guarded = Guarded {
            receiver,
            panic: None,
        };
        let result = work(&mut Inbox(RawInbox_TO::from_ptr(&mut guarded, TD_Opaque)));
        if let Some(panic) = guarded.panic {
            resume_unwind(panic);
        }
        result
    }

    /// A fragment has arrived. It is consumed by the time that this returns.
    #[inline]
    pub fn deliver(&mut self, from: PeerId, header: Header, payload: &[u8]) {
        self.0.deliver(from, header, payload.into());
    }

    /// This module has no way to `peer` any more, and has stopped trying. Deliver all that the
    /// peer sent first. The cause has the kind `PeerLost` if the peer itself is known to be gone.
    /// A module that would try again on a later `send` follows this with
    /// [`interrupted`](Self::interrupted), and reports no further loss until it has taken a fragment.
    pub fn lost(&mut self, peer: PeerId, cause: Error) {
        self.0.lost(peer, cause);
    }

    /// The link to `peer` broke, and fragments that were sent on it may be missing. The mtl sends
    /// them again, here or on another module; the next `send` here should make a new link.
    pub fn interrupted(&mut self, peer: PeerId, cause: Error) {
        self.0.interrupted(peer, cause);
    }

    /// The final place of a payload of `len` bytes, for a btl that can read straight into it.
    ///
    /// Ask again before each part, and call [`landed`](Self::landed) after the last. If the first
    /// answer is `None`, use `deliver`; if a later one is, discard the rest of the payload.
    pub fn landing(
        &mut self,
        from: PeerId,
        header: Header,
        len: usize,
    ) -> Option<&mut UninitSlice> {
        let place = self.0.landing(from, header, len).into_option()?;
        let start = std::ptr::with_exposed_provenance_mut(place.address());
        // SAFETY: the receiver has lent these bytes until its next call, which this borrow bars.
        Some(unsafe { UninitSlice::from_raw_parts_mut(start, place.len()) })
    }

    /// The whole payload is in its [`landing`](Self::landing).
    pub fn landed(&mut self, from: PeerId, header: Header, len: usize) {
        self.0.landed(from, header, len);
    }

    /// A pending put or get has ended, and the device has let go of its memory. Report each of a
    /// peer's before reporting the peer lost.
    pub fn transferred(&mut self, token: u64, outcome: Result<()>) {
        self.0.transferred(token, outcome.into());
    }
}
