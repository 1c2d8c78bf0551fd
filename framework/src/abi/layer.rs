//! The layer interface across the ABI. A wrapped module is a btl module, so only opening crosses.

use abi_stable::StableAbi;
use abi_stable::std_types::{RResult, RStr};

use super::btl::Module;
use super::{Component, Interface, Spare, Values};
use crate::layer::{Below, Layer, Stacked};
use crate::{Error, Host, Result, Value};

/// A layer component's entry points.
#[repr(C)]
#[derive(StableAbi)]
pub struct Entry {
    wrap: extern "C" fn(Values<'_>, &Host, RStr<'_>, Module) -> RResult<Module, Error>,
    spare: Spare<32>,
}

impl Interface for Entry {
    const FRAMEWORK: &str = "layer";
}

extern "C" fn wrap<T: Layer>(
    values: Values<'_>,
    host: &Host,
    name: RStr<'_>,
    module: Module,
) -> RResult<Module, Error> {
    values.open(|params| {
        let below = Below(module);
        match T::open(params, host, &below)? {
            Some(layer) => {
                let identity = below.0.identity().under(&name, layer.format());
                Module::with_identity(identity, Stacked::new(layer, below))
            }
            None => Ok(below.0),
        }
    })
}

impl Component {
    /// The component for a layer's type.
    pub fn layer<T: Layer>() -> Self {
        Self::new(Entry {
            wrap: wrap::<T>,
            spare: Spare::ZERO,
        })
    }

    /// Offers `module` to the layer called `name`, and gives it back, wrapped or not.
    pub fn wrap_btl(
        &self,
        name: &str,
        values: &[Value],
        host: &Host,
        module: Module,
    ) -> Result<Module> {
        let wrap = self.entry::<Entry>()?.wrap;
        Values::with(values, |values| wrap(values, host, name.into(), module)).into()
    }
}
