//! Finds the routes to a peer on first use, and parks its work until its modex record has come.

use std::cmp::Reverse;

use mica_framework::btl::Module;
use mica_framework::mtl::prelude::*;

use super::Parts;
use crate::parked::Work;

/// Whether an error of [`Parts::connect`] only means "not yet".
pub(super) fn is_on_its_way(cause: &Error) -> bool {
    cause.kind() == ErrorKind::PeerUnknown
}

impl Parts {
    /// Opens the btls for a host's job, and appends their modules.
    pub(super) fn open_modules(&mut self, modules: &mut Vec<Module>, host: &Host) -> Result<()> {
        let mut btls = host.open_btls()?;
        (btls.modules).sort_by_key(|module| Reverse(module.exclusivity()));
        let first = modules.len();
        for module in btls.modules {
            if !module.address().is_empty() {
                self.polled.push(modules.len());
            }
            self.interruptible.push(module.caps().interruptible);
            modules.push(module);
        }
        (self.peers).add_modules(first..modules.len(), btls.passed_over);
        Ok(())
    }

    /// An error means that nothing can be sent to the peer, unless its record [`is_on_its_way`].
    #[inline]
    pub(super) fn connect(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        self.peers.refusal(to).map_or(Ok(()), Err)?;
        self.find_routes(modules, to)
    }

    #[inline]
    pub(super) fn find_routes(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        match self.peers.get(to).is_some_and(|it| it.channel.is_open()) {
            true => Ok(()),
            false => self.open_channel(modules, to),
        }
    }

    #[cold]
    fn open_channel(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        let known = self.host.peer(to)?;
        if let Err(cause) = self.peers.open(modules, &known) {
            self.fail_peer(to, &cause);
            return Err(cause);
        }
        for route in self.peers.entry(to).channel.routes() {
            if !self.polled.contains(&route.module) {
                self.polled.push(route.module);
            }
        }
        for work in self.parked.take(to) {
            match work {
                Work::Answer(receive) => self.answer(modules, to, receive),
                Work::Rma { call, key, offset } => self.start_rma(modules, call, &key, offset),
            }
        }
        Ok(())
    }
}
