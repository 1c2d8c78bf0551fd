//! The btl that carries a process's messages to itself.

mod memory;

use mica_framework::Span;
use mica_framework::btl::prelude::*;
use mica_framework::btl::{Access, Atomic, Packer, Registration, Started, Transfer};

use crate::memory::Regions;

/// The parameters `btl_self_*`.
#[derive(Params)]
pub struct Config {
    /// Largest message that is sent before its receive is posted.
    #[param(default = "64KiB", level = 4)]
    eager_limit: Size,
    /// Largest fragment.
    #[param(default = "16KiB", range = 64..=0x100_0000, level = 4)]
    max_send_size: Size,
}

/// Fragments wait here for the next `progress`. Few, so that the copies stay in the cache.
const QUEUED_BYTES: usize = 128 << 10;
const QUEUED_FRAGMENTS: usize = 1024;
/// From here, the copy that a get saves is worth its FIN.
const DIRECT_FROM: usize = 4 << 10;

/// A queue within the process.
pub struct Loop {
    me: PeerId,
    caps: Caps,
    /// Each fragment's header and length; the payloads follow one another in `payloads`.
    fragments: Vec<(Header, usize)>,
    payloads: Vec<u8>,
    regions: Regions,
}

impl Loop {
    /// Queues a fragment of `len` bytes, which `append` adds to the payloads.
    fn push(&mut self, header: Header, len: usize, append: impl FnOnce(&mut Vec<u8>)) -> Sent {
        if self.payloads.len() >= QUEUED_BYTES || self.fragments.len() >= QUEUED_FRAGMENTS {
            return Sent::Full;
        }
        self.fragments.push((header, len));
        append(&mut self.payloads);
        Sent::Yes
    }
}

impl Btl for Loop {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Vec<Self>> {
        let caps = Caps {
            eager_limit: config.eager_limit.0,
            latency: 0,
            direct_from: DIRECT_FROM,
            device_ipc: true,
            ..Caps::send_up_to(config.max_send_size.0)
        };
        Ok(vec![Self {
            me: host.job().me,
            caps,
            fragments: Vec::new(),
            payloads: Vec::new(),
            regions: Regions::default(),
        }])
    }

    fn caps(&self) -> Caps {
        self.caps
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, peer: &Peer, _: &[&[u8]]) -> Result<()> {
        match peer.id == self.me {
            true => Ok(()),
            false => Err(Error::unreachable("it is another process")),
        }
    }

    fn send(&mut self, _: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.push(header, payload.len(), |all| all.extend_from_slice(payload))
    }

    fn send_packed(&mut self, _: PeerId, header: Header, payload: &Packer<'_>) -> Option<Sent> {
        Some(self.push(header, payload.size(), |all| {
            let start = all.len();
            all.resize(start + payload.size(), 0);
            payload.pack(&mut all[start..]);
        }))
    }

    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let count = self.fragments.len();
        let mut rest = self.payloads.as_slice();
        for (header, len) in self.fragments.drain(..) {
            let payload;
            (payload, rest) = rest.split_at(len);
            inbox.deliver(self.me, header, payload);
        }
        self.payloads.clear();
        Ok(count)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        if !self.fragments.is_empty() {
            wait.ready();
        }
    }

    fn register(&mut self, memory: Span, access: Access) -> Result<Registration> {
        self.regions.register(memory, access)
    }

    fn deregister(&mut self, handle: u64) {
        self.regions.deregister(handle);
    }

    fn put(&mut self, _: PeerId, transfer: &Transfer) -> Result<Started> {
        self.regions.put(transfer).map(|()| Started::Done)
    }

    fn get(&mut self, _: PeerId, transfer: &Transfer) -> Result<Started> {
        self.regions.get(transfer).map(|()| Started::Done)
    }

    fn atomic(&mut self, _: PeerId, atomic: Atomic, transfer: &Transfer) -> Result<Started> {
        self.regions
            .atomic(atomic, transfer)
            .map(|()| Started::Done)
    }
}

mica_framework::builtin_btl!(Loop, name = "self", exclusivity = 65536, reach = "process");
