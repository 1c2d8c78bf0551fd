//! The accelerator interface across the ABI.

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RString};
use abi_stable::{StableAbi, sabi_trait};

use super::edge::Edge;
use super::{Component, Interface, Padded, Spare, Values};
use crate::accelerator::{Accelerator, Allocation, Device, IpcHandle, Memory, Reduction, Rows};
use crate::{Error, Result, Value};

#[sabi_trait]
pub trait RawAccelerator: Send + Sync {
    fn probe(&self) -> RResult<RString, Error>;
    fn locate(&self, address: usize) -> ROption<Padded<Allocation>>;
    #[sabi(last_prefix_field)]
    fn open_device(&self, address: usize) -> RResult<DeviceModule, Error>;
}

impl<T: Accelerator> RawAccelerator for Edge<T> {
    fn probe(&self) -> RResult<RString, Error> {
        self.try_ask(|it| it.probe().map(Into::into))
    }

    fn locate(&self, address: usize) -> ROption<Padded<Allocation>> {
        self.ask(|it| it.locate(address))
            .flatten()
            .map(Into::into)
            .into()
    }

    fn open_device(&self, address: usize) -> RResult<DeviceModule, Error> {
        let erase = |device| DeviceModule(RawDevice_TO::from_value(Edge::new(device), TD_Opaque));
        self.try_ask(|it| it.open_device(address).map(erase))
    }
}

#[sabi_trait]
pub trait RawDevice: Send {
    fn uuid(&self) -> ROption<[u8; 16]>;
    fn allocate(&mut self, memory: Memory, len: usize) -> RResult<usize, Error>;
    fn free(&mut self, memory: Memory, address: usize);
    fn copy(&mut self, rows: RSlice<'_, Rows>) -> RResult<(), Error>;
    fn reduce(&mut self, reduction: &Padded<Reduction>) -> RResult<(), Error>;
    fn synchronize(&mut self) -> RResult<(), Error>;
    fn export(&mut self, base: usize) -> RResult<Handle, Error>;
    fn import(&mut self, handle: &Handle) -> RResult<usize, Error>;
    #[sabi(last_prefix_field)]
    fn unmap(&mut self, base: usize);
}

/// An [`IpcHandle`], as `abi_stable` knows no array longer than 32.
type Handle = [[u8; 32]; 2];

impl<T: Device> RawDevice for Edge<T> {
    fn uuid(&self) -> ROption<[u8; 16]> {
        self.ask(T::uuid).into()
    }

    fn allocate(&mut self, memory: Memory, len: usize) -> RResult<usize, Error> {
        self.try_call(|it| it.allocate(memory, len))
    }

    fn free(&mut self, memory: Memory, address: usize) {
        self.call(|it| it.free(memory, address));
    }

    fn copy(&mut self, rows: RSlice<'_, Rows>) -> RResult<(), Error> {
        self.try_call(|it| it.copy(&rows))
    }

    fn reduce(&mut self, reduction: &Padded<Reduction>) -> RResult<(), Error> {
        self.try_call(|it| it.reduce(reduction))
    }

    fn synchronize(&mut self) -> RResult<(), Error> {
        self.try_call(T::synchronize)
    }

    fn export(&mut self, base: usize) -> RResult<Handle, Error> {
        self.try_call(|it| it.export(base).map(|handle| zerocopy::transmute!(handle)))
    }

    fn import(&mut self, handle: &Handle) -> RResult<usize, Error> {
        self.try_call(|it| it.import(zerocopy::transmute_ref!(handle)))
    }

    fn unmap(&mut self, base: usize) {
        self.call(|it| it.unmap(base));
    }
}

/// An open accelerator, as the host sees it. [`Accelerator`] documents the methods.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct AcceleratorModule(RawAccelerator_TO<'static, RBox<()>>);

#[allow(missing_docs)]
impl AcceleratorModule {
    pub fn probe(&self) -> Result<String> {
        self.0.probe().map(Into::into).into()
    }

    pub fn locate(&self, address: usize) -> Option<Allocation> {
        self.0.locate(address).into_option().map(|it| *it)
    }

    pub fn open_device(&self, address: usize) -> Result<DeviceModule> {
        self.0.open_device(address).into()
    }
}

/// An open device, as the host sees it. [`Device`] documents the methods, and what the caller of
/// the `unsafe` ones promises of their addresses.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct DeviceModule(RawDevice_TO<'static, RBox<()>>);

#[allow(missing_docs, clippy::missing_safety_doc)]
impl DeviceModule {
    pub fn uuid(&self) -> [u8; 16] {
        self.0.uuid().unwrap_or_default()
    }

    pub fn allocate(&mut self, memory: Memory, len: usize) -> Result<usize> {
        self.0.allocate(memory, len).into()
    }

    pub unsafe fn free(&mut self, memory: Memory, address: usize) {
        self.0.free(memory, address);
    }

    pub unsafe fn copy(&mut self, rows: &[Rows]) -> Result<()> {
        self.0.copy(rows.into()).into()
    }

    pub unsafe fn reduce(&mut self, reduction: Reduction) -> Result<()> {
        self.0.reduce(&reduction.into()).into()
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.0.synchronize().into()
    }

    pub fn export(&mut self, base: usize) -> Result<IpcHandle> {
        self.0
            .export(base)
            .map(|it| zerocopy::transmute!(it))
            .into()
    }

    pub fn import(&mut self, handle: &IpcHandle) -> Result<usize> {
        self.0.import(zerocopy::transmute_ref!(handle)).into()
    }

    pub unsafe fn unmap(&mut self, base: usize) {
        self.0.unmap(base);
    }
}

/// An accelerator component's entry points.
#[repr(C)]
#[derive(StableAbi)]
pub struct Entry {
    open: extern "C" fn(Values<'_>) -> RResult<AcceleratorModule, Error>,
    spare: Spare<32>,
}

impl Interface for Entry {
    const FRAMEWORK: &str = "accelerator";
}

extern "C" fn open<T: Accelerator>(values: Values<'_>) -> RResult<AcceleratorModule, Error> {
    let erase = |it| AcceleratorModule(RawAccelerator_TO::from_value(Edge::new(it), TD_Opaque));
    values.open(|params| T::open(params).map(erase))
}

impl Component {
    /// The component for an accelerator's type.
    pub fn accelerator<T: Accelerator>() -> Self {
        Self::new(Entry {
            open: open::<T>,
            spare: Spare::ZERO,
        })
    }

    /// Opens an accelerator.
    pub fn open_accelerator(&self, values: &[Value]) -> Result<AcceleratorModule> {
        let open = self.entry::<Entry>()?.open;
        Values::with(values, |values| open(values)).into()
    }
}
