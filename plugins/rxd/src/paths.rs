//! Which of a peer's addresses its datagrams go to.

use std::net::SocketAddr;

use mica_framework::Result;
use mica_framework::av::Handle;
use mica_framework::kit::Observation;

use crate::addresses::Addresses;

/// The most addresses that are kept for one peer.
const MOST: usize = 32;

struct Path {
    handle: Handle,
    /// The peer is known to have had this address, so a refusal means that it has ended.
    is_proven: bool,
    has_refused: bool,
}

/// The ways to one peer, best first.
pub struct Paths {
    pub name: u64,
    all: Vec<Path>,
    current: usize,
}

impl Paths {
    pub fn new(name: u64) -> Self {
        Self {
            name,
            all: Vec::new(),
            current: 0,
        }
    }

    /// Adds `address` unless it is known, and returns its index if there was room.
    pub fn add(
        &mut self,
        addresses: &mut Addresses,
        address: SocketAddr,
        is_proven: bool,
    ) -> Result<Option<usize>> {
        let mut index = self.position(addresses, address);
        if index.is_none() && self.all.len() < MOST {
            index = Some(self.all.len());
            self.all.push(Path {
                handle: addresses.insert(self.name, address)?,
                is_proven,
                has_refused: false,
            });
        }
        Ok(index.inspect(|&index| self.all[index].is_proven |= is_proven))
    }

    /// Sends to `address` from now on, as the peer has just been heard from there.
    pub fn follow(&mut self, addresses: &mut Addresses, address: SocketAddr) -> Result<()> {
        self.current = self.add(addresses, address, true)?.unwrap_or(self.current);
        Ok(())
    }

    pub fn try_next(&mut self) {
        self.current = (self.current + 1) % self.all.len().max(1);
    }

    #[inline]
    pub fn current(&self, addresses: &Addresses) -> Option<SocketAddr> {
        addresses.address(self.all.get(self.current)?.handle)
    }

    /// Notes that `address` is closed. Gives what that is to the detector, if it is one of these.
    pub fn refused<'a>(
        &mut self,
        addresses: &mut Addresses,
        address: &'a SocketAddr,
    ) -> Option<Observation<'a>> {
        let index = self.position(addresses, *address)?;
        self.all[index].has_refused = true;
        if index == self.current {
            self.try_next();
        }
        Some(Observation::Refused {
            address,
            has_listened: self.all[index].is_proven,
            is_last: self.all.iter().all(|path| path.has_refused),
        })
    }

    pub fn release(self, addresses: &mut Addresses) -> Result<()> {
        self.all
            .iter()
            .try_for_each(|path| addresses.remove(path.handle))
    }

    fn position(&self, addresses: &mut Addresses, address: SocketAddr) -> Option<usize> {
        let handle = addresses.find(self.name, address)?;
        self.all.iter().position(|path| path.handle == handle)
    }
}
