//! The av's vtable, and the caller's side of it.

use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RStr, RVec};
use abi_stable::{StableAbi, sabi_trait};

use crate::abi::Spare;
use crate::av::{Handle, Options};
use crate::{Error, Result};

#[repr(C)]
#[derive(StableAbi)]
pub struct RawOptions<'a> {
    name: RStr<'a>,
    address_len: usize,
    capacity: usize,
    reverse: bool,
    read_only: bool,
    spare: Spare<30>,
}

impl<'a> From<&'a Options> for RawOptions<'a> {
    fn from(options: &'a Options) -> Self {
        let Options {
            ref name,
            address_len,
            capacity,
            reverse,
            read_only,
        } = *options;
        Self {
            name: name.as_str().into(),
            address_len,
            capacity,
            reverse,
            read_only,
            spare: Spare::ZERO,
        }
    }
}

impl From<RawOptions<'_>> for Options {
    fn from(options: RawOptions<'_>) -> Self {
        let RawOptions {
            name,
            address_len,
            capacity,
            reverse,
            read_only,
            spare: _,
        } = options;
        Self {
            name: name.into(),
            address_len,
            capacity,
            reverse,
            read_only,
        }
    }
}

#[sabi_trait]
pub trait RawAv: Send {
    fn insert(&mut self, address: RSlice<'_, u8>) -> RResult<Handle, Error>;
    fn insert_many(
        &mut self,
        addresses: RSlice<'_, RSlice<'_, u8>>,
    ) -> RResult<RVec<Handle>, Error>;
    fn remove(&mut self, handle: Handle) -> RResult<(), Error>;
    fn address(&self, handle: Handle) -> ROption<RSlice<'_, u8>>;
    fn is_shared(&self) -> bool;
    #[sabi(last_prefix_field)]
    fn find(&mut self, address: RSlice<'_, u8>) -> ROption<Handle>;
}

/// An open address vector, as its user sees it. [`Av`](crate::av::Av) documents the methods.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct Module(pub(super) RawAv_TO<'static, RBox<()>>);

#[allow(missing_docs)]
impl Module {
    pub fn is_shared(&self) -> bool {
        self.0.is_shared()
    }

    pub fn insert(&mut self, address: &[u8]) -> Result<Handle> {
        self.0.insert(address.into()).into()
    }

    pub fn insert_many(&mut self, addresses: &[&[u8]]) -> Result<Vec<Handle>> {
        let addresses: Vec<_> = addresses.iter().copied().map(RSlice::from_slice).collect();
        self.0
            .insert_many(addresses.as_slice().into())
            .map(Into::into)
            .into()
    }

    pub fn remove(&mut self, handle: Handle) -> Result<()> {
        self.0.remove(handle).into()
    }

    #[inline]
    pub fn address(&self, handle: Handle) -> Option<&[u8]> {
        self.0.address(handle).into_option().map(Into::into)
    }

    #[inline]
    pub fn find(&mut self, address: &[u8]) -> Option<Handle> {
        self.0.find(address.into()).into()
    }
}
