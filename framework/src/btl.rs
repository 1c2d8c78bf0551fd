//! The byte transfer layer: reliable fragments to a peer, in order for each module.
//!
//! # Life cycle
//!
//! 1. [`Btl::open`] makes the modules, often one. The host publishes each one's
//!    [`address`](Btl::address). No peer is known yet, and neither is the job's secret.
//! 2. Before its first send to a peer, the host calls [`connect`](Btl::connect). Fragments also
//!    arrive from peers that were never connected: a sender gives its
//!    [name](crate::JobInfo::name) and a [proof](Host::proof), so it never waits for the receiver.
//! 3. [`send`](Btl::send) takes a whole fragment or none of it. [`progress`](Btl::progress) hands
//!    what has arrived, and news of failures, to an [`Inbox`].
//! 4. When nothing has happened for a while, the host calls [`before_sleep`](Btl::before_sleep),
//!    sleeps, and calls [`after_sleep`](Btl::after_sleep).
//! 5. Dropping the module closes it, and its peers learn that it is lost.
//!
//! Matching, large messages, striping and recovery from a broken link are the mtl's work.

use abi_stable::StableAbi;

use crate::abi::Growable;
pub use crate::abi::btl::Module;
pub use crate::abi::inbox::Inbox;
pub use crate::atomic::{Atomic, AtomicOp};
pub use crate::packer::Packer;
use crate::{Counter, Error, Host, Params, Peer, PeerId, Result, Span, UninitSlice, WaitSet};

/// Everything that a btl's author needs.
pub mod prelude {
    pub use super::{Btl, Caps, Header, Inbox, Sent};
    pub use crate::prelude::*;
}

/// The two words in front of every payload. They mean nothing to the btl.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Header(pub u64, pub u64);

impl Header {
    /// The size on the wire.
    pub const SIZE: usize = 16;

    /// The form for the wire, little-endian.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        (u128::from(self.0) | u128::from(self.1) << 64).to_le_bytes()
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    #[inline]
    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self(both as u64, (both >> 64) as u64)
    }
}

/// What a module can do, and how it ranks beside others of equal exclusivity.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi, Growable)]
#[growable(bytes = 128)]
pub struct Caps {
    /// The largest payload of one fragment; at least [`Caps::LEAST_PAYLOAD`].
    pub max_payload: usize,
    /// The largest message to send before the receiver has asked for it. One that is larger than
    /// `max_payload` goes in pieces.
    pub eager_limit: usize,
    /// Small messages take the module with the lowest latency. In microseconds.
    pub latency: u32,
    /// Large messages are striped in proportion to this. In Mbit/s.
    pub bandwidth: u32,
    /// The module may report [`Inbox::interrupted`], so the mtl keeps what is unconfirmed.
    pub interruptible: bool,
    /// The module has timers or queues of its own, so it needs `progress` while the program is
    /// outside Mica.
    pub background: bool,
    /// The size from which [`Btl::put`] and [`Btl::get`] are worth trying; 0 if it has neither.
    pub direct_from: usize,
    /// Put and get use the caller's CPU, so fragments may be faster, and the mtl measures both.
    pub direct_uses_cpu: bool,
}

impl Caps {
    /// The mtl's control messages must fit one fragment.
    pub const LEAST_PAYLOAD: usize = 64;

    /// A module that sends fragments of up to `max_payload` bytes, and nothing more.
    pub fn send_up_to(max_payload: usize) -> Self {
        Self {
            max_payload,
            eager_limit: max_payload,
            latency: 100,
            bandwidth: 100,
            interruptible: false,
            background: false,
            direct_from: 0,
            direct_uses_cpu: false,
        }
    }
}

/// The answer to [`Btl::send`]. Failures are reported by `progress`; until then, answer `Full`.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[must_use]
pub enum Sent {
    /// The module has the fragment, and the caller's memory is free.
    Yes,
    /// No room: try again after `progress`. `before_sleep` must arrange to wake when there is.
    Full,
    /// Like `Full`, but the link is not up yet, so another module may be the better way.
    Connecting,
}

/// What may be done to registered memory.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub enum Access {
    /// It is the source of this side's put or of a peer's get, and may be constant.
    Read,
    /// It may also be written. A module that cannot promise that refuses it.
    ReadWrite,
}

/// Memory that a module has made ready for put and get.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi, Growable)]
#[growable(bytes = 32)]
pub struct Registration {
    /// Names it to the module that made it.
    pub handle: u64,
    /// Names it to a peer.
    pub key: u64,
}

/// One put or get. Nothing in it keeps its memory alive, so starting one is `unsafe`:
///
/// ```compile_fail,E0133
/// use mica_framework::btl::{Module, Transfer};
/// fn replay(module: &mut Module, peer: mica_framework::PeerId, stale: Transfer) {
///     module.get(peer, &stale).ok();
/// }
/// ```
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi, Growable)]
#[growable(bytes = 96)]
pub struct Transfer {
    /// The memory on this side, and the number of bytes, which may pass 4 GiB.
    pub local: Span,
    /// The [`Registration::handle`] that covers `local`.
    pub handle: u64,
    /// The address in the peer.
    pub remote_address: u64,
    /// The peer's [`Registration::key`] that covers it.
    pub remote_key: u64,
    /// Comes back in [`Inbox::transferred`].
    pub token: u64,
}

