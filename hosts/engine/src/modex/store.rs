//! Modex records in the av.
//!
//! An av's addresses have one length and records have any, so a record is a chain of blocks, each
//! with the handle of the next.

use std::collections::HashMap;

use mica_framework::av::{self, Handle, Options};
use mica_framework::{Error, Host, PeerId, Result};

/// The handle of the next block, a byte for the length, then a part of the record.
const BLOCK: usize = 128;
const PART: usize = BLOCK - size_of::<Handle>() - 1;
/// In place of a length: the block is full, and another follows.
const CONTINUED: u8 = u8::MAX;

/// The first block of a record.
#[derive(Clone, Copy)]
enum Place {
    Own(Handle),
    HostCopy(Handle),
}

/// The records that this process has, by peer.
pub struct Store {
    own: av::Module,
    /// The vector that another rank fills for the whole host.
    host_copy: Option<av::Module>,
    /// An error is why the record will never come.
    places: HashMap<PeerId, Result<Place>>,
}

/// The vector that a rank fills. That of a host's first rank may be the host's copy.
fn vector_of(host: &Host, local_rank: u32) -> Options {
    let name = format!("modex {}.{local_rank}", host.job().host_index);
    Options::new(&name, BLOCK)
}

impl Store {
    pub fn open(host: &Host) -> Result<Self> {
        Ok(Self {
            own: host.open_av(&vector_of(host, host.job().local_rank))?,
            host_copy: None,
            places: HashMap::new(),
        })
    }

    /// Whether the selected av lets other processes read a vector.
    pub fn can_share(&self) -> bool {
        self.own.is_shared()
    }

    pub fn has(&self, peer: PeerId) -> bool {
        self.places.contains_key(&peer)
    }

    /// Keeps a peer's record, or why there is none, in place of what it had.
    pub fn insert(&mut self, peer: PeerId, record: Result<&[u8]>) {
        self.remove(peer);
        let place = record.and_then(|record| self.write(record));
        self.places.insert(peer, place.map(Place::Own));
    }

    /// Notes where the host's copy has a peer's record.
    pub fn refer(&mut self, host: &Host, peer: PeerId, first: Handle) -> Result<()> {
        if self.host_copy.is_none() {
            let mut options = vector_of(host, 0);
            options.read_only = true;
            self.host_copy = Some(host.open_av(&options)?);
        }
        self.places.insert(peer, Ok(Place::HostCopy(first)));
        Ok(())
    }

    /// Where this process's own vector has a peer's record.
    pub fn handle(&self, peer: PeerId) -> Option<Handle> {
        match self.places.get(&peer)? {
            Ok(Place::Own(first)) => Some(*first),
            _ => None,
        }
    }

    pub fn get(&self, peer: PeerId) -> Option<Result<Vec<u8>>> {
        let read = |place| {
            let (vector, first) = match place {
                Place::Own(first) => (&self.own, first),
                Place::HostCopy(first) => (self.host_copy.as_ref()?, first),
            };
            Some(read(vector, first)?.0)
        };
        let place = self.places.get(&peer)?.clone();
        tracing::debug!(peer = peer.0, "reading a modex record from the av");
        let lost = || Error::failed("the av has lost a modex record");
        Some(place.and_then(|place| read(place).ok_or_else(lost)))
    }

    pub fn remove(&mut self, peer: PeerId) {
        if let Some(Ok(Place::Own(first))) = self.places.remove(&peer)
            && let Some((_, blocks)) = read(&self.own, first)
            && let Err(cause) = blocks.into_iter().try_for_each(|it| self.own.remove(it))
        {
            tracing::warn!("a modex record stays in the av: {cause}");
        }
    }

    fn write(&mut self, record: &[u8]) -> Result<Handle> {
        let mut next = None;
        for part in record.chunks(PART).rev() {
            let (link, len) = next.map_or((0, part.len() as u8), |Handle(next)| (next, CONTINUED));
            let mut block = [&link.to_le_bytes()[..], &[len], part].concat();
            block.resize(BLOCK, 0);
            next = Some(self.own.insert(&block)?);
        }
        next.ok_or_else(|| Error::invalid("a modex record is empty"))
    }
}

/// A record, and its blocks.
fn read(vector: &av::Module, first: Handle) -> Option<(Vec<u8>, Vec<Handle>)> {
    let (mut record, mut blocks) = (Vec::new(), vec![first]);
    loop {
        let (link, rest) = vector.address(*blocks.last()?)?.split_first_chunk()?;
        match rest.split_first()? {
            (&CONTINUED, part) => record.extend(part),
            (&len, part) => {
                record.extend(part.get(..len.into())?);
                return Some((record, blocks));
            }
        }
        blocks.push(Handle(u64::from_le_bytes(*link)));
    }
}
