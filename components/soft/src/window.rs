//! One-sided put and get on memory that a peer has exposed.

use mica_framework::Span;
use mica_framework::btl::{Access, Module};
use mica_framework::mtl::prelude::*;
use serde::{Deserialize, Serialize};

use crate::direct::{Purpose, Registered};
use crate::routes::Protocol;
use crate::state::State;
use crate::wire::Remote;

/// What peers are given, and what comes back to undo it.
#[derive(Serialize, Deserialize)]
struct Key {
    address: u64,
    len: u64,
    modules: Vec<Exposure>,
}

#[derive(Serialize, Deserialize)]
struct Exposure {
    component: String,
    module: usize,
    handle: u64,
    key: u64,
}

pub fn expose(modules: &mut [Module], span: Span) -> Result<Vec<u8>> {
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
            key.modules.push(Exposure {
                component,
                module,
                handle: registration.handle,
                key: registration.key,
            });
        }
    }
    if key.modules.is_empty() {
        return Err(Error::unsupported("exposing memory over these btls"));
    }
    postcard::to_stdvec(&key).context("encoding a key")
}

pub fn conceal(modules: &mut [Module], key: &[u8]) {
    for Exposure { module, handle, .. } in
        postcard::from_bytes(key).map_or(Vec::new(), |key: Key| key.modules)
    {
        if let Some(module) = modules.get_mut(module) {
            module.deregister(handle);
        }
    }
}

impl State {
    pub fn put(&mut self, modules: &mut [Module], send: Outgoing, key: &[u8], offset: u64) {
        // SAFETY: the transfer owns the send, and completes it when the btl has let go.
        let (to, span) = (send.envelope().peer, unsafe { send.span() });
        match self.prepare(modules, to, (span, Access::Read), key, offset) {
            Ok((local, remote)) => {
                self.peer(to)
                    .channel
                    .lane()
                    .count(Protocol::Direct, 1, send.size());
                self.transfers.queue(
                    to,
                    local,
                    remote,
                    0..send.size(),
                    Purpose::WindowPut(send, local),
                );
            }
            Err(cause) => send.fail(cause),
        }
    }

    pub fn get(&mut self, modules: &mut [Module], receive: Incoming, key: &[u8], offset: u64) {
        // SAFETY: the transfer owns the receive, and completes it when the btl has let go.
        let (from, span) = (receive.envelope().peer, unsafe { receive.span() });
        match self.prepare(modules, from, (span, Access::ReadWrite), key, offset) {
            Ok((local, remote)) => {
                self.transfers.queue(
                    from,
                    local,
                    remote,
                    0..receive.size(),
                    Purpose::WindowGet(receive, local),
                );
            }
            Err(cause) => receive.fail(cause),
        }
    }

    fn prepare(
        &mut self,
        modules: &mut [Module],
        peer: PeerId,
        (span, access): (Option<Span>, Access),
        key: &[u8],
        offset: u64,
    ) -> Result<(Registered, Remote)> {
        self.connect(modules, peer)?;
        let unsupported = || Error::unsupported("put and get to this peer");
        let peer = self.peer(peer);
        let span = span
            .filter(|_| peer.direct_from.is_some())
            .ok_or_else(unsupported)?;
        let key: Key = postcard::from_bytes(key).context("reading a window's key")?;
        if offset
            .checked_add(span.len() as u64)
            .is_none_or(|end| end > key.len)
        {
            return Err(Error::invalid("the access lies outside the exposed memory"));
        }
        let module = peer.channel.lane().module;
        let exposure = key
            .modules
            .iter()
            .find(|exposure| exposure.component == modules[module].name());
        let remote = Remote {
            address: key.address.wrapping_add(offset),
            key: exposure.ok_or_else(unsupported)?.key,
        };
        Ok((
            Registered::new(modules, module, span, access).ok_or_else(unsupported)?,
            remote,
        ))
    }
}
