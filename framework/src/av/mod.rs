//! The address vector: peers' addresses to compact handles, and back.
//!
//! The engine keeps every peer's modex record in one. A btl that has addresses of its own to keep
//! opens another with [`Host::open_av`], and keeps handles in their place. All
//! addresses in a vector have the same length. A vector can be layered on another by storing the
//! lower one's handles, as bytes, in its addresses.

mod types;

pub use self::types::{Handle, Options};
pub use crate::abi::av::Module;
use crate::{Host, Params, Result};

/// Everything that an av's author needs.
pub mod prelude {
    pub use super::{Av, Handle, Options};
    pub use crate::prelude::*;
}

/// One way to store addresses. See the [module's documentation](self).
pub trait Av: Send + Sized + 'static {
    /// The component's parameters.
    type Params: Params;

    /// Makes a vector.
    fn open(params: &Self::Params, host: &Host, options: &Options) -> Result<Self>;

    /// Adds an address. A repeated insert gives the same handle, and is counted.
    fn insert(&mut self, address: &[u8]) -> Result<Handle>;

    /// Undoes one insert. An unknown handle is an error.
    fn remove(&mut self, handle: Handle) -> Result<()>;

    /// The address that a handle stands for.
    fn address(&self, handle: Handle) -> Option<&[u8]>;

    /// The handle of an address.
    fn find(&mut self, address: &[u8]) -> Option<Handle>;

    /// Whether other processes on this host can attach to a vector, with [`Options::read_only`].
    /// The ranks of a host then keep one copy of the modex.
    fn is_shared(&self) -> bool {
        false
    }

    /// Adds every address, or after an error none of them.
    fn insert_many(&mut self, addresses: &[&[u8]]) -> Result<Vec<Handle>> {
        let mut handles = Vec::with_capacity(addresses.len());
        for address in addresses {
            match self.insert(address) {
                Ok(handle) => handles.push(handle),
                Err(error) => {
                    handles
                        .into_iter()
                        .try_for_each(|handle| self.remove(handle))?;
                    return Err(error);
                }
            }
        }
        Ok(handles)
    }
}
