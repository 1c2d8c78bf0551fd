//! Traffic counts.

use abi_stable::StableAbi;
use abi_stable::std_types::RString;

use crate::PeerId;
use crate::abi::Spare;

/// What one module has sent to one peer by one protocol.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, StableAbi)]
pub struct Counter {
    component: RString,
    protocol: RString,
    /// Which of the component's modules, from 0.
    pub module: u32,
    /// The receiver. [`PeerId::ANY`] marks a module's own detail, which other counters include.
    pub peer: PeerId,
    /// How many messages. A striped message counts on the module that took its first byte.
    pub messages: u64,
    /// How many bytes of payload.
    pub bytes: u64,
    spare: Spare<32>,
}

impl Counter {
    /// A count for the component's module 0.
    pub fn new(component: &str, protocol: &str, peer: PeerId, messages: u64, bytes: u64) -> Self {
        let (component, protocol) = (component.into(), protocol.into());
        Self {
            component,
            protocol,
            module: 0,
            peer,
            messages,
            bytes,
            spare: Spare::ZERO,
        }
    }

    /// The component's name, such as `tcp`.
    pub fn component(&self) -> &str {
        &self.component
    }

    /// The protocol's name, such as `eager`.
    pub fn protocol(&self) -> &str {
        &self.protocol
    }
}
