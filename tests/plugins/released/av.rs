//! The av `demo`: peers' addresses in two hash maps.
//!
//! Change how they are stored, and keep `mica plugin check` passing.
//! `cargo doc --open -p mica-framework` describes the interface.

use std::collections::HashMap;

use mica_framework::av::prelude::*;

/// Each field is a parameter, which `mica info` lists: `--mca av_demo_capacity 1024`.
#[derive(Params)]
pub struct Config {
    /// Addresses to make room for, where the btl does not say.
    #[param(default = 64, range = 1..=16777216, level = 1)]
    capacity: Capacity,
}

/// Handles count up and are never used again, so a stale one stands for nothing.
pub struct Maps {
    address_len: usize,
    entries: HashMap<Handle, Entry>,
    handles: HashMap<Vec<u8>, Handle>,
    next_handle: u64,
}

struct Entry {
    address: Vec<u8>,
    inserts: usize,
}

impl Av for Maps {
    type Params = Config;

    fn open(config: &Config, _: &Host, options: &Options) -> Result<Self> {
        if options.read_only {
            return Err(Error::unsupported("attaching to another process's vector"));
        }
        let capacity = match options.capacity {
            0 => config.capacity.get(),
            hint => hint,
        };
        Ok(Self {
            address_len: options.address_len,
            entries: HashMap::with_capacity(capacity),
            handles: HashMap::with_capacity(capacity),
            next_handle: 0,
        })
    }

    fn insert(&mut self, address: &[u8]) -> Result<Handle> {
        let (len, wanted) = (address.len(), self.address_len);
        if len != wanted {
            let message = format!("an address of {len} bytes, where {wanted} are expected");
            return Err(Error::invalid(message));
        }
        let handle = *self.handles.entry(address.to_vec()).or_insert_with(|| {
            self.next_handle += 1;
            Handle(self.next_handle)
        });
        let entry = self.entries.entry(handle).or_insert_with(|| Entry {
            address: address.to_vec(),
            inserts: 0,
        });
        entry.inserts += 1;
        tracing::debug!("{handle:?} stands for {address:x?}");
        Ok(handle)
    }

    fn remove(&mut self, handle: Handle) -> Result<()> {
        let Some(entry) = self.entries.get_mut(&handle) else {
            return Err(Error::invalid(format!("{handle:?} stands for no address")));
        };
        entry.inserts -= 1;
        if entry.inserts == 0 {
            self.handles.remove(&entry.address);
            self.entries.remove(&handle);
        }
        Ok(())
    }

    fn address(&self, handle: Handle) -> Option<&[u8]> {
        Some(&self.entries.get(&handle)?.address)
    }

    fn find(&mut self, address: &[u8]) -> Option<Handle> {
        self.handles.get(address).copied()
    }
}

// Below every standard av, so that a job uses it only when asked to.
mica_framework::export_av!(Maps, name = "demo", priority = 1);
