//! What is known of a btl module apart from its code: its component's rank, and its layers.

use abi_stable::StableAbi;
use abi_stable::std_types::RString;

use super::growth::Spare;

/// It stays with a module as layers wrap it.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Identity {
    pub(super) name: RString,
    pub(super) exclusivity: i64,
    /// The layers' names, from the wire up, each followed by a comma.
    pub(super) layers: RString,
    /// What a peer's layers must be; empty if it needs none.
    pub(super) formats: RString,
    pub(super) may_leave_host: bool,
    spare: Spare<31>,
}

impl Identity {
    /// That of a module of the btl `name`. `may_leave_host` is false if its reach is `"host"` or less.
    pub fn new(name: &str, exclusivity: i64, may_leave_host: bool) -> Self {
        Self {
            name: name.into(),
            exclusivity,
            layers: RString::new(),
            formats: RString::new(),
            may_leave_host,
            spare: Spare::ZERO,
        }
    }

    /// The same with one more layer, which has that [`format`](crate::layer::Layer::format).
    pub(super) fn under(mut self, layer: &str, format: Option<String>) -> Self {
        self.layers.push_str(&format!("{layer},"));
        if let Some(format) = format {
            let comma = if self.formats.is_empty() { "" } else { ", " };
            self.formats.push_str(&match format.is_empty() {
                true => format!("{comma}{layer}"),
                false => format!("{comma}{layer} ({})", format.escape_debug()),
            });
        }
        self
    }
}
