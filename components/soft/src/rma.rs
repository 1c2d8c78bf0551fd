//! One-sided put and get on memory that a peer has registered.

use mica_framework::Span;
use mica_framework::btl::{Access, Module};
use mica_framework::mtl::prelude::*;
use serde::{Deserialize, Serialize};

use crate::peers::PeerState;
use crate::routes::Protocol;
use crate::transfers::{Purpose, Registered, Transfers};
use crate::wire::Remote;

/// What peers are given, and what comes back to undo it.
#[derive(Serialize, Deserialize)]
struct Key {
    address: u64,
    len: u64,
    modules: Vec<ModuleKey>,
}

/// One module's registration.
#[derive(Serialize, Deserialize)]
struct ModuleKey {
    component: String,
    module: usize,
    handle: u64,
    key: u64,
}

pub fn register(modules: &mut [Module], span: Span) -> Result<Vec<u8>> {
    let mut key = Key {
        address: span.address() as u64,
        len: span.len() as u64,
        modules: Vec::new(),
    };
    for module in 0..modules.len() {
        if modules[module].caps().direct_from > 0
            && let Some(Registered { registration, .. }) =
                Registered::new(modules, module, span, Access::ReadWrite)
        {
            let component = modules[module].name().to_owned();
            key.modules.push(ModuleKey {
                component,
                module,
                handle: registration.handle,
                key: registration.key,
            });
        }
    }
    if key.modules.is_empty() {
        return Err(Error::unsupported("registering memory over these btls"));
    }
    postcard::to_stdvec(&key).context("encoding a key")
}

pub fn deregister(modules: &mut [Module], key: &[u8]) {
    for ModuleKey { module, handle, .. } in
        postcard::from_bytes(key).map_or(Vec::new(), |key: Key| key.modules)
    {
        if let Some(module) = modules.get_mut(module) {
            module.deregister(handle);
        }
    }
}

/// Where a one-sided call goes.
pub struct Target<'a> {
    pub peer: &'a mut PeerState,
    pub key: &'a [u8],
    pub offset: u64,
}

impl Target<'_> {
    pub fn put(mut self, transfers: &mut Transfers, modules: &mut [Module], send: Outgoing) {
        // SAFETY: the transfer owns the send, and completes it when the btl has let go.
        let (to, len, span) = (send.envelope().peer, send.size(), unsafe { send.span() });
        match self.prepare(modules, span, Access::Read) {
            Ok((local, remote)) => {
                self.peer.channel.lane().count(Protocol::Direct, 1, len);
                transfers.queue(to, local, remote, 0..len, Purpose::RmaPut(send, local));
            }
            Err(cause) => send.fail(cause),
        }
    }

    pub fn get(mut self, transfers: &mut Transfers, modules: &mut [Module], receive: Incoming) {
        let (from, len) = (receive.envelope().peer, receive.size());
        // SAFETY: the transfer owns the receive, and completes it when the btl has let go.
        match self.prepare(modules, unsafe { receive.span() }, Access::ReadWrite) {
            Ok((local, remote)) => {
                transfers.queue(from, local, remote, 0..len, Purpose::RmaGet(receive, local));
            }
            Err(cause) => receive.fail(cause),
        }
    }

    /// Checks the access, and registers its local memory.
    fn prepare(
        &mut self,
        modules: &mut [Module],
        span: Option<Span>,
        access: Access,
    ) -> Result<(Registered, Remote)> {
        let unsupported = || Error::unsupported("put and get to this peer");
        let span = (span.filter(|_| self.peer.has_direct())).ok_or_else(unsupported)?;
        let key: Key = postcard::from_bytes(self.key).context("reading a window's key")?;
        if (self.offset.checked_add(span.len() as u64)).is_none_or(|end| end > key.len) {
            return Err(Error::invalid(
                "the access lies outside the registered memory",
            ));
        }
        let module = self.peer.channel.lane().module;
        let theirs = (key.modules.iter()).find(|it| it.component == modules[module].name());
        let remote = Remote {
            address: key.address.wrapping_add(self.offset),
            key: theirs.ok_or_else(unsupported)?.key,
        };
        let local = Registered::new(modules, module, span, access).ok_or_else(unsupported)?;
        Ok((local, remote))
    }
}
