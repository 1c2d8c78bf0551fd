//! A component's entry points: the root of the ABI.

use abi_stable::library::{RootModule, RootModuleResult};
use abi_stable::prefix_type::{PrefixRefTrait, PrefixTypeTrait};
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RResult, RSlice, RString, RVec};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

use super::edge::caught;
use super::log::Forwarder;
use super::{av, btl, fifo, mtl};
use crate::av::{Av, Options};
use crate::btl::Btl;
use crate::fifo::Fifo;
use crate::mtl::Mtl;
use crate::{Error, Host, Params, ReadRegion, Result, Value, WriteRegion};

#[repr(u8)]
#[derive(StableAbi)]
pub enum RawValue {
    Bool(bool),
    Integer(i64),
    Text(RString),
    List(RVec<RString>),
}

fn raw(values: &[Value]) -> Vec<RawValue> {
    let convert = |value: &Value| match value {
        Value::Bool(flag) => RawValue::Bool(*flag),
        Value::Integer(number) => RawValue::Integer(*number),
        Value::Text(text) => RawValue::Text(text.as_str().into()),
        Value::List(items) => {
            RawValue::List(items.iter().map(|item| item.as_str().into()).collect())
        }
    };
    values.iter().map(convert).collect()
}

/// Runs a component's `open` on its parameters.
fn opening<P: Params, R>(
    values: RSlice<'_, RawValue>,
    open: impl FnOnce(&P) -> Result<R>,
) -> RResult<R, Error> {
    let mut values = values.iter().map(|value| match value {
        RawValue::Bool(flag) => Value::Bool(*flag),
        RawValue::Integer(number) => Value::Integer(*number),
        RawValue::Text(text) => Value::Text(text.to_string()),
        RawValue::List(items) => Value::List(items.iter().map(RString::to_string).collect()),
    });
    caught(|| open(&P::from_values(&mut values)?)).into()
}

#[repr(u8)]
#[derive(Clone, Copy, StableAbi)]
pub enum Entry {
    Btl(extern "C" fn(RSlice<'_, RawValue>, &Host) -> RResult<RVec<btl::Object>, Error>),
    Mtl(extern "C" fn(RSlice<'_, RawValue>, &Host) -> RResult<mtl::Module, Error>),
    Av(
        extern "C" fn(
            RSlice<'_, RawValue>,
            &Host,
            av::RawOptions<'_>,
        ) -> RResult<av::Module, Error>,
    ),
    Fifo(
        extern "C" fn(
            RSlice<'_, RawValue>,
            WriteRegion,
            ReadRegion,
        ) -> RResult<fifo::WriterModule, Error>,
        extern "C" fn(
            RSlice<'_, RawValue>,
            ReadRegion,
            WriteRegion,
        ) -> RResult<fifo::ReaderModule, Error>,
    ),
}

extern "C" fn open_btl<T: Btl>(
    values: RSlice<'_, RawValue>,
    host: &Host,
) -> RResult<RVec<btl::Object>, Error> {
    opening(values, |params| {
        Ok(T::open(params, host)?.into_iter().map(btl::erase).collect())
    })
}

extern "C" fn open_mtl<T: Mtl>(
    values: RSlice<'_, RawValue>,
    host: &Host,
) -> RResult<mtl::Module, Error> {
    opening(values, |params| T::open(params, host).map(mtl::Module::new))
}

extern "C" fn open_av<T: Av>(
    values: RSlice<'_, RawValue>,
    host: &Host,
    options: av::RawOptions<'_>,
) -> RResult<av::Module, Error> {
    opening(values, |params| {
        T::open(params, host, &options.into()).map(av::Module::new)
    })
}

extern "C" fn open_writer<T: Fifo>(
    values: RSlice<'_, RawValue>,
    entries: WriteRegion,
    credits: ReadRegion,
) -> RResult<fifo::WriterModule, Error> {
    opening(values, |params| {
        T::writer(params, entries, credits).map(fifo::WriterModule::new)
    })
}

extern "C" fn open_reader<T: Fifo>(
    values: RSlice<'_, RawValue>,
    entries: ReadRegion,
    credits: WriteRegion,
) -> RResult<fifo::ReaderModule, Error> {
    opening(values, |params| {
        T::reader(params, entries, credits).map(fifo::ReaderModule::new)
    })
}

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = ExportsRef)))]
pub struct Exports {
    pub entry: Entry,
    #[sabi(last_prefix_field)]
    pub forward_events: extern "C" fn(Forwarder),
}