/// The answer to [`Btl::put`] or [`Btl::get`].
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[must_use]
pub enum Started {
    /// The bytes are in place already.
    Done,
    /// [`Inbox::transferred`] will say when they are, or that they will not be.
    Pending,
    /// No room: try again after `progress`.
    Full,
}

/// One way to move bytes between processes. See the [module's documentation](self).
pub trait Btl: Send + Sized + 'static {
    /// The component's parameters.
    type Params: Params;

    /// Makes the modules. Answer [`Error::unavailable`] where this machine lacks what they need.
    fn open(params: &Self::Params, host: &Host) -> Result<Vec<Self>>;

    /// What this module can do. It is asked once.
    fn caps(&self) -> Caps;

    /// What a peer needs to connect to this module. Keep it short.
    fn address(&self) -> Vec<u8>;

    /// Prepares to send to `peer`, without waiting for it. `addresses` has one entry for each of
    /// the peer's modules. Answer [`Error::unreachable`], with the reason, if this module has no
    /// way there. It is called at most once for a peer.
    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()>;

    /// Sends one fragment to a connected peer.
    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent;

    /// Does the work that is ready, a bounded amount, and returns how many things happened: any
    /// change at all counts, room to send included. An error closes the module for all peers.
    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize>;

    /// Like [`progress`](Self::progress), for a caller that will call again at once until something
    /// happens. Only here may a module look several times, or pause, for a fraction of a microsecond.
    #[inline(always)]
    fn spin(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        self.progress(inbox)
    }

    /// Says what should end the coming sleep. Other calls may come before `after_sleep`.
    fn before_sleep(&mut self, wait: &mut WaitSet);

    /// The sleep has ended, so descriptors are worth a look at the next `progress`.
    fn after_sleep(&mut self) {}

    /// Drops all that is left of a lost peer. Its id is never named again, and
    /// [`Host::identify`] no longer knows it.
    fn forget(&mut self, _peer: PeerId) {}

    /// What the module runs on, in a few words for `mica info`.
    fn describe(&self) -> String {
        String::new()
    }

    /// Makes memory ready for put and get, by this side or by a peer.
    fn register(&mut self, _memory: Span, _access: Access) -> Result<Registration> {
        Err(Error::unsupported("registering memory"))
    }

    /// Undoes [`register`](Self::register).
    fn deregister(&mut self, _handle: u64) {}

    /// Writes to a connected peer's memory. After an error the mtl sends fragments instead.
    fn put(&mut self, _to: PeerId, _transfer: &Transfer) -> Result<Started> {
        Err(Error::unsupported("put"))
    }

    /// Reads a connected peer's memory. After an error the mtl asks for fragments instead.
    fn get(&mut self, _from: PeerId, _transfer: &Transfer) -> Result<Started> {
        Err(Error::unsupported("get"))
    }

    /// Applies an atomic to the word at `transfer`'s remote address, and stores the old value in its
    /// 8 local bytes. It ends as a get does. Offer it only with put and get, and only if it is atomic
    /// with the peer's processor too. An error of the kind `Unsupported` must have changed nothing.
    fn atomic(&mut self, _to: PeerId, _atomic: Atomic, _transfer: &Transfer) -> Result<Started> {
        Err(Error::unsupported("atomics"))
    }

    /// Counts of the module's own paths, with [`PeerId::ANY`]. The mtl counts the messages.
    fn counters(&self) -> Vec<Counter> {
        Vec::new()
    }

    /// Like [`send`](Self::send), for a payload that the module has packed straight into a buffer of
    /// its own, which saves a copy. After `None` the mtl packs it, and calls `send`.
    #[doc(alias = "bcopy")]
    fn send_packed(&mut self, _to: PeerId, _header: Header, _payload: &Packer<'_>) -> Option<Sent> {
        None
    }

    /// A zero-copy [`send`](Self::send), for a payload that stays unchanged while the peer needs
    /// it. A module may then give the kernel its pages instead of a copy. It must not keep the
    /// slice, which may be unmapped as soon as the peer has the bytes or is lost.
    #[doc(alias = "zcopy", alias = "send_zero_copy")]
    fn lend(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.send(to, header, payload)
    }
}

/// The other side of an [`Inbox`]: what an mtl implements to use btls. The methods are documented
/// there.
#[allow(missing_docs)]
pub trait Receiver {
    fn deliver(&mut self, from: PeerId, header: Header, payload: &[u8]);
    fn lost(&mut self, peer: PeerId, cause: Error);

    fn interrupted(&mut self, peer: PeerId, cause: Error) {
        self.lost(peer, cause);
    }
    fn landing(&mut self, _from: PeerId, _header: Header, _len: usize) -> Option<&mut UninitSlice> {
        None
    }
    fn landed(&mut self, _from: PeerId, _header: Header, _len: usize) {}
    fn transferred(&mut self, _token: u64, _outcome: Result<()>) {}
}
