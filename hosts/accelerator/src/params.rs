//! The parameters `accelerator_base_*`.

use mica_framework::prelude::*;

/// The limits on what Mica takes for each GPU that a process uses.
#[derive(Clone, Params)]
pub struct Config {
    /// Size of a pinned host buffer, through which device memory reaches an interconnect.
    #[param(default = "1MiB", range = 4096..=0x4000_0000, level = 4)]
    pub staging_size: Size,
    /// Most pinned buffers for each GPU. A message that finds two free overlaps its copies with
    /// sending; the others share one.
    #[param(default = 17, range = 1..=1024, level = 4)]
    pub staging_buffers: usize,
    /// Most device memory for intermediate data, on each GPU. Past it, host memory serves.
    #[param(default = "512MiB", level = 4)]
    pub scratch_size: Size,
    /// Whether ranks of one host copy from device to device.
    #[param(default = true, level = 3)]
    pub ipc: bool,
    /// Most bytes of peers' allocations that stay mapped for later messages. One that its owner
    /// frees returns to the GPU only once it is unmapped.
    #[param(default = "2GiB", level = 4)]
    pub ipc_cache_size: Size,
}
