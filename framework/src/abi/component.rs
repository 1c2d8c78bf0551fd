//! A component's entry points: the root of the ABI.

use abi_stable::StableAbi;
use abi_stable::std_types::RStr;
use abi_stable::type_layout::TypeLayout;

use super::growth::Spare;
use super::layout::Description;
use super::log::Forwarder;
use crate::{Error, Result};

/// A framework's table of entry points. Each framework's file declares its own.
pub(crate) trait Interface: StableAbi + Sized + Sync + 'static {
    /// The framework's name.
    const FRAMEWORK: &str;
    /// Every type that crosses for this framework, starting from [`Exports`].
    const EXPORTS: &TypeLayout = Exports::<Self>::LAYOUT;
    /// What this build says of them.
    const DESCRIPTION: Description = Description::of(Self::EXPORTS);
}

/// What every component has, and then its framework's entry points.
#[repr(C)]
#[derive(StableAbi)]
pub(super) struct Exports<E> {
    forward_events: extern "C" fn(Forwarder),
    spare: Spare<32>,
    entry: E,
}

/// A component that is ready to open, whether built in or loaded.
///
/// The `values` that open it are its parameters', in the order of their declarations.
// This is read before any layout has been compared, so only a new ABI number may change it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Component {
    pub(super) framework: RStr<'static>,
    pub(super) layout: Description,
    /// The framework's `Exports`, as `layout` describes them.
    exports: *const Exports<()>,
}

// SAFETY: `exports` is never freed or written, and an `Interface` is `Sync`.
unsafe impl Send for Component {}
// SAFETY: as for `Send`.
unsafe impl Sync for Component {}

impl Component {
    /// Leaks a few words, so call it once for a component.
    pub(crate) fn new<E: Interface>(entry: E) -> Self {
        let exports = Exports {
            forward_events: Forwarder::install,
            spare: Spare::ZERO,
            entry,
        };
        Self {
            framework: E::FRAMEWORK.into(),
            layout: E::DESCRIPTION,
            exports: Box::into_raw(Box::new(exports)).cast(),
        }
    }

    /// Its entry points, if it belongs to `E`'s framework.
    pub(crate) fn entry<E: Interface>(&self) -> Result<&'static E> {
        if self.framework != E::FRAMEWORK {
            let wanted = E::FRAMEWORK;
            return Err(Error::invalid(format_args!("the component is no {wanted}")));
        }
        // SAFETY: `new` made it from an `E`, or from a plugin's that `load` has found compatible.
        Ok(unsafe { &(*self.exports.cast::<Exports<E>>()).entry })
    }

    /// Has a plugin send its `tracing` events to `forwarder`.
    pub(super) fn forward_events(&self, forwarder: Forwarder) {
        // SAFETY: the `Exports` of every framework start alike.
        (unsafe { (*self.exports).forward_events })(forwarder);
    }
}
