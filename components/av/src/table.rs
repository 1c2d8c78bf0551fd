//! The av `table`.

use mica_framework::av::prelude::*;

use crate::slots::Slots;
use crate::{Config, unknown};

/// A vector whose handles are dense indices, so its user can keep state in an array beside it.
pub struct Table(Slots);

impl Table {
    /// An empty vector.
    pub fn new(options: &Options) -> Result<Self> {
        Slots::new(options).map(Self)
    }
}

impl Av for Table {
    type Params = Config;

    fn open(config: &Config, _: &Host, options: &Options) -> Result<Self> {
        Self::new(&config.applied_to(options))
    }

    fn insert(&mut self, address: &[u8]) -> Result<Handle> {
        self.0.insert(address).map(|slot| Handle(slot.into()))
    }

    fn remove(&mut self, handle: Handle) -> Result<()> {
        self.address(handle).ok_or_else(|| unknown(handle))?;
        self.0.remove(handle.0 as u32);
        Ok(())
    }

    fn address(&self, handle: Handle) -> Option<&[u8]> {
        self.0.address(handle.0.try_into().ok()?)
    }

    fn find(&mut self, address: &[u8]) -> Option<Handle> {
        self.0.find(address).map(|slot| Handle(slot.into()))
    }
}

mica_framework::builtin_av!(
    Table,
    name = "table",
    priority = 30,
    summary = "Handles are dense indices, and the lowest free one is reused"
);
