//! Peers: their handles, what the host knows of them, and a table keyed by them.

use std::fmt;

use abi_stable::StableAbi;
use abi_stable::std_types::{RString, RVec};

use crate::abi::Spare;

/// A peer's index in this process's table. Under a launcher it is the rank.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, StableAbi)]
pub struct PeerId(pub u32);

impl PeerId {
    /// The wildcard source.
    pub const ANY: Self = Self(u32::MAX);
}

/// What the host knows of a peer.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct Peer {
    /// Its handle in this process.
    pub id: PeerId,
    /// What it calls itself on the wire; see [`Host::identify`](crate::Host::identify).
    pub name: u64,
    /// Whether it runs on this host.
    pub is_local: bool,
    description: RString,
    address: RVec<u8>,
    spare: Spare<32>,
}

impl Peer {
    /// `description` names the peer in errors, as in "rank 3 on node7".
    pub fn new(id: PeerId, name: u64, is_local: bool, description: &str, address: &[u8]) -> Self {
        Self {
            id,
            name,
            is_local,
            description: description.into(),
            address: address.into(),
            spare: Spare::ZERO,
        }
    }

    /// What the peer's mtl gave as its [`address`](crate::mtl::Mtl::address).
    pub fn address(&self) -> &[u8] {
        &self.address
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.description)
    }
}

/// State for some peers. A look-up is one index; a peer without state costs at most 8 bytes.
#[derive(Debug)]
pub struct PeerMap<T>(Vec<Option<Box<T>>>);

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PeerMap<T> {
    /// The peer's state, if it has any.
    #[inline]
    pub fn get(&self, peer: PeerId) -> Option<&T> {
        self.0.get(peer.0 as usize)?.as_deref()
    }

    /// The peer's state, if it has any.
    #[inline]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut T> {
        self.0.get_mut(peer.0 as usize)?.as_deref_mut()
    }

    /// The peer's state, made now if it had none.
    #[inline]
    pub fn get_or_insert_with(&mut self, peer: PeerId, make: impl FnOnce() -> T) -> &mut T {
        self.slot(peer).get_or_insert_with(|| Box::new(make()))
    }

    /// Sets the peer's state, and returns what it was.
    pub fn insert(&mut self, peer: PeerId, state: T) -> Option<T> {
        self.slot(peer).replace(Box::new(state)).map(|old| *old)
    }

    /// Takes the peer's state out.
    pub fn remove(&mut self, peer: PeerId) -> Option<T> {
        self.0.get_mut(peer.0 as usize)?.take().map(|old| *old)
    }

    /// Every peer with state. This passes over the others too, so keep it off the message path.
    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &T)> {
        (0..)
            .zip(&self.0)
            .filter_map(|(id, slot)| Some((PeerId(id), slot.as_deref()?)))
    }

    /// Like [`iter`](Self::iter), with mutable state.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PeerId, &mut T)> {
        (0..)
            .zip(&mut self.0)
            .filter_map(|(id, slot)| Some((PeerId(id), slot.as_deref_mut()?)))
    }

    #[inline]
    fn slot(&mut self, peer: PeerId) -> &mut Option<Box<T>> {
        let index = peer.0 as usize;
        if index >= self.0.len() {
            assert_ne!(peer, PeerId::ANY, "the wildcard is no peer");
            self.0.resize_with(index + 1, || None);
        }
        &mut self.0[index]
    }
}
