use mica_framework::av::prelude::*;

#[derive(Params)]
pub struct Config {
    /// Addresses to make room for at the start.
    #[param(default = 64, range = 1..=1000000, level = 1)]
    capacity: usize,
}

/// Addresses in a list, each with the number of its inserts.
pub struct List {
    entries: Vec<(Vec<u8>, usize)>,
    address_len: usize,
}

impl Av for List {
    type Params = Config;

    fn open(config: &Config, _: &Host, options: &Options) -> Result<Self> {
        let entries = Vec::with_capacity(config.capacity);
        Ok(Self { entries, address_len: options.address_len })
    }

    fn insert(&mut self, address: &[u8]) -> Result<Handle> {
        let handle = self.find(address).unwrap_or(Handle(self.entries.len() as u64));
        match self.entries.get_mut(handle.0 as usize) {
            Some((_, inserts)) => *inserts += 1,
            None if address.len() != self.address_len => return Err(Error::invalid("wrong length")),
            None => self.entries.push((address.to_vec(), 1)),
        }
        Ok(handle)
    }

    fn remove(&mut self, handle: Handle) -> Result<()> {
        self.address(handle).ok_or_else(|| Error::invalid("unknown handle"))?;
        self.entries[handle.0 as usize].1 -= 1;
        Ok(())
    }

    fn address(&self, handle: Handle) -> Option<&[u8]> {
        let (address, inserts) = self.entries.get(handle.0 as usize)?;
        (*inserts > 0).then_some(address)
    }

    fn find(&mut self, address: &[u8]) -> Option<Handle> {
        let is_it = |(known, inserts): &(Vec<u8>, usize)| known == address && *inserts > 0;
        self.entries.iter().position(is_it).map(|index| Handle(index as u64))
    }
}

mica_framework::export_av!(List, name = "list", priority = 1);
