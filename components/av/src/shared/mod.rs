//! The av `shared`: one process fills a vector, and the others on its host read it in place.
//!
//! Readers take no lock and never wait, because nothing that they can see is moved or overwritten.
//! An address keeps its slot for good, and removing it only lowers its count. The vector grows by
//! adding a chunk, which holds new slots and a new index of all slots; a reader that is still in
//! the old index finds there all that was inserted before it began.

mod beacon;
mod memory;

use std::os::fd::OwnedFd;

use mica_framework::av::prelude::*;

use crate::{Config, check_count, check_length, counted, first_capacity, hash, unknown};
use memory::{Memory, Record};

/// A vector in memory that all processes of a job on one host can map.
pub struct Shared {
    memory: Memory,
    /// How many slots have an address. Only the process that fills the vector knows.
    filled: Option<usize>,
    /// Lets readers find the vector. A second process that fills one of this name has none.
    _beacon: Option<OwnedFd>,
}

impl Shared {
    /// Makes the vector that `key` stands for on this host, or with `read_only` attaches to it.
    pub fn new(key: u128, options: &Options) -> Result<Self> {
        let capacity = first_capacity(options)?;
        let name = format!("mica-av-{key:032x}");
        if options.read_only {
            let file = beacon::find(&name)
                .map_err(|error| error.within(format_args!("attaching to `{}`", options.name)))?;
            return Ok(Self {
                memory: Memory::attach(file, options.address_len)?,
                filled: None,
                _beacon: None,
            });
        }
        let beacon = beacon::claim(&name)?;
        let label = if beacon.is_some() { &name } else { "mica-av" };
        let memory = Memory::create(label, options.address_len, capacity)?;
        beacon.iter().try_for_each(beacon::announce)?;
        Ok(Self {
            memory,
            filled: Some(0),
            _beacon: beacon,
        })
    }

    fn filled(&self) -> Result<usize> {
        self.filled.ok_or_else(|| {
            Error::invalid(
                "the vector is read-only here; only the process that made it can change it",
            )
        })
    }

    /// The slot and the count of an address that was ever inserted.
    #[inline]
    fn search(&self, address: &[u8]) -> Option<(usize, u32)> {
        self.memory.newest()?.search(hash(address), |slot| {
            let record = self.memory.record(slot)?;
            (record.address() == address).then(|| (slot, record.count()))
        })
    }

    fn append(&mut self, slot: usize, address: &[u8]) -> Result<()> {
        if self.memory.record(slot).is_none() {
            check_count(slot + 1)?;
            let chunk = self.memory.prepare_chunk()?;
            for old in 0..slot {
                chunk.enter(hash(self.record(old).address()), old);
            }
            self.memory.publish_chunk();
        }
        self.memory.write_address(slot, address);
        let newest = self.memory.newest().expect("the slot lies in it");
        newest.enter(hash(address), slot);
        self.filled = Some(slot + 1);
        Ok(())
    }

    fn record(&self, slot: usize) -> Record<'_> {
        self.memory
            .record(slot)
            .expect("the filler has mapped all its slots")
    }
}

impl Av for Shared {
    type Params = Config;

    fn open(config: &Config, host: &Host, options: &Options) -> Result<Self> {
        // Under the job's secret, so that two jobs can use one name.
        let key = host.mac(format!("av shared {}", options.name).as_bytes());
        Self::new(u128::from_le_bytes(key), &config.applied_to(options))
    }

    fn insert(&mut self, address: &[u8]) -> Result<Handle> {
        let next = self.filled()?;
        check_length(address, self.memory.address_len())?;
        let (slot, count) = self.search(address).unwrap_or((next, 0));
        if slot == next {
            self.append(slot, address)?;
        }
        self.record(slot).set_count(counted(count)?);
        Ok(Handle(slot as u64))
    }

    fn remove(&mut self, handle: Handle) -> Result<()> {
        self.filled()?;
        self.address(handle).ok_or_else(|| unknown(handle))?;
        let record = self.record(handle.0 as usize);
        record.set_count(record.count() - 1);
        Ok(())
    }

    fn address(&self, handle: Handle) -> Option<&[u8]> {
        let record = self.memory.record(handle.0 as usize)?;
        (record.count() > 0).then(|| record.address())
    }

    fn find(&mut self, address: &[u8]) -> Option<Handle> {
        let (slot, count) = self.search(address)?;
        (count > 0).then_some(Handle(slot as u64))
    }

    fn is_shared(&self) -> bool {
        true
    }
}

mica_framework::builtin_av!(
    Shared,
    name = "shared",
    priority = 10,
    summary = "One copy for the host: one process fills it, and the others attach read-only"
);