impl RootModule for ExportsRef {
    declare_root_module_statics! {ExportsRef}
    const BASE_NAME: &'static str = "mica";
    const NAME: &'static str = "mica";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// A component that is ready to open, whether built in or loaded.
///
/// `values` are its parameters', in the order of their declarations.
#[derive(Clone, Copy)]
pub struct Component(pub(super) ExportsRef);

impl Component {
    /// Leaks a few words, so call it once for a component.
    fn new(entry: Entry) -> Self {
        Self(
            Exports {
                entry,
                forward_events: Forwarder::install,
            }
            .leak_into_prefix(),
        )
    }

    /// The component for a btl's type.
    pub fn btl<T: Btl>() -> Self {
        Self::new(Entry::Btl(open_btl::<T>))
    }

    /// The component for an mtl's type.
    pub fn mtl<T: Mtl>() -> Self {
        Self::new(Entry::Mtl(open_mtl::<T>))
    }

    /// The component for an av's type.
    pub fn av<T: Av>() -> Self {
        Self::new(Entry::Av(open_av::<T>))
    }

    /// The component for a fifo's type.
    pub fn fifo<T: Fifo>() -> Self {
        Self::new(Entry::Fifo(open_writer::<T>, open_reader::<T>))
    }

    #[doc(hidden)]
    pub fn into_root_module(self) -> RootModuleResult {
        // SAFETY: this erases the type, as `LibHeader` requires; `load` restores it.
        RResult::ROk(unsafe { self.0.to_prefix_ref().cast() })
    }

    /// Opens a btl's modules, which carry the given name and exclusivity.
    pub fn open_btl(
        &self,
        name: &str,
        exclusivity: i64,
        values: &[Value],
        host: &Host,
    ) -> Result<Vec<btl::Module>> {
        let Entry::Btl(open) = self.0.entry() else {
            return Err(is_no("btl"));
        };
        let objects = open(raw(values).as_slice().into(), host).into_result()?;
        objects
            .into_iter()
            .map(|object| btl::Module::from_object(name, exclusivity, object))
            .collect()
    }

    /// Opens an mtl.
    pub fn open_mtl(&self, values: &[Value], host: &Host) -> Result<mtl::Module> {
        let Entry::Mtl(open) = self.0.entry() else {
            return Err(is_no("mtl"));
        };
        open(raw(values).as_slice().into(), host).into()
    }

    /// Opens an address vector.
    pub fn open_av(&self, values: &[Value], host: &Host, options: &Options) -> Result<av::Module> {
        let Entry::Av(open) = self.0.entry() else {
            return Err(is_no("av"));
        };
        open(raw(values).as_slice().into(), host, options.into()).into()
    }

    /// Opens a fifo's writing end.
    pub fn open_fifo_writer(
        &self,
        values: &[Value],
        entries: WriteRegion,
        credits: ReadRegion,
    ) -> Result<fifo::WriterModule> {
        let Entry::Fifo(open, _) = self.0.entry() else {
            return Err(is_no("fifo"));
        };
        open(raw(values).as_slice().into(), entries, credits).into()
    }

    /// Opens a fifo's reading end.
    pub fn open_fifo_reader(
        &self,
        values: &[Value],
        entries: ReadRegion,
        credits: WriteRegion,
    ) -> Result<fifo::ReaderModule> {
        let Entry::Fifo(_, open) = self.0.entry() else {
            return Err(is_no("fifo"));
        };
        open(raw(values).as_slice().into(), entries, credits).into()
    }
}

fn is_no(framework: &str) -> Error {
    Error::invalid(format_args!("the component is no {framework}"))
}
