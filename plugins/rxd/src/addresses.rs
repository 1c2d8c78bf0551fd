//! Paths to peers, in an av that is layered on another.
//!
//! The lower vector holds datagram addresses. An entry of the upper one is a path: a peer's name,
//! and a handle in the vector below.

use std::net::SocketAddr;

use mica_framework::av::{Handle, Module, Options};
use mica_framework::kit::ip::wire;
use mica_framework::{Host, Result};

const PATH: usize = 16;

pub struct Addresses {
    paths: Module,
    datagram: Module,
}

impl Addresses {
    pub fn open(host: &Host) -> Result<Self> {
        Ok(Self {
            datagram: host.open_av(&Options::new("rxd datagram", wire::STORED))?,
            paths: host.open_av(&Options::new("rxd", PATH))?,
        })
    }

    /// Adds the path to the peer called `name` at `address`. After an error, neither vector has it.
    pub fn insert(&mut self, name: u64, address: SocketAddr) -> Result<Handle> {
        let lower = self.datagram.insert(&wire::store(address))?;
        self.paths.insert(&path(name, lower)).or_else(|error| {
            self.datagram.remove(lower)?;
            Err(error)
        })
    }

    pub fn remove(&mut self, path: Handle) -> Result<()> {
        let lower = self.lower(path);
        self.paths.remove(path)?;
        lower.map_or(Ok(()), |lower| self.datagram.remove(lower))
    }

    #[inline]
    pub fn address(&self, path: Handle) -> Option<SocketAddr> {
        wire::load(self.datagram.address(self.lower(path)?)?)
    }

    pub fn find(&mut self, name: u64, address: SocketAddr) -> Option<Handle> {
        let lower = self.datagram.find(&wire::store(address))?;
        self.paths.find(&path(name, lower))
    }

    #[inline]
    fn lower(&self, path: Handle) -> Option<Handle> {
        let handle = self.paths.address(path)?.last_chunk()?;
        Some(Handle(u64::from_le_bytes(*handle)))
    }
}

fn path(name: u64, lower: Handle) -> [u8; PATH] {
    zerocopy::transmute!([name.to_le_bytes(), lower.0.to_le_bytes()])
}
