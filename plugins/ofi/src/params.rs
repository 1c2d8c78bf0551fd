//! The parameters `mtl_ofi_*`.

use mica_framework::prelude::*;

#[derive(Params)]
pub struct Config {
    /// The providers to try, in this order, such as cxi, efa or udp;ofi_rxd.
    #[param(default = "", level = 1)]
    pub provider_include: Vec<String>,
    /// Providers to leave out. Unless ofi was asked for, so are those that match in software.
    #[param(default = "", level = 1)]
    pub provider_exclude: Vec<String>,
    /// The provider's domain, which is a device or a network interface. Empty means its first.
    #[param(default = "", level = 2)]
    pub domain: String,
    /// The kind of libfabric's address vector.
    #[param(default = "map", choices = ["map", "table"], level = 4)]
    pub av: String,
    /// Seconds for which the provider may refuse all sends to a peer before it is lost; 0 for ever.
    #[param(default = 300, range = 0..=86400, level = 3)]
    pub peer_timeout: u32,
    /// The name or path of libfabric.
    #[param(default = "libfabric.so.1", level = 3)]
    pub library: String,
    /// Set by Mica when the selection names this component.
    #[param(default = false, level = 9)]
    pub requested: bool,
}
