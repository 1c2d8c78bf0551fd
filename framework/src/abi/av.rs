//! The av interface across the ABI.

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RStr, RVec};
use abi_stable::{StableAbi, sabi_trait};

use super::edge::Edge;
use super::{Component, Interface, Spare, Values};
use crate::av::{Av, Handle, Options};
use crate::{Error, Host, Result, Value};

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

impl<T: Av> RawAv for Edge<T> {
    fn is_shared(&self) -> bool {
        self.ask(T::is_shared).unwrap_or(false)
    }

    fn insert(&mut self, address: RSlice<'_, u8>) -> RResult<Handle, Error> {
        self.try_call(|av| av.insert(&address))
    }

    fn insert_many(
        &mut self,
        addresses: RSlice<'_, RSlice<'_, u8>>,
    ) -> RResult<RVec<Handle>, Error> {
        let addresses: Vec<_> = addresses.iter().map(RSlice::as_slice).collect();
        self.try_call(|av| av.insert_many(&addresses).map(Into::into))
    }

    fn remove(&mut self, handle: Handle) -> RResult<(), Error> {
        self.try_call(|av| av.remove(handle))
    }

    fn address(&self, handle: Handle) -> ROption<RSlice<'_, u8>> {
        self.ask(|av| av.address(handle))
            .flatten()
            .map(Into::into)
            .into()
    }

    fn find(&mut self, address: RSlice<'_, u8>) -> ROption<Handle> {
        self.call(|av| av.find(&address)).flatten().into()
    }
}

/// An open address vector, as its user sees it. [`Av`] documents the methods.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct Module(RawAv_TO<'static, RBox<()>>);

#[allow(missing_docs)]
impl Module {
    /// Wraps an open vector.
    pub fn new(av: impl Av) -> Self {
        Self(RawAv_TO::from_value(Edge::new(av), TD_Opaque))
    }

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

/// An av component's entry points.
#[repr(C)]
#[derive(StableAbi)]
pub struct Entry {
    open: extern "C" fn(Values<'_>, &Host, RawOptions<'_>) -> RResult<Module, Error>,
    spare: Spare<32>,
}

impl Interface for Entry {
    const FRAMEWORK: &str = "av";
}

extern "C" fn open<T: Av>(
    values: Values<'_>,
    host: &Host,
    options: RawOptions<'_>,
) -> RResult<Module, Error> {
    values.open(|params| T::open(params, host, &options.into()).map(Module::new))
}

impl Component {
    /// The component for an av's type.
    pub fn av<T: Av>() -> Self {
        Self::new(Entry {
            open: open::<T>,
            spare: Spare::ZERO,
        })
    }

    /// Opens an address vector.
    pub fn open_av(&self, values: &[Value], host: &Host, options: &Options) -> Result<Module> {
        let open = self.entry::<Entry>()?.open;
        Values::with(values, |values| open(values, host, options.into())).into()
    }
}
