//! Layers: components that wrap the chosen btls, to trace, compress or encrypt their traffic.
//!
//! # Life cycle
//!
//! 1. Once the btls are open, [`Layer::open`] is offered each of their modules but `self`, and
//!    wraps it or leaves it alone. Layers stack: that of the highest priority wraps first, and so
//!    lies nearest the wire. The mtl sees one module, under the btl's name.
//! 2. Every fragment that leaves passes through [`send`](Layer::send), and every one that arrives
//!    through [`deliver`](Layer::deliver). Put and get would pass by both, so they are hidden
//!    unless the layer [admits them](Layer::passes_rma).
//! 3. [`progress`](Layer::progress) follows the module's own, for work that the layer has put off.
//!
//! Two sides whose layers differ in their [`format`](Layer::format) do not connect, and the error
//! says so. A layer keeps the rules of a [btl](crate::btl): fragments stay whole and in order.

mod address;
mod sides;
mod stacked;

pub(crate) use self::address::{join_address, split_address};
pub use self::sides::{Above, Below};
pub(crate) use self::stacked::Stacked;
use crate::btl::{Caps, Header, Sent};
use crate::{Counter, Error, Host, Params, Peer, PeerId, Result, WaitSet};

/// Everything that a layer's author needs.
pub mod prelude {
    pub use super::{Above, Below, Layer};
    pub use crate::btl::{Caps, Header, Sent};
    pub use crate::prelude::*;
}

/// One wrapper around one btl module. Each default passes things on unchanged. See the
/// [module's documentation](self).
pub trait Layer: Send + Sized + 'static {
    /// The component's parameters.
    type Params: Params;

    /// Makes the wrapper for `below`, or answers `None` to leave it alone. Answer alike for all
    /// modules of one btl. Any error stops the job.
    fn open(params: &Self::Params, host: &Host, below: &Below) -> Result<Option<Self>>;

    /// What the wrapped module can do, given what it could before. A layer that adds bytes to a
    /// fragment lowers `max_payload`; one that holds fragments back sets `background`.
    fn caps(&self, below: Caps) -> Caps {
        below
    }

    /// What the peer's layer must agree on, besides its name: a version, or a cipher. `None` says
    /// that fragments leave as they came, so that the peer needs no such layer.
    fn format(&self) -> Option<String> {
        Some(String::new())
    }

    /// The module has connected to `peer`. Fragments also arrive from peers that it has not.
    fn connect(&mut self, _peer: &Peer) -> Result<()> {
        Ok(())
    }

    /// Sends one fragment, as [`Btl::send`](crate::btl::Btl::send) does. One that is refused will
    /// be offered again, so advance a counter or a nonce only once `below` has taken it.
    fn send(&mut self, below: &mut Below, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        below.send(to, header, payload)
    }

    /// A fragment has arrived.
    fn deliver(&mut self, above: &mut Above<'_, '_>, from: PeerId, header: Header, payload: &[u8]) {
        above.deliver(from, header, payload);
    }

    /// The module reports [`Inbox::lost`](crate::btl::Inbox::lost).
    fn lost(&mut self, above: &mut Above<'_, '_>, peer: PeerId, cause: Error) {
        above.lost(peer, cause);
    }

    /// The module reports [`Inbox::interrupted`](crate::btl::Inbox::interrupted): fragments may be
    /// missing, and the mtl will send them again.
    fn interrupted(&mut self, above: &mut Above<'_, '_>, peer: PeerId, cause: Error) {
        above.interrupted(peer, cause);
    }

    /// Drops all that is left of a lost peer, whose id is never named again.
    fn forget(&mut self, _peer: PeerId) {}

    /// Does the layer's own work, and returns how many things happened. An error closes the module.
    fn progress(&mut self, _below: &mut Below, _above: &mut Above<'_, '_>) -> Result<usize> {
        Ok(0)
    }

    /// Adds what should end the coming sleep to what the module has asked for.
    fn before_sleep(&mut self, _wait: &mut WaitSet) {}

    /// Whether the module's remote memory access stays in use, though the layer sees none of its
    /// bytes. It is asked once.
    fn passes_rma(&self) -> bool {
        false
    }

    /// A put or get is about to start. After an error it does not, and the mtl uses fragments.
    fn before_rma(&mut self, _peer: PeerId) -> Result<()> {
        Ok(())
    }

    /// A put or get has succeeded. An error is reported in place of that.
    fn after_rma(&mut self, _peer: PeerId) -> Result<()> {
        Ok(())
    }

    /// The layer's own counts, with [`PeerId::ANY`].
    fn counters(&self) -> Vec<Counter> {
        Vec::new()
    }
}
