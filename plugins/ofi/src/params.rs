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
    /// Largest message that goes in one send, if the provider allows it. Longer ones go in pieces.
    #[param(default = "1GiB", range = 16..=0x4000_0000, level = 5)]
    pub max_send_size: Size,
    /// Seconds for which sends to a peer may be refused, and its host be silent; 0 for ever.
    #[param(default = 300, range = 0..=86400, level = 3)]
    pub peer_timeout: u32,
    /// The name or path of libfabric.
    #[param(default = "libfabric.so.1", level = 3)]
    pub library: String,
    /// Set by Mica when the selection names this component.
    #[param(default = false, level = 9)]
    pub requested: bool,
}
