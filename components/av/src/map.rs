//! The av `map`.

use mica_framework::av::prelude::*;

use crate::slots::Slots;
use crate::{Config, unknown};

/// A vector that detects a stale handle: a handle is a slot, under the slot's generation.
pub struct Map {
    slots: Slots,
    /// For each slot, one more than the number of times that it was freed.
    generations: Vec<u32>,
}

impl Map {
    /// An empty vector.
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            slots: Slots::new(options)?,
            generations: Vec::new(),
        })
    }

    #[inline]
    fn handle(&self, slot: u32) -> Option<Handle> {
        let generation = *self.generations.get(slot as usize)?;
        Some(Handle(u64::from(generation) << 32 | u64::from(slot)))
    }
}

impl Av for Map {
    type Params = Config;

    fn open(config: &Config, _: &Host, options: &Options) -> Result<Self> {
        Self::new(&config.applied_to(options))
    }

    fn insert(&mut self, address: &[u8]) -> Result<Handle> {
        let slot = self.slots.insert(address)?;
        if slot as usize == self.generations.len() {
            self.generations.push(1);
        }
        Ok(self.handle(slot).expect("slots are added one at a time"))
    }

    fn remove(&mut self, handle: Handle) -> Result<()> {
        self.address(handle).ok_or_else(|| unknown(handle))?;
        let slot = handle.0 as u32;
        if self.slots.remove(slot) {
            let generation = &mut self.generations[slot as usize];
            *generation = generation.wrapping_add(1);
        }
        Ok(())
    }

    fn address(&self, handle: Handle) -> Option<&[u8]> {
        let slot = handle.0 as u32;
        self.slots
            .address(slot)
            .filter(|_| self.handle(slot) == Some(handle))
    }

    fn find(&mut self, address: &[u8]) -> Option<Handle> {
        let slot = self.slots.find(address)?;
        self.handle(slot)
    }
}

mica_framework::builtin_av!(
    Map,
    name = "map",
    priority = 20,
    summary = "Handles are opaque, and a stale one is detected"
);
