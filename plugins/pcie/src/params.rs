//! The parameters `btl_pcie_*`.

use mica_framework::prelude::*;

#[derive(Params)]
pub struct Config {
    /// The file that maps the window to the other host, such as
    /// /sys/bus/pci/devices/0000:00:10.0/resource2. Without it, only this host is reached.
    #[param(default = "", level = 1)]
    pub window: String,
    /// The file that maps what the other host writes, where that is separate memory.
    #[param(default = "", level = 2)]
    pub inbound: String,
    /// Bytes in the fifo from one rank to another. A small window makes it smaller.
    #[param(default = "256KiB", range = 16384..=0x400_0000, level = 4)]
    pub ring_size: Size,
    /// Largest message that is sent before its receive is posted.
    #[param(default = "16KiB", level = 4)]
    pub eager_limit: Size,
    /// Largest fragment. A small fifo makes it smaller.
    #[param(default = "32KiB", range = 64.., level = 4)]
    pub max_send_size: Size,
    /// Seconds without a sign of life from any rank across the window after which they are lost; 0
    /// for never.
    #[param(default = 60, range = 0..=86400, level = 3)]
    pub peer_timeout: u32,
}
