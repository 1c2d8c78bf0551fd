//! The component's side of the av's vtable, and its entry points.

use abi_stable::StableAbi;
use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{ROption, RResult, RSlice, RVec};

use crate::abi::edge::Edge;
use crate::abi::{Component, Interface, Spare, Values};
use crate::av::{Av, Handle, Options};
use crate::{Error, Host, Result, Value};

use super::module::{Module, RawAv, RawAv_TO, RawOptions};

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

impl Module {
    /// Wraps an open vector.
    pub fn new(av: impl Av) -> Self {
        Self(RawAv_TO::from_value(Edge::new(av), TD_Opaque))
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
